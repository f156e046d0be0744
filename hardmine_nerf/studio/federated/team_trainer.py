"""What the trainers of the federated methods share: they connect to clients, who keep states of their own."""

from pathlib import Path
from typing import Any

from hardmine_nerf.federated.client_states import folder_on_cluster
from hardmine_nerf.studio.base_trainer import BaseTrainer
from hardmine_nerf.studio.federated.team import TeamPipeline
from hardmine_nerf.studio.runs.base_config import TimedRunConfig


class TeamTrainer(BaseTrainer):
    """An iteration of Nerfstudio's loop is a round."""

    config: TimedRunConfig
    pipeline: TeamPipeline
    state_key: str
    """Of the pipeline's training state, in a checkpoint."""

    def load_training_state(self, state: dict[str, Any]) -> None:
        assert self.config.load_checkpoint is not None
        beside = self.config.load_checkpoint.absolute().parent.parent / "clients"
        moves_along = self.pipeline.config.ray_address is None and beside.is_dir()
        self.pipeline.connect(state[self.state_key], self._cpu_only(), beside if moves_along else None)

    def _cpu_only(self) -> bool:
        """As asked: a coordinator without a GPU can have clients with one."""
        return self.config.machine.device_type == "cpu"

    def setup_optimizers(self) -> Any:
        """Connects here, before the viewer starts, which needs to know where the scene is."""
        try:
            super()._load_checkpoint()
            if self.config.load_checkpoint is None:
                self.pipeline.connect(None, self._cpu_only())
        except BaseException:
            self.pipeline.disconnect()
            raise
        return super().setup_optimizers()

    def _load_checkpoint(self) -> None:
        """Already done."""

    def save_checkpoint(self, step: int) -> None:
        every = self.config.steps_per_save
        if self.training_state == "completed" or (every and self._done_steps % every == 0):
            super().save_checkpoint(step)

    def keeps_viewer_open(self) -> bool:
        return super().keeps_viewer_open() and self.config.max_seconds is None

    def train(self) -> None:
        try:
            super().train()
        finally:
            self.pipeline.disconnect()

    def _client_states(self) -> Path:
        """On each client's own machine."""
        if self.pipeline.config.ray_address is None:
            return self.base_dir / "clients"
        return folder_on_cluster(self.base_dir, self.pipeline.run_id)
