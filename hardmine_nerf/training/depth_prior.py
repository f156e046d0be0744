"""A loss on rays that terminate far from where the sparse points put the surface.

It is our own hinge in log-distance, for the purpose of DS-NeRF's depth loss (Deng et al. 2022).
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.geometry.cameras import circles_a_subject, find_focus
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.ops.interface import PixelTable, Samples

_MARGIN, _WIDENING = 0.03, 0.04
"""In ln(distance): where a point fell, and more for each unit of a patch's gap."""
_ORBIT_MARGIN = 0.35
_CLEAR_SHARE = 0.8
_ANYWHERE = 50.0


class DepthPrior(NamedTuple):
    """For each patch, the span of ln(distance) in which a ray may terminate for free, and the cost if it never does."""

    spans: Float[Tensor, "patches 3"]

    @staticmethod
    def of(table: PixelTable, depths: PatchDepths | None, unit: float) -> "DepthPrior | None":
        """Takes world coordinates, and the length there of a scene radius. None if nothing is known."""
        if depths is not None:
            margins = _MARGIN + _WIDENING * depths.gaps
            fronts, backs = (depths.distances / unit).log() - margins, (depths.farthest / unit).log() + margins
        elif circles_a_subject(poses := table.poses.cpu().double()):
            # The poses alone tell that the way to the subject is clear.
            distances = (poses[:, :, 3] - find_focus(poses)[0]).norm(dim=1).float()
            fronts = (distances / unit).log()[table.corners[:, 0].cpu()] - _ORBIT_MARGIN
            backs = torch.full_like(fronts, torch.nan)
        else:
            return None
        spans = [fronts.nan_to_num(-_ANYWHERE), backs.nan_to_num(_ANYWHERE), backs.isfinite().float()]
        return DepthPrior(torch.stack(spans, 1).to(table.poses.device))

    def clear_distances(self, table: PixelTable) -> Float[Tensor, " views"]:
        """How far nearly all of each view looks through empty space."""
        fronts = self.spans[:, 0].exp().split(table.corners[:, 0].bincount(minlength=len(table.poses)).tolist())
        return _CLEAR_SHARE * torch.stack([each.quantile(0.1) if len(each) else each.sum() for each in fronts])

    def costs(self, patches: Int[Tensor, " rays"], samples: Samples) -> tuple[Tensor, Tensor]:
        """What each ray costs if it never terminates, and what terminating at each sample costs more than that."""
        spans = self.spans.index_select(0, patches).T
        fronts, backs, misses = (each.index_select(0, samples.ray_indices) for each in spans)
        logs = samples.distances.clamp(min=1e-9).log_()
        return spans[2], (fronts - logs).maximum(logs - backs).clamp_(0, 1).sub_(misses)
