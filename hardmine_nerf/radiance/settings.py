"""What a user can set about the field, and the presets that fill in the rest."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

from hardmine_nerf.geometry.space import SceneSpace, SpaceKind
from hardmine_nerf.ops.backends import BackendName
from hardmine_nerf.ops.layout import FieldLayout
from hardmine_nerf.settings import require, require_ranges

_FLAG = "pipeline.model."


class Preset(NamedTuple):
    """Tuned for a kind of scene. Lengths are in scene radii, and densities per scene radius."""

    num_levels: int
    log2_hashmap_size: int
    max_res: int
    hidden_dim: int
    colour_layers: int
    march_steps: int
    near: float
    distortion: float
    gradient_scaling_distance: float
    """Gradients are scaled down nearer than this to a camera."""
    empty_density: float
    """Cells that stay below this are pruned. A higher one cuts soft edges off, which biases the poses' gradients."""
    geometry_prior: bool
    interpolates_exposure: bool
    """Whether eval views are rendered at an exposure interpolated from the training views'."""
    late_levels: int
    """So many of the finest levels wait for a long run."""
    render_step_share: float
    """Training averages over random offsets of its samples; a picture makes up for that with finer steps."""


BOUNDED = Preset(
    num_levels=8,
    log2_hashmap_size=19,
    max_res=1536,
    hidden_dim=64,
    colour_layers=2,
    march_steps=256,
    near=0.0,
    distortion=0.0,
    gradient_scaling_distance=0.0,
    empty_density=3.0,
    geometry_prior=False,
    interpolates_exposure=True,
    late_levels=2,
    render_step_share=0.5,
)
UNBOUNDED = BOUNDED._replace(
    max_res=2048,
    march_steps=128,
    distortion=2e-3,
    geometry_prior=True,
    render_step_share=0.75,
)
"""`_fitted` adapts it to a capture."""
_USUAL_PARALLAX = 0.55
BASE_RES = 32
_MOST_RES, _CONTRACTED_SIDE = 4096, 4
# A GPU takes far more samples in its run. These follow Instant-NGP's paper, and were not tuned on one.
_GPU_BOUNDED = BOUNDED._replace(max_res=2048, march_steps=384, late_levels=0)
_GPU_UNBOUNDED = UNBOUNDED._replace(log2_hashmap_size=20, max_res=8192, march_steps=192)


@dataclass
class SceneSettings:
    """A setting left out takes the value tuned for the kind of scene."""

    backend: BackendName = "auto"
    """Which kernels to use. auto takes the fastest that passes a check against torch."""
    space: SpaceKind = "auto"
    """bounded is a lone object, unbounded a capture with surroundings. auto looks at the images' alpha."""
    num_levels: int | None = None
    """Levels of the hash grid, each of four features."""
    log2_hashmap_size: int | None = None
    """A level has at most 2 to this power rows."""
    max_res: int | None = None
    """Resolution of the finest level."""
    hidden_dim: int | None = None
    """Neurons in a hidden layer: a multiple of 16."""
    colour_layers: int | None = None
    """Hidden layers of the colour network."""
    march_steps: int | None = None
    """Samples across the scene's cube, at the end of a short run. A long one goes on to twice as many."""
    near: float | None = None
    """Nothing is placed nearer to a camera than this many scene radii."""
    distortion: float | None = None
    """Weight of the loss that pulls each ray's samples together."""
    geometry_prior: bool | None = None
    """Steer the surfaces by sparse points, so that no photo is painted in front of its camera. On if unbounded."""

    def __post_init__(self) -> None:
        require_ranges(
            self,
            _FLAG,
            num_levels=(1, 32),
            log2_hashmap_size=(8, 24),
            max_res=(BASE_RES, 1 << 16),
            hidden_dim=(16, 256),
            colour_layers=(1, 8),
            march_steps=(16, 4096),
            near=(0, 1),
            distortion=(0, 1),
        )
        require(self, _FLAG, "hidden_dim", (self.hidden_dim or 0) % 16 == 0, "a multiple of 16")

    @staticmethod
    def fixed_to(preset: Preset) -> "SceneSettings":
        """Settings that give this preset on any device."""
        return SceneSettings(
            **{name: value for name, value in preset._asdict().items() if hasattr(SceneSettings, name)}
        )

    def overrides(self) -> dict[str, float]:
        chosen = {
            field.name: getattr(self, field.name) for field in fields(SceneSettings) if field.name in Preset._fields
        }
        return {name: value for name, value in chosen.items() if value is not None}

    def preset(self, space: SceneSpace | None, on_gpu: bool) -> Preset:
        """Without a space, that of a bounded scene."""
        bounded, unbounded = (_GPU_BOUNDED, _GPU_UNBOUNDED) if on_gpu else (BOUNDED, UNBOUNDED)
        tuned = bounded
        if space is not None and space.contracted:
            tuned = _fitted(unbounded, space)
        if self.num_levels or self.max_res:
            tuned = tuned._replace(late_levels=0)  # Whoever chooses the levels means them all.
        return tuned._replace(**self.overrides())  # type: ignore[arg-type]


def _fitted(preset: Preset, space: SceneSpace) -> Preset:
    """Spends resolution where the photos have it."""
    # Scaling gradients out to a far background would keep the subject's samples from being mined.
    preset = preset._replace(
        near=space.clearance, gradient_scaling_distance=space.subject_distance or space.viewing_distance
    )
    if not space.detail_size:
        return preset
    # The finest level of a short run has cells of the detail's size, and the late ones go on from there.
    growth = (_CONTRACTED_SIDE / space.detail_size / BASE_RES) ** (1 / (preset.num_levels - preset.late_levels - 1))
    wanted = 512 * round(BASE_RES * growth ** (preset.num_levels - 1) / 512)
    max_res = max(preset.max_res, min(wanted, _MOST_RES))
    # A step blurs a surface by its length times the angle between the views.
    finer = math.sqrt(min(max(space.parallax / _USUAL_PARALLAX, 0.25), max_res / preset.max_res))
    return preset._replace(
        max_res=max_res,
        march_steps=16 * round(finer * preset.march_steps / 16),
        render_step_share=preset.render_step_share * min(finer, 1),
    )


def field_layout(preset: Preset) -> FieldLayout:
    return FieldLayout(
        preset.num_levels, preset.log2_hashmap_size, BASE_RES, preset.max_res, preset.hidden_dim, preset.colour_layers
    )
