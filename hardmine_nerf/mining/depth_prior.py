"""A loss on light that stops far from where the sparse points put the surface."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.ops.interface import PixelTable, Samples
from hardmine_nerf.radiance.cameras import circles_a_subject, find_focus
from hardmine_nerf.radiance.depth_maps import PatchDepths

# Margins are in ln(distance). They widen with a patch's gap, so that no depth is forced on the far side of an outline.
_FRONT_MARGIN, _FRONT_WIDENING = 0.03, 0.04
_BACK_MARGIN, _BACK_WIDENING = 0.05, 0.04
_ORBIT_MARGIN = 0.35
_ANYWHERE = 100.0


class DepthPrior(NamedTuple):
    """For each patch, the span of ln(distance) in which light may stop for free, and the cost of never stopping."""

    spans: Float[Tensor, "patches 3"]

    @staticmethod
    def of(table: PixelTable, depths: PatchDepths | None, unit: float) -> "DepthPrior | None":
        """Takes world coordinates, and the length there of a scene radius. None if nothing is known."""
        if depths is not None:
            middles, gaps = (depths.distances / unit).log(), depths.gaps
            fronts = middles - _FRONT_MARGIN - _FRONT_WIDENING * gaps
            backs = middles + _BACK_MARGIN + _BACK_WIDENING * gaps
        elif circles_a_subject(poses := table.poses.cpu().double()):
            # The poses alone tell that the way to the subject is clear.
            distances = (poses[:, :, 3] - find_focus(poses)[0]).norm(dim=1).float()
            fronts = (distances / unit).log()[table.corners[:, 0].cpu()] - _ORBIT_MARGIN
            backs = torch.full_like(fronts, torch.nan)
        else:
            return None
        spans = [fronts.nan_to_num(-_ANYWHERE), backs.nan_to_num(_ANYWHERE), backs.isfinite().float()]
        return DepthPrior(torch.stack(spans, 1).to(table.poses.device))

    def costs(self, patches: Int[Tensor, " rays"], samples: Samples) -> tuple[Tensor, Tensor]:
        """What each ray costs if its light never stops, and what stopping at each sample costs more than that."""
        spans = self.spans.index_select(0, patches).T
        fronts, backs, misses = (each.index_select(0, samples.ray_indices) for each in spans)
        logs = samples.distances.clamp(min=1e-9).log_()
        return spans[2], (fronts - logs).maximum(logs - backs).clamp_(0, 1).sub_(misses)
