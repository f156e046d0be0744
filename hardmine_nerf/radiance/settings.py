"""What a user can set about the field, and the presets that fill in the rest."""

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
    log2_table_size: int
    finest: int
    width: int
    colour_layers: int
    march_steps: int
    near: float
    distortion: float
    damping_distance: float
    """Gradients are scaled down nearer than this to a camera."""
    empty_density: float
    """Cells that stay below this are pruned. A higher one cuts soft edges off, which biases the poses' gradients."""
    # A stored preset that lacks what follows was trained without it.
    geometry_prior: bool = False
    lends_exposure: bool = False
    """Whether views that were not trained on are rendered at their neighbours' exposure."""
    late_levels: int = 0
    """So many of the finest levels wait for a long run."""
    render_step_share: float = 0.5
    """Training averages over random offsets of its samples; a picture makes up for that with finer steps."""


BOUNDED = Preset(
    8, 19, 768, 64, 2, 256, near=0.0, distortion=0.0, damping_distance=0.0, empty_density=3.0, lends_exposure=True
)
UNBOUNDED = BOUNDED._replace(
    finest=2048,
    march_steps=128,
    distortion=2e-3,
    geometry_prior=True,
    late_levels=2,
    render_step_share=0.75,
)
"""Its near limit and gradient scaling distance come from the scene's space."""
COARSEST = 32
# A GPU takes far more samples in its run. These follow Instant-NGP's paper, and were not tuned on one.
_GPU_BOUNDED = BOUNDED._replace(finest=2048, march_steps=384)
_GPU_UNBOUNDED = UNBOUNDED._replace(log2_table_size=20, finest=8192, march_steps=192)


@dataclass
class SceneSettings:
    """A setting left at None takes the value tuned for the kind of scene."""

    backend: BackendName = "auto"
    """Which kernels to use. auto takes the fastest that passes a check against torch."""
    space: SpaceKind = "auto"
    """bounded is a lone object, unbounded a capture with surroundings. auto looks at the images' alpha."""
    num_levels: int | None = None
    """Levels of the hash grid, each of four features."""
    log2_table_size: int | None = None
    """A level has at most 2 to this power rows."""
    finest: int | None = None
    """Resolution of the finest level."""
    width: int | None = None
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
            log2_table_size=(8, 24),
            finest=(COARSEST, 1 << 16),
            width=(16, 256),
            colour_layers=(1, 8),
            march_steps=(16, 4096),
            near=(0, 1),
            distortion=(0, 1),
        )
        require(self, _FLAG, "width", (self.width or 0) % 16 == 0, "a multiple of 16")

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
            tuned = unbounded._replace(near=space.clearance, damping_distance=space.viewing_distance)
        if self.num_levels or self.finest:
            tuned = tuned._replace(late_levels=0)  # Whoever chooses the levels means them all.
        return tuned._replace(**self.overrides())  # type: ignore[arg-type]


def field_layout(preset: Preset) -> FieldLayout:
    return FieldLayout(
        preset.num_levels, preset.log2_table_size, COARSEST, preset.finest, preset.width, preset.colour_layers
    )
