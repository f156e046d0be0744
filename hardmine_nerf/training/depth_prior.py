"""A loss on rays that terminate far from where the sparse points, or a depth map, put the surface.

It is our own hinge in log-distance, for the purpose of DS-NeRF's depth loss (Deng et al. 2022).
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.geometry.cameras import circles_a_subject, find_focus
from hardmine_nerf.geometry.depth_atlas import DepthAtlas
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.ops.interface import Backend, PixelTable, Samples

_MARGIN, _WIDENING = 0.03, 0.04
"""In ln(distance): where a point fell, and more for each unit of a patch's gap."""
_NEAR_GAP, _UNKNOWN_BEHIND = 1.5, 0.3
"""Far from any point, a surface may lie well behind the filled depth, as a plain floor does beside a subject."""
_MEASURED_MARGIN, _MEASURED_WEIGHT = 0.005, 5.0
"""A ray's own measured depth is worth more than one that was spread out from points."""
_ORBIT_MARGIN = 0.35
_CLEAR_SHARE = 0.8
_ANYWHERE = 50.0


class DepthPrior(NamedTuple):
    """For each patch, the span of ln(distance) in which a ray may terminate for free, and the cost if it never does."""

    spans: Float[Tensor, "patches 3"]
    atlas: DepthAtlas | None = None
    """Where it knows a ray's own depth, that takes the place of its patch's span."""

    @staticmethod
    def of(table: PixelTable, depths: PatchDepths | None, unit: float) -> "DepthPrior | None":
        """Takes world coordinates, and the length there of a scene radius. None if nothing is known."""
        if depths is not None:
            margins = _MARGIN + _WIDENING * depths.gaps
            fronts, backs = (depths.distances / unit).log() - margins, (depths.farthest / unit).log() + margins
            backs += _UNKNOWN_BEHIND * (depths.gaps - _NEAR_GAP).clamp(min=0)
        elif circles_a_subject(poses := table.poses.cpu().double()):
            # The poses alone tell that the way to the subject is clear.
            distances = (poses[:, :, 3] - find_focus(poses)[0]).norm(dim=1).float()
            fronts = (distances / unit).log()[table.corners[:, 0].cpu()] - _ORBIT_MARGIN
            backs = torch.full_like(fronts, torch.nan)
        else:
            return None
        spans = [fronts.nan_to_num(-_ANYWHERE), backs.nan_to_num(_ANYWHERE), backs.isfinite().float()]
        atlas = depths.atlas.scaled(1 / unit, table.poses.device) if depths and depths.atlas else None
        return DepthPrior(torch.stack(spans, 1).to(table.poses.device), atlas)

    def clear_distances(self, table: PixelTable) -> Float[Tensor, " views"]:
        """How far nearly all of each view looks through empty space."""
        fronts = self.spans[:, 0].exp().split(table.corners[:, 0].bincount(minlength=len(table.poses)).tolist())
        return _CLEAR_SHARE * torch.stack([each.quantile(0.1) if len(each) else each.sum() for each in fronts])

    def costs(
        self, backend: Backend, patches: Int[Tensor, " rays"], directions: Float[Tensor, "rays 3"], samples: Samples
    ) -> tuple[Tensor, Tensor]:
        """What each ray costs if it never terminates, and what terminating at each sample costs more than that."""
        if self.atlas is None:
            return backend.span_costs(self.spans, patches, samples)
        nearest, farthest = self.atlas.spans(patches, directions)
        weights = torch.full_like(nearest, _MEASURED_WEIGHT)
        own = torch.stack([nearest - _MEASURED_MARGIN, farthest + _MEASURED_MARGIN, weights], 1)
        spans = own.where(nearest.isfinite()[:, None], self.spans.index_select(0, patches))
        return backend.span_costs(spans, torch.arange(len(spans), device=spans.device), samples)
