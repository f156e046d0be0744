"""What a backend must offer, and the records that its operations exchange.

Rays are in scene coordinates, where the region of interest is [-1, 1]^3. Positions are in the unit cube that
holds that region or, for a contracted scene, all of space.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from hardmine_nerf.ops.layout import FEATURES, FieldLayout

PATCH = 16
"""Training pixels are stored, and their error is tracked, in squares of this side."""
COARSE_CELLS = 32


class FieldParams(NamedTuple):
    layout: FieldLayout
    table: Float[Tensor, "rows 4"]
    mlp_params: Float[Tensor, " params"]
    active_levels: int
    """Levels beyond this count read as zero and cost nothing."""


class Occupancy(NamedTuple):
    resolution: int
    bits: UInt8[Tensor, " bytes"]
    """One bit a cell, lowest first; x runs fastest."""
    nearby: UInt8[Tensor, "32 32 32"]
    """1 where a coarse cell or one of its 26 neighbours holds an occupied cell."""


class Probing(NamedTuple):
    """One update of the occupancy grid."""

    threshold: float
    periods: tuple[int, int]
    """Powers of two. A cell's turn comes once in the first if it or a neighbour is occupied, else in the second."""
    turn: int
    firm: float
    fade: float
    """A cell denser than `firm` is not probed. It is multiplied by this instead, but goes no lower than `firm`."""


class Marching(NamedTuple):
    contracted: bool
    step_size: float
    """The spacing between samples."""
    min_density: float
    """Thinner samples are dropped before the colour network."""
    min_transmittance: float


class Rays(NamedTuple):
    origins: Float[Tensor, "rays 3"]
    directions: Float[Tensor, "rays 3"]
    """Of unit length."""
    nears: Float[Tensor, " rays"]
    fars: Float[Tensor, " rays"]
    offsets: Float[Tensor, " rays"]
    """Where the first sample lies within the first step, from 0 to 1."""


class Keep(IntEnum):
    """What a trace saves for `Backend.backward`."""

    NOTHING = 0
    ENCODINGS = 1
    """The gradient pass reruns the networks on its selection, but looks nothing up again."""
    ACTIVATIONS = 2
    """The gradient pass needs no second forward pass."""


class Samples(NamedTuple):
    """The samples of all rays in one list: ray after ray, and front to back within a ray."""

    packed_info: Int[Tensor, "rays 2"]
    """Each ray's first sample and its count."""
    ray_indices: Int[Tensor, " samples"]
    logits: Float[Tensor, "samples 4"]
    """Three colour logits and the log-density (the paper's z)."""
    distances: Float[Tensor, " samples"]
    spacings: Float[Tensor, " samples"]
    """The coordinate along the ray in which samples are evenly spaced."""
    deltas: Float[Tensor, " samples"]
    """The length of each sample's step, measured after contraction."""
    evaluated: int | Tensor
    """How many points went through the density network, dropped ones included."""
    saved: Any
    """The backend's own; good until its next trace that keeps something."""
    whole: Bool[Tensor, " rays"] | None = None
    """False for a ray that a queued backend had no capacity for. It has no samples, and must count for nothing."""

    def total(self) -> int:
        """Without any padding."""
        return sum(self.packed_info[-1].tolist()) if len(self.packed_info) else 0

    def without_padding(self) -> "Samples":
        total = self.total()
        return self._replace(whole=None, **{name: getattr(self, name)[:total] for name in self._fields[1:6]})


class Targets(NamedTuple):
    pixels: UInt8[Tensor, "rays 4"]
    """RGB with straight alpha."""
    backgrounds: Float[Tensor, "rays 3"]
    loss_weights: Float[Tensor, " rays"]
    """Each ray's factor in the loss."""
    gains: Float[Tensor, "rays 3"] | None = None
    """What the camera multiplied the scene's light by."""


class Regularisers(NamedTuple):
    distortion: float
    """The weight of Mip-NeRF 360's distortion loss."""
    gradient_scaling_distance: float
    """Nearer samples get their gradient scaled by (distance / this)^2, against floaters. 0 turns it off."""
    costs: Float[Tensor, " samples"] | None = None
    """A ray's loss gains the sum of these times the rendering weights. That part's gradient is not scaled."""


class Scores(NamedTuple):
    losses: Float[Tensor, " rays"]
    """The weighted Huber loss, as a mean over RGB."""
    squared_errors: Float[Tensor, " rays"]
    """0 for a ray of no weight."""
    gradients: Float[Tensor, "samples 4"]
    """Of the mean over rays of the loss and regularisers, by the logits (the paper's d)."""
    norms: Float[Tensor, " samples"]
    """Of those gradients (the paper's G)."""
    grad_gains: Float[Tensor, "rays 3"]
    """The same mean's gradient by the targets' gains."""
    distortions: Float[Tensor, " rays"]
    """Without that loss's weight."""
    weights: Float[Tensor, " samples"]
    """Each sample's rendering weight."""


class Rendering(NamedTuple):
    colours: Float[Tensor, "rays 3"]
    """Over black."""
    opacities: Float[Tensor, " rays"]
    depths: Float[Tensor, " rays"]
    """The distance at which half of the ray's opacity is reached; 0 for a ray without samples."""
    weights: Float[Tensor, " samples"]
    """Each sample's rendering weight."""


