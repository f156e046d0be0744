"""The model, pipeline and flags of ensemble-nerf."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.export.compression.quantised_training import ENSEMBLE_BYTES, TableQuantiser
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.radiance.renderer import RenderOutputs, render
from hardmine_nerf.radiance.settings import Preset, field_layout
from hardmine_nerf.settings import InputError, require_ranges
from hardmine_nerf.studio.data.training_cameras import training_cameras_of
from hardmine_nerf.studio.model import HardmineModel, HardmineModelConfig
from hardmine_nerf.studio.pipeline import HardminePipeline, HardminePipelineConfig
from hardmine_nerf.studio.run_config import HardmineTrainerConfig

_COMPACT = {False: (7, 16, 384), True: (7, 15, 1024)}
"""Levels, the table's size and the finest resolution, by whether the scene is unbounded."""
_HIDDEN_DIM = 32
"""With two colour layers and up to 8 levels, a sample takes 4,096 multiply-adds."""


@dataclass
class EnsembleModelConfig(HardmineModelConfig):
    """A field for a file of 256 KB. A setting left out takes the value tuned for that and the kind of scene."""

    _target: type = field(default_factory=lambda: EnsembleModel)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (size := 2 * field_layout(self.preset(None, on_gpu=False)).num_mlp_params) > ENSEMBLE_BYTES:
            raise InputError(
                f"These networks have {size / 1000:.0f} KB, and ensemble-nerf's file has at most 256. Lower "
                "--pipeline.model.hidden-dim or colour-layers, or train hardmine-ngp"
            )

    def preset(self, space: SceneSpace | None, on_gpu: bool) -> Preset:
        levels, log2_size, max_res = _COMPACT[space is not None and space.contracted]
        compact = {"num_levels": levels, "log2_hashmap_size": log2_size, "max_res": max_res}
        compact |= {"hidden_dim": _HIDDEN_DIM, "colour_layers": 2, "late_levels": 0}
        usual = super().preset(space and space._replace(detail_size=0), on_gpu)  # The file limits the detail.
        return usual._replace(**compact | self.overrides())  # type: ignore[arg-type]


class EnsembleModel(HardmineModel):
    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        """From the leading member, with its networks in the file's half precision."""
        table, *others = (part.detach() for part in self.scene.field.parameters())
        dense = torch.cat(others).half().float()
        return render(self.scene.with_values(table, dense, self.scene.grid), origins, directions, nears, fars)


@dataclass
class EnsemblePipelineConfig(HardminePipelineConfig):
    """The capture, the members and their field."""

    _target: type = field(default_factory=lambda: EnsemblePipeline)
    model: EnsembleModelConfig = field(default_factory=EnsembleModelConfig)
    members: int = 4
    """Networks at the start, all on one table. Each pruning keeps a quarter."""
    contest: float = 0.03
    """The part of the run before one member is left."""

    def __post_init__(self) -> None:
        require_ranges(self, "pipeline.", members=(1, 256), contest=(0.001, 0.95))


class EnsemblePipeline(HardminePipeline):
    config: EnsemblePipelineConfig

    def make_learner(self, table: PixelTable, depths: PatchDepths | None, seed: int) -> EnsembleLearner:
        config, parts = self.config, self.model.parts
        schedule = Schedule(config.members, config.contest)
        quantiser = TableQuantiser(parts.scene, training_cameras_of(self.datamanager))
        return EnsembleLearner(parts, table, config.mining, seed, schedule, depths, config.losses, quantiser)


@dataclass
class EnsembleTrainerConfig(HardmineTrainerConfig):
    """The best scene that fits a file of 256 KB, trained through that file's quantisation."""

    pipeline: EnsemblePipelineConfig = field(default_factory=EnsemblePipelineConfig)
