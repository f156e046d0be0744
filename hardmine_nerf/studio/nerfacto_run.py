"""The pipeline, trainer and flags of hardmine-nerfacto. The defaults are those of `ns-train nerfacto`."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.engine.schedulers import ExponentialDecaySchedulerConfig

from hardmine_nerf import checkpoints
from hardmine_nerf.studio.base_pipeline import BasePipeline, BasePipelineConfig
from hardmine_nerf.studio.base_trainer import BaseTrainer
from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig
from hardmine_nerf.studio.errors import explained
from hardmine_nerf.studio.nerfacto import MinedNerfactoModelConfig
from hardmine_nerf.studio.runs.base_config import BaseRunConfig


@dataclass
class MinedNerfactoPipelineConfig(BasePipelineConfig):
    """The capture and the model."""

    _target: type = field(default_factory=lambda: MinedNerfactoPipeline)
    datamanager: HardmineDataManagerConfig = field(
        default_factory=lambda: HardmineDataManagerConfig(train_num_rays_per_batch=4096, eval_num_rays_per_batch=4096)
    )
    model: MinedNerfactoModelConfig = field(
        default_factory=lambda: MinedNerfactoModelConfig(eval_num_rays_per_chunk=1 << 15, average_init_density=0.01)
    )


class MinedNerfactoPipeline(BasePipeline):
    def __init__(self, config: MinedNerfactoPipelineConfig, device: Any, **kwargs: Any) -> None:
        super().__init__(config, device, **kwargs)
        if self.test_mode == "val":
            _ = self.datamanager.pixel_table  # Now, so that a bad image is explained before training starts.

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        try:
            super().load_pipeline(loaded_state, step)
        except RuntimeError as error:
            with explained():
                raise checkpoints.mismatch(" ".join(str(error).split())) from error
        self.datamanager.train_count = step + 1  # It seeds the rays, which would otherwise repeat.

    def load_state_dict(self, state_dict: dict[str, Any], strict: bool = True) -> None:
        """By default, the stock one would quietly load what fits."""
        super().load_state_dict(state_dict, strict)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    if isinstance(state, list):
        return [_plain(value) for value in state]
    return state.item() if isinstance(state, np.generic) else state


class MinedNerfactoTrainer(BaseTrainer):
    def __init__(self, config: BaseRunConfig, local_rank: int = 0, world_size: int = 1) -> None:
        # The stock trainer turns mixed precision off on a CPU, but only after asking for its scaler.
        warnings.filterwarnings("ignore", r"torch\.cuda\.amp\.GradScaler is enabled")
        super().__init__(config, local_rank, world_size)

    def training_state_dict(self) -> dict[str, Any]:
        """The stock scheduler's rates are numpy scalars, which torch refuses to load as weights only."""
        return _plain(super().training_state_dict())


def _optimizers() -> dict[str, Any]:
    schedules = {"proposal_networks": (1e-2, 200_000), "fields": (1e-2, 200_000), "camera_opt": (1e-3, 5000)}
    return {
        group: {
            "optimizer": AdamOptimizerConfig(lr=rate, eps=1e-15),
            "scheduler": ExponentialDecaySchedulerConfig(lr_final=1e-4, max_steps=steps),
        }
        for group, (rate, steps) in schedules.items()
    }


@dataclass
class MinedNerfactoTrainerConfig(BaseRunConfig):
    """Nerfacto that backpropagates only the hard ones of its final samples."""

    _target: type = field(default_factory=lambda: MinedNerfactoTrainer)
    pipeline: MinedNerfactoPipelineConfig = field(default_factory=MinedNerfactoPipelineConfig)
    optimizers: dict[str, Any] = field(default_factory=_optimizers)
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host="127.0.0.1", num_rays_per_chunk=1 << 15)
    )
    max_num_iterations: int = 30_000
    """Steps in all, counting those before a resume."""
    steps_per_save: int = 2000
    """Steps between checkpoints."""
    mixed_precision: bool = True
    """Train in half precision where that is safe. A CPU ignores it."""
