"""Runs our loop inside Nerfstudio's."""

from typing import Any

from nerfstudio.utils import writer

from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.studio.base_trainer import ENDLESS, BaseTrainer
from hardmine_nerf.studio.data.dataset import Thumbnails
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.pipeline import HardminePipeline
from hardmine_nerf.studio.runs.base_config import TimedRunConfig
from hardmine_nerf.training.budget import DEFAULT_GPU_STEPS, DEFAULT_STEPS, Budget
from hardmine_nerf.training.learner import Step
from hardmine_nerf.training.loop import take_steps


class HardmineTrainer(BaseTrainer):
    config: TimedRunConfig
    pipeline: HardminePipeline

    def setup_optimizers(self) -> Any:
        default = DEFAULT_GPU_STEPS if self.pipeline.device.type == "cuda" else DEFAULT_STEPS
        self.pipeline.budget = Budget(self.config.max_num_iterations, self.config.max_seconds, default_steps=default)
        optimizers = super().setup_optimizers()
        assert self.pipeline.learner is not None
        optimizers.optimizers["field"] = self.pipeline.learner.optimizer
        return optimizers

    def training_state_dict(self) -> dict[str, Any]:
        return {**super().training_state_dict(), "budget": vars(self.pipeline.budget)}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """The saved limits hold unless the command sets its own."""
        super().load_training_state(state)
        asked, saved = self.pipeline.budget, Budget(**state["budget"])
        reached, learner = saved.progress, self.pipeline.learner
        if asked.max_steps or asked.max_seconds:
            saved.max_steps, saved.max_seconds = asked.max_steps, asked.max_seconds
        if learner is not None and saved.progress < reached:
            learner.reached = max(learner.reached, reached)
        self.pipeline.budget = saved

    def train(self) -> None:
        with limited_torch_threads(self.pipeline.model.scene.backend.name):
            super().train()

    def _init_viewer_state(self) -> None:
        if self.viewer_state is not None:
            manager = self.pipeline.datamanager
            thumbnails = Thumbnails(manager.train_dataset, manager.pixel_table)
            self.viewer_state.init_scene(thumbnails, self.training_state, manager.eval_dataset)

    def steps_left(self) -> int:
        return ENDLESS if self.pipeline.budget.progress < 1 else 0

    def keeps_viewer_open(self) -> bool:
        return super().keeps_viewer_open() and self.pipeline.budget.max_seconds is None

    def take_step(self, step: int) -> Any:
        """An iteration is one true step, so that Nerfstudio's intervals count those. A replay may have taken it."""
        pipeline, budget = self.pipeline, self.pipeline.budget
        assert pipeline.learner is not None
        if step >= budget.steps:
            take_steps(pipeline.learner, budget, self._eager_step, most=self._steps_until_due(step))
            # The stock loggers take the time left from this.
            writer.GLOBAL_BUFFER["max_iter"] = round(budget.steps / budget.progress)
        self._done_steps = budget.steps
        self.stop_training = self.stop_training or (budget.progress == 1 and step + 1 >= budget.steps)
        return self._outcome

    def _eager_step(self) -> None:
        """The stock step would skip the table's optimizer, as the table has no dense gradient."""
        assert self.pipeline.learner is not None
        self.pipeline.learner.step(self.pipeline.budget.progress, self._report)

    def _report(self, step: Step) -> None:
        losses, metrics = self.pipeline.report(step)
        self._outcome = sum(losses.values()), losses, metrics

    def _steps_until_due(self, step: int) -> int:
        """Up to the next one after which the stock loop saves or evaluates."""
        kinds = ("save", "eval_batch", "eval_image", "eval_all_images")
        intervals = filter(None, (getattr(self.config, f"steps_per_{kind}") for kind in kinds))
        return 1 + min((-step % interval for interval in intervals), default=ENDLESS)

    def _after_train(self) -> None:
        budget = self.pipeline.budget
        say(f"\nTrained for {budget.seconds:.1f} s and {budget.steps} steps.")
        super()._after_train()
