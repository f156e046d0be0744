"""Moves splats to where the error is: drops those that add least to the pictures, and splits the most blamed.

A splat's blame is the pixels' loss, weighted by its share in them, as in Rota Bulò et al. 2024, "Revising Densification
in Gaussian Splatting".
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from hardmine_nerf.ops.splats import adam
from hardmine_nerf.ops.splats.blocks import from_blocks, pack, to_blocks, unpack
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.ops.splats.reference import rotation_matrices

_FAINT = 0.02
_LEAST_USED, _MOST_SPLIT = 0.05, 0.35
"""Shares of the splats: this many are dropped each time, and at most this many are split."""
_APART, _OPACITY_POWER = 0.7, 0.9
"""Halves lie this many sigmas to either side, which keeps the variance, and let through this power of the light."""
_SHRINK = 0.85
"""Of all their scales. Without it, every split would add to the time that a picture takes."""
_SMALLEST_SPLIT = 0.7
"""In pixels."""


class Population(NamedTuple):
    """Splats under training, in spatial order, so that a view shows most blocks whole or not at all."""

    blocks: Float[np.ndarray, "blocks rows 8"]
    state: Float[np.ndarray, "blocks state_rows 8"]
    size: int

    @staticmethod
    def of(splats: Splats, state: Float[Tensor, "splats state_rows"] | None = None) -> "Population":
        order = torch.from_numpy(KDTree(splats.means.numpy(), leafsize=8, compact_nodes=False).indices)
        state = torch.zeros(splats.size, adam.STATE_ROWS) if state is None else state[order]
        return Population(pack(splats.take(order)), to_blocks(state), splats.size)

    def splats(self) -> Splats:
        return unpack(self.blocks, self.size)


def relocate(population: Population, wanted: int, saw_every_view: bool) -> Population:
    """At most `wanted` splats. Only after every view has had its turn is an unseen splat known to be useless."""
    splats, state = population.splats(), from_blocks(population.state, population.size)
    visits, weights = state[:, adam.VISITS], state[:, adam.TOTAL_WEIGHT]
    use = weights.where((visits > 0) | saw_every_view, torch.inf).where(splats.opacity_logits.sigmoid() > _FAINT, 0)
    dropped = max(int((use == 0).sum()), int(_LEAST_USED * (visits > 0).sum()), splats.size - wanted)
    kept = use.argsort(stable=True)[min(dropped, splats.size - 1) :]

    large = splats.log_scales.amax(1).exp() * state[:, adam.PIXELS_PER_UNIT] > _SMALLEST_SPLIT
    blame = (state[:, adam.TOTAL_BLAME] * large)[kept]
    count = min(wanted - len(kept), int(_MOST_SPLIT * len(kept)), int((blame > 0).sum()))
    split, whole = kept[blame.argsort(descending=True, stable=True)].tensor_split([count])
    state[:, adam.VISITS :] = 0
    state[split, adam.FIRST_MOMENTS : adam.SECOND_MOMENTS] = 0
    state[split, adam.SECOND_MOMENTS : adam.FIRST_WARMTH] *= 0.4
    return Population.of(
        Splats.join([splats.take(whole), *halves(splats.take(split))]), state[torch.cat([whole, split, split])]
    )


def halves(splats: Splats) -> tuple[Splats, Splats]:
    """Along each splat's longest axis."""
    longest = torch.nn.functional.one_hot(splats.log_scales.argmax(1), 3).float()
    offsets = (rotation_matrices(splats.quats) @ (_APART * longest * splats.log_scales.exp())[..., None])[..., 0]
    opacities = 1 - (-splats.opacity_logits).sigmoid() ** _OPACITY_POWER
    shorter = splats._replace(
        log_scales=splats.log_scales + longest * math.log(1 - _APART**2) / 2 + math.log(_SHRINK),
        opacity_logits=opacities.logit(1e-6),
    )
    return shorter._replace(means=splats.means + offsets), shorter._replace(means=splats.means - offsets)
