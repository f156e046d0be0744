"""The pipeline of federated-nerf, whose field is a hash grid."""

import math
from dataclasses import dataclass, field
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
        require(self, FLAG, "client_share", not self.distils or self.client_share == 1, f"left out with {distil}")
        require(self, FLAG, "codec", not self.distils or self.codec == "sparse", f"left out with {distil}")


class FederatedPipeline(BaseFederatedPipeline):
    config: FederatedPipelineConfig
    model: FederatedModel

    def __init__(self, config: FederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        backend = backend_for(config.model, device, trains=kwargs.get("test_mode", "val") == "val")
        super().__init__(config, backend.device, **kwargs)
        self.model.build(SceneSpace((0, 0, 0), 1, False), backend)
        if self.test_mode == "val" and config.traffic_mb is not None:
            least: float = least_traffic(self.model.federated_values()[0], config.rounds)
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
            self.model.build(space, self.model.scene.backend, self.agreement.allowed())
        corrections = config.model.camera_optimizer.mode, bool(config.model.learn_exposure)
        codec = CodecSettings(config.codec, config.share_sent, config.traffic_mb)
        training = config.mining, *corrections, codec, self.seed, config.losses
        team = max(config.client_share * len(self.agreement.views), 1)
        return GridPlan(space, cells, self.model.scene.preset, *training, bool(self._placements), team)
