"""What a user can set about a material's fit, and the two regimes that fill in the rest."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hardmine_nerf.ops.material_layout import Activation, MaterialLayout
from hardmine_nerf.settings import require, require_positive, require_ranges

Parameterisation = Literal["stable", "rusinkiewicz", "plain"]

LEAST_BATCH, _MOST_BATCH = 64, 1 << 19
_THREAD_BATCHES, _BATCH_OF_A_MINUTE, _TORCH_BATCH = (128, 1024), 512, 8192
"""Many small steps teach a short run more than a few large ones, but torch pays for each step."""
_EVALUATIONS_PER_THREAD = {False: 450_000_000, True: 150_000_000}
"""Of a default fit, by whether the material is textured."""
_PAPER_BATCH, _PAPER_STEPS, _PAPER_LAST_RATE_SHARE = 65_536, 100_000, 0.01


class Regime(NamedTuple):
    members: int
    contest: float
    learning_rate: float
    encoder: tuple[int, ...]


_TUNED, _PAPER = Regime(16, 0.2, 7e-3, (32, 32)), Regime(64, 0.75, 1e-3, (64, 64, 64))


@dataclass
class FitSettings:
    members: int | None = None
    """Networks at the start. Each pruning keeps a quarter. 1 trains a single network. Left out, 16."""
    contest: float | None = None
    """The part of the run before one member a thread is left. Left out, 0.2."""
    max_seconds: float | None = None
    """Train for this long. Drawing the first samples, compiling and writing the results don't count."""
    steps: int | None = None
    """Train for this many times --batch evaluations. With neither limit, a fit takes about a minute."""
    batch: int | None = None
    """Evaluations in a step: the members times the samples that they share, which are at least 64. Left out, 128 to
    1,024 a thread, by the run's length, or 8,192 on the torch backend."""
    learning_rate: float | None = None
    """It falls evenly to zero over the run. Left out, 0.007, and for textures down to half of that in a long run."""
    seed: int = 0
    """Of the first weights and the training samples."""
    width: int = 16
    """Neurons in each of the decoder's two hidden layers."""
    loss: Literal["cube-root", "log"] = "cube-root"
    """The mean absolute error is taken of the reflectance's cube root, or of log(1 + reflectance)."""
    activation: Literal["leaky-smelu", "leaky-relu"] = "leaky-smelu"
    """The decoder's. The smooth one gives highlights without facets."""
    directions: Parameterisation = "stable"
    """What the decoder gets besides wi and wo: the half and stable difference vectors, Rusinkiewicz's, or none."""
    backend: Literal["auto", "cpu", "torch"] = "auto"
    """cpu is the fused kernels. torch uses a GPU if there is one. auto is cpu, if that agrees with torch here."""
    paper: bool = False
    """The paper's regime, in which other flags still count: 64 members, a contest of 0.75, 100,000 steps of 65,536
    fresh evaluations, a cosine from a rate of 0.001, and its large encoder. It takes hours on a CPU."""

    def __post_init__(self) -> None:
        require_ranges(self, "", members=(1, 1024), contest=(0.001, 0.95), steps=(1, math.inf), seed=(0, 2**32 - 1))
        require_ranges(self, "", batch=(LEAST_BATCH, _MOST_BATCH), learning_rate=(1e-8, 1), width=(1, 256))
        require_positive(self, "", "max_seconds")

    @property
    def regime(self) -> Regime:
        given = {name: value for name in Regime._fields if (value := getattr(self, name, None))}
        return (_PAPER if self.paper else _TUNED)._replace(**given)

    def layout(self, textured: bool) -> MaterialLayout:
        activation = Activation[self.activation.upper().replace("-", "_")]
        return MaterialLayout(textured, self.width, activation, self.regime.encoder)

    def batch_on(self, backend: str, threads: int) -> int:
        if self.batch or self.paper or backend == "torch":
            return self.batch or (_PAPER_BATCH if self.paper else _TORCH_BATCH)
        least, most = _THREAD_BATCHES
        return threads * min(max(least * round(_BATCH_OF_A_MINUTE * self._minutes**0.5 / least), least), most)

    def first_rate(self, textured: bool) -> float:
        if self.learning_rate or self.paper or not textured:
            return self.regime.learning_rate
        return self.regime.learning_rate / min(max(4 * self._minutes, 1), 4) ** 0.5

    @property
    def _minutes(self) -> float:
        return 0 if self.steps else (self.max_seconds or 60) / 60

    def default_evaluations(self, textured: bool, threads: int) -> int:
        return _PAPER_STEPS * _PAPER_BATCH if self.paper else _EVALUATIONS_PER_THREAD[textured] * threads

    def rate_share(self, progress: float) -> float:
        cosine, last = (1 + math.cos(math.pi * progress)) / 2, _PAPER_LAST_RATE_SHARE
        return last + (1 - last) * cosine if self.paper else 1 - progress


@dataclass(frozen=True)
class TextureChoices:
    """For a folder of textures whose names don't say enough. A file is looked for in that folder first."""

    base_color: str | None = None
    """The image with the base colour."""
    roughness: str | None = None
    """The image with the roughness. Add :r, :g, :b or :a for one channel of it."""
    smoothness: str | None = None
    """Or the one with 1 less the roughness, also called gloss."""
    metalness: str | None = None
    """The image with the metalness, and perhaps its channel. none is no metal."""
    normal: str | None = None
    """The normal map. none is a flat surface."""
    normal_convention: Literal["opengl", "directx"] | None = None
    """Whether the normal map's green points up (opengl) or down (directx)."""

    def __post_init__(self) -> None:
        require(self, "", "smoothness", not (self.roughness and self.smoothness), "left out with --roughness")
