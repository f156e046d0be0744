"""The model, pipeline and flags of ensemble-nerf."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.radiance.depth_maps import PatchDepths
from hardmine_nerf.radiance.renderer import RenderOutputs, render
from hardmine_nerf.radiance.settings import field_layout
from hardmine_nerf.settings import InputError, require_ranges
from hardmine_nerf.studio.model import HardmineModel, HardmineModelConfig, Log2HashmapSize, MaxRes
from hardmine_nerf.studio.pipeline import HardminePipeline, HardminePipelineConfig
from hardmine_nerf.studio.run_config import HardmineTrainerConfig

_MOST_BYTES = 256 * 1024


@dataclass
class EnsembleModelConfig(HardmineModelConfig):
    """A field of at most 256 KB in half precision. A setting left at None takes the value of hardmine-ngp."""

    _target: type = field(default_factory=lambda: EnsembleModel)
    num_levels: int | None = 7
    """Levels of the latent grid, each of four features."""
    log2_table_size: Log2HashmapSize = 12
    """A level has 2 to this power rows."""
    finest: MaxRes = 256
    """Resolution of the finest level."""

    def __post_init__(self) -> None:
        super().__post_init__()
        layout = field_layout(self.recipe(None, on_gpu=False))
        if (size := 2 * (layout.table_rows * FEATURES + layout.num_mlp_params)) > _MOST_BYTES:
            raise InputError(
                f"This field has {size / 1024:.0f} KB, and ensemble-nerf's has at most 256. Lower "
                "--pipeline.model.num-levels, log2-table-size or width, or train hardmine-ngp"
            )


class EnsembleModel(HardmineModel):
    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        """From the leading member, rounded to half precision, so that every score is that of the small model."""
        table, *others = (part.detach().half().float() for part in self.scene.field.parameters())
        dense = torch.cat(others)
        return render(self.scene.with_values(table, dense, self.scene.grid), origins, directions, nears, fars)


@dataclass
class EnsemblePipelineConfig(HardminePipelineConfig):
    """The capture, the members and their field."""

    _target: type = field(default_factory=lambda: EnsemblePipeline)
    model: EnsembleModelConfig = field(default_factory=EnsembleModelConfig)
    members: int = 4
    """Fields at the start. Each pruning keeps a quarter. 1 trains a single field."""
    contest: float = 0.03
    """The part of the run before one member is left."""

    def __post_init__(self) -> None:
        require_ranges(self, "pipeline.", members=(1, 256), contest=(0.001, 0.95))


class EnsemblePipeline(HardminePipeline):
    config: EnsemblePipelineConfig

    def make_learner(self, table: PixelTable, depths: PatchDepths | None, seed: int) -> EnsembleLearner:
        schedule = Schedule(self.config.members, self.config.contest)
        return EnsembleLearner(self.model.parts, table, self.config.mining, seed, schedule, depths, self.config.losses)


@dataclass
class EnsembleTrainerConfig(HardmineTrainerConfig):
    """A field of 256 KB, trained as an ensemble that is pruned while the batch grows."""

    pipeline: EnsemblePipelineConfig = field(default_factory=EnsemblePipelineConfig)