class Selection(NamedTuple):
    indices: Int[Tensor, " kept"]
    """Ascending, in int64."""
    factors: Float[Tensor, " kept"]
    """What each kept sample's gradient is multiplied by."""


@lru_cache(4)
def _all_rows(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.arange(count, dtype=torch.int32, device=device)[None], torch.full((1,), count, device=device)


class RowGradient(NamedTuple):
    """The gradient of a table's touched rows, in lists that share no row. List i has `counts[i]` entries."""

    rows: Int[Tensor, "lists capacity"]
    values: Float[Tensor, "lists capacity 4"]
    counts: Int[Tensor, " lists"]

    @staticmethod
    def of_all_rows(dense: Tensor) -> "RowGradient":
        values = dense.view(1, -1, FEATURES)
        rows, counts = _all_rows(values.shape[1], values.device)
        return RowGradient(rows, values, counts)

    def to_dense(self, table_rows: int) -> Float[Tensor, "rows 4"]:
        dense = self.values.new_zeros(table_rows, self.values.shape[-1])
        for rows, values, count in zip(self.rows, self.values, self.counts.tolist(), strict=True):
            dense.index_add_(0, rows[:count].long(), values[:count])
        return dense


class FieldGradient(NamedTuple):
    table: RowGradient
    """Good until the backend's next gradient pass."""
    mlp_params: Float[Tensor, " params"]
    positions: Float[Tensor, "kept 3"] | None


class AdamStep(NamedTuple):
    rate: float
    """The learning rate, bias correction included."""
    beta1: float
    beta2: float
    epsilon: float


class PixelTable(NamedTuple):
    """Training images, cut into patches, with all that is needed to make a pixel's ray."""

    pixels: UInt8[Tensor, "patches 256 4"]
    usable: UInt8[Tensor, "patches 32"]
    """One bit a pixel, lowest first: 0 if it is masked or beyond the image's edge."""
    corners: Int[Tensor, "patches 3"]
    """Each patch's view, left column and top row."""
    poses: Float[Tensor, "views 3 4"]
    """Camera to scene."""
    lenses: Int[Tensor, "views 5"]
    """Each view's first lattice node, the lattice's cells across and down, and the image's width and height."""
    lattice: Float[Tensor, "nodes 8"]
    """Camera-space rays from the first pixel's centre to the last one's: origin, 0, direction, 0."""

    def to(self, device: torch.device | str) -> "PixelTable":
        return PixelTable(*(part.to(device) for part in self))


class Batch(NamedTuple):
    rays: Rays
    targets: Targets
    patches: Int[Tensor, " rays"]
    views: Int[Tensor, " rays"]


class Backend(Protocol):
    name: str
    device: torch.device
    half_precision: bool

    def defer(self, chore: Callable[[], object]) -> None:
        """For work that the gradient pass doesn't wait for. It is done by the end of the next `adam`, or at once."""

    def draw_rays(self, table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
        """Draws pixels, stratified over the patches' cumulative weights (int64), or evenly without them.

        An unusable pixel gives a ray of no length and no weight.
        """

    def trace(self, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> Samples:
        """Marches through occupied cells and evaluates the field, without a graph, until each ray is opaque."""

    def composite(self, samples: Samples) -> Rendering: ...

    def span_costs(
        self, spans: Float[Tensor, "any 3"], rows: Int[Tensor, " rays"], samples: Samples
    ) -> tuple[Tensor, Tensor]:
        """What each ray costs if it never terminates, and what terminating at each sample costs more than that.

        A ray's row holds two ends in ln(distance), and the first of those costs. A sample costs how far it lies
        outside them, up to 1, times that cost if it is above 1.
        """

    def score(self, samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> Scores:
        """Composites, takes the loss, and differentiates it as far as the logits."""

    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        """Keeps each sample with a chance p = min(1, c * score), `expected` in all, and scales it by 1 / p.

        Samples with the same score and the same key (int32) are kept or dropped together.
        """

    def select_count(self, scores: Tensor, count: int, seed: int) -> Selection:
        """Draws `count` samples in proportion to their scores, without replacement and without reweighting."""

    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        """Backpropagates the selected logits' gradients to the table, the MLPs and, if asked, the positions."""

    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        """Updates listed rows of `values` [rows, 4] and `moments` [rows, 8], except at zero or non-finite gradients."""

    def log_density(self, field: FieldParams, positions: Tensor) -> Tensor: ...

    def probe_cells(self, densities: Tensor, probing: Probing) -> tuple[Tensor, Tensor]:
        """Picks cells of a [z, y, x] grid to re-evaluate, and a random position in each. It fades the firm ones.

        A cell whose density is negative is never picked.
        """

    def mark_cells(self, densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
        """Raises each cell's density, unless it is negative, to that of any sample in it that weighs `SEEN_WEIGHT`."""

    def pack_occupancy(self, densities: Tensor, threshold: float) -> Occupancy:
        """Marks the cells whose density reaches the threshold."""
