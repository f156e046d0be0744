"""The pipeline of federated-nerf, whose field is a hash grid."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from hardmine_nerf.federated.alignment import frame_check
from hardmine_nerf.federated.grid import GridPlan
from hardmine_nerf.federated.settings import DISTIL, FLAG, CodecSettings
from hardmine_nerf.federated.wire.traffic import least_traffic
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import BackendName
from hardmine_nerf.settings import require, require_ranges
from hardmine_nerf.studio.federated.federation import BaseFederatedPipeline
from hardmine_nerf.studio.federated.model import FederatedModel, FederatedModelConfig
from hardmine_nerf.studio.federated.team import BaseFederatedPipelineConfig
from hardmine_nerf.studio.pipeline import backend_for
from hardmine_nerf.training.settings import LossSettings

_ONLY_FOR_AVERAGING = ("client_share", "exchanges", "codec", "share_sent")


@dataclass
class FederatedPipelineConfig(CodecSettings, BaseFederatedPipelineConfig):
    """The clients, what they send, and the field."""

    _target: type = field(default_factory=lambda: FederatedPipeline)
    model: FederatedModelConfig = field(default_factory=FederatedModelConfig)
    mining: MiningSettings = field(default_factory=MiningSettings)
    losses: LossSettings = LossSettings()  # noqa: RUF009  It is frozen, and a config.yml that lacks it finds it here.
    distil_steps: int | None = None
    """With --pipeline.aggregation distil, the coordinator's steps. Left out: as many as all clients took, up to
    hardmine-ngp's default."""

    def __post_init__(self) -> None:
        BaseFederatedPipelineConfig.__post_init__(self)
        CodecSettings.__post_init__(self)
        require_ranges(self, FLAG, distil_steps=(1, math.inf))
        distil = f"--pipeline.aggregation {DISTIL}"
        require(self, FLAG, "distil_steps", self.distils or self.distil_steps is None, f"left out without {distil}")
        for name in _ONLY_FOR_AVERAGING if self.distils else ():
            require(self, FLAG, name, getattr(self, name) == getattr(type(self), name), f"left out with {distil}")


class FederatedPipeline(BaseFederatedPipeline):
    config: FederatedPipelineConfig
    model: FederatedModel

    def __init__(self, config: FederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        backend = backend_for(config.model, device, trains=kwargs.get("test_mode", "val") == "val")
        super().__init__(config, backend.device, **kwargs)
        self.model.build(SceneSpace((0, 0, 0), 1, False), backend)
        if self.test_mode == "val" and config.traffic_mb is not None:
            least: float = least_traffic(self.model.federated_values()[0], config.rounds * (config.exchanges or 1))
            least = math.ceil((least + frame_check.MOST_BYTES * config.compares_frames) / 1e4) / 100
            require(
                config, FLAG, "traffic_mb", config.traffic_mb >= least, f"at least {least} for {config.rounds} rounds"
            )

    @property
    def client_backend(self) -> BackendName:
        return self.config.model.backend

    def make_plan(self, resumed: bool) -> GridPlan:
        config, (space, cells, *_) = self.config, self.agreement
        if not resumed:
            self.model.build(space, self.model.scene.backend, self.agreement.finest_allowed())
        asked = config.model.learn_exposure
        corrections = config.model.camera_optimizer.mode, space.contracted if asked is None else asked
        codec = CodecSettings(config.codec, config.share_sent, config.traffic_mb)
        training = config.mining, *corrections, codec, self.seed, config.losses
        team = max(config.client_share * len(self.agreement.views), 1)
        plan = GridPlan(space, cells, self.model.scene.preset, *training, bool(self._placements), team)
        on_gpu = self.model.scene.backend.device.type == "cuda"
        return plan._replace(on_gpu=on_gpu, hull_cells=self.agreement.hull_cells)

    def connect(self, state: dict[str, Any] | None, cpu_only: bool = False, client_states: Path | None = None) -> None:
        super().connect(state, cpu_only, client_states)
        if len(log_gains := self.model.log_gains.cpu()) and not self.config.client_folders:
            self.coordinator.earlier_log_gains = {each: log_gains[rows] for each, rows in enumerate(self._view_rows())}

    def play_round(self) -> dict[str, float]:
        metrics = super().play_round()
        if self.coordinator.plan.exposure and not self.config.client_folders:
            self._gather_exposures()
        return metrics

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        super().load_pipeline(loaded_state, step)
        self._show_exposures()

    def _gather_exposures(self) -> None:
        """For eval views, which get theirs from the training views beside them, as in hardmine-ngp."""
        rows, known = self._view_rows(), self.model.log_gains.cpu()
        log_gains = known if len(known) else torch.zeros(len(self.datamanager.train_dataset), 3)
        for client, own in self.coordinator.view_log_gains().items():
            log_gains[rows[client]] = own
        self.model.log_gains = log_gains
        self._show_exposures()

    def _view_rows(self) -> list[list[int]]:
        """For each client of a partition, its views' places among the training views."""
        rows = {path: row for row, path in enumerate(self.datamanager.train_dataset.image_filenames)}
        shares = (each for each in self.coordinator.transport.sources if isinstance(each, list))
        return [[rows[view.file.image] for view in own] for own in shares]

    def _show_exposures(self) -> None:
        self.model.show_exposures(self.datamanager.train_dataset, self.datamanager.eval_dataset, self.trained_photos)
