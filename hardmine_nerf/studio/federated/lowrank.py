"""The model and pipeline of federated-nerf-lowrank."""

import copy
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hardmine_nerf.captures.views import View, load_views, read_views
from hardmine_nerf.federated.lowrank.initial_model import train_initial_model
from hardmine_nerf.federated.lowrank.mlp_field import MlpField, MlpSizes
from hardmine_nerf.federated.lowrank.trainee import LowRankPlan, MlpTrainee, flat_shape, flat_values
from hardmine_nerf.federated.settings import DEFAULT_CLIENTS, FLAG
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.messages import Shape, Values, as_bytes, as_tensor
from hardmine_nerf.geometry.space import SceneSpace, SpaceKind
from hardmine_nerf.ops.backends import BackendName
from hardmine_nerf.ops.interface import Rendering
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION
from hardmine_nerf.radiance.renderer import RenderOutputs, finish_outputs, scene_rays
from hardmine_nerf.settings import InputError, require, require_ranges, require_share
from hardmine_nerf.studio.base_model import BaseModelConfig
from hardmine_nerf.studio.datamanager import run_seed
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.federated.datamanager import NoCaptureConfig
from hardmine_nerf.studio.federated.federation import BaseFederatedPipeline
from hardmine_nerf.studio.federated.model import GlobalModel
from hardmine_nerf.studio.federated.team import BaseFederatedPipelineConfig

_NORMAL_STEP = 0.02


@dataclass
class LowRankModelConfig(BaseModelConfig):
    """A coarse and a fine MLP. The defaults suit a CPU; the paper has width 128, and 64 and 128 samples."""

    _target: type = field(default_factory=lambda: LowRankModel)
    space: SpaceKind = "auto"
    """bounded is a lone object, unbounded a capture with surroundings. auto looks at the images' alpha."""
    depth: int = 4
    """Layers before the density."""
    hidden_dim: int = 64
    """Neurons in each."""
    coarse_samples: int = 24
    """Even samples on a ray."""
    fine_samples: int = 24
    """Further samples, where the coarse network finds density."""
    eval_num_rays_per_chunk: int = 512
    """Rays rendered at a time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        samples = (2, 1024)
        require_ranges(
            self, "pipeline.model.", depth=(1, 16), hidden_dim=(2, 1024), coarse_samples=samples, fine_samples=samples
        )


class LowRankModel(GlobalModel):
    config: LowRankModelConfig

    def populate_modules(self) -> None:
        super().populate_modules()
        config = self.config
        sizes = MlpSizes(config.depth, config.hidden_dim, config.coarse_samples, config.fine_samples)
        self.field = MlpField(sizes, torch.Generator().manual_seed(run_seed()))
        self.agreed_space = SceneSpace((0, 0, 0), 1, False)
        self.allowed_cells = b""
        """While it is empty, no space is skipped."""

    @property
    def space(self) -> SceneSpace:
        return self.agreed_space

    def federated_values(self) -> tuple[Shape, Values]:
        return flat_shape(len(self.field.weights)), flat_values(self.field.weights)

    def prepare(self, values: Values, progress: float) -> MlpField:
        shown = copy.deepcopy(self.field)
        shown.install(shown.ranks, values.weights, shown.rights)
        if self.allowed_cells:
            allowed = messages.read_cells(self.allowed_cells, *(FIRST_RESOLUTION,) * 3)
            shown.find_occupied(allowed, self.space.contracted)
        return shown

    @torch.no_grad()
    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        shown, rays = self.prepared(), scene_rays(self.space, 0.0, origins, directions, nears, fars)
        colours, weights, distances = shown.trace(rays, self.space.contracted)[1]
        opacities, extent = weights.sum(1), 4 if self.space.contracted else 2
        halfway = (2 * weights.cumsum(1) < opacities[:, None]).sum(1, keepdim=True).clamp(max=weights.shape[1] - 1)
        rendering = Rendering(colours, opacities, distances.gather(1, halfway)[:, 0], weights.flatten())
        return finish_outputs(
            self.space, rays, rendering, lambda cube: shown.density((cube - 0.5) * extent).log1p(), _NORMAL_STEP
        )

    def get_extra_state(self) -> dict[str, Any]:
        sizes = {"sizes": tuple(self.field.sizes), "weights": len(self.field.weights), "rights": len(self.field.rights)}
        cells = {"allowed": as_tensor(self.allowed_cells)}
        return {**super().get_extra_state(), "space": tuple(self.space), "ranks": self.field.ranks, **sizes, **cells}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Torch calls this before it loads the field."""
        super().set_extra_state(state)
        depth, width, *_ = state["sizes"]
        if (depth, width) != self.field.sizes[:2]:
            raise InputError(f"The checkpoint was trained with --pipeline.model.depth {depth} and hidden-dim {width}")
        self.agreed_space = SceneSpace(*state["space"])
        self.allowed_cells = as_bytes(state["allowed"])
        self.field.install(state["ranks"], torch.zeros(state["weights"]), torch.zeros(state["rights"]))


@dataclass
class LowRankPipelineConfig(BaseFederatedPipelineConfig):
    """The clients and the field. The paper takes 20,000 initial steps, 1,000 local steps and 1,024 rays."""

    _target: type = field(default_factory=lambda: LowRankPipeline)
    model: LowRankModelConfig = field(default_factory=LowRankModelConfig)
    local_steps: int = 100
    """Steps that a client takes in a round."""
    initial_images: int = 20
    """Images that the coordinator sees, and trains the initial model on."""
    initial_steps: int = 2000
    """Steps of the initial model."""
    rays: int = 256
    """Rays in a step."""
    kept_share: float = 0.9
    """A layer keeps the fewest singular values that make up this part of their sum (the paper's alpha)."""
    rank: int | None = None
    """A fixed rank for every layer, in place of that."""
    factorise: bool = True
    """Without it, whole matrices are trained and averaged."""
    deadline: float = 3600
    """Seconds that a client has for a round before the round goes on without it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        whole = (1, math.inf)
        require_ranges(self, FLAG, initial_images=whole, initial_steps=whole, rays=whole, rank=whole)
        require_share(self, FLAG, "kept_share")
        require(self, FLAG, "aggregation", not self.distils, "average, as only federated-nerf distils")


class LowRankPipeline(BaseFederatedPipeline):
    config: LowRankPipelineConfig
    model: LowRankModel
    warms_up = False

    @property
    def client_backend(self) -> BackendName:
        return "torch"

    def shared_out_views(self) -> list[View]:
        views, least = self._shuffled(super().shared_out_views()), self.config.clients or DEFAULT_CLIENTS
        most = len(views) - least
        holds, requirement = self.config.initial_images <= most, f"at most {most}, to leave an image for each client"
        require(self.config, FLAG, "initial_images", holds, requirement)
        return views[self.config.initial_images :]

    def make_plan(self, resumed: bool) -> LowRankPlan:
        space = self.model.agreed_space = self.agreement.space
        cells = self.model.allowed_cells = self.agreement.allowed_cells
        if not resumed:
            self._train_initial_model(space)
        plan = LowRankPlan.of(self.model.field, space, cells, self.config.rays, self.seed)
        if plan.ranks:
            say(f"Ranks {plan.ranks}: an update has {plan.shape.dense_bytes:,} bytes, not {plan.dense_bytes:,}.")
        return plan

    def _shuffled(self, views: list[View]) -> list[View]:
        order = torch.randperm(len(views), generator=torch.Generator().manual_seed(self.seed))
        return [views[index] for index in order.tolist()]

    def _initial_views(self) -> list[View]:
        manager = self.config.datamanager
        if not self.config.client_folders:
            views = self.datamanager.train_dataset.views()
        elif isinstance(manager.dataparser, NoCaptureConfig):
            raise InputError("--data is missing: it names the coordinator's own images, for the initial model")
        else:
            views = read_views(Path(manager.data), "train", manager.camera_res_scale_factor, manager.masks)
        return self._shuffled(views)[: self.config.initial_images]

    def _train_initial_model(self, space: SceneSpace) -> None:
        config, initial = self.config, copy.deepcopy(self.model.field)
        table = load_views(self._initial_views())
        trainee = MlpTrainee(initial, space, self.agreement.allowed(), table, config.rays, self.seed)
        train_initial_model(trainee, config.initial_steps, self.runs_folder, self._check_pace, say)
        if config.factorise:
            before = trainee.score()
            initial.factorise(config.kept_share, config.rank)
            say(f"Factorising takes the initial model from {before:.2f} dB to {trainee.score():.2f} dB.")
        with self.model.lock:
            self.model.field = initial

    def _check_pace(self, step_seconds: float) -> None:
        config = self.config
        if config.ray_address is not None or self.budget.max_seconds is not None:
            return
        seconds = step_seconds * config.local_steps * (len(self.agreement.views) if config.transport == "ray" else 1)
        if seconds > config.deadline:
            say(f"Warning: at this pace a round takes {seconds:.0f} s. Raise --pipeline.deadline, and start again.")
