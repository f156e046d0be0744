"""A few numbers for each view, by which a resumed run tells that it has the photos and cameras that it began with.

A hash would refuse the same photos from another JPEG decoder, and the same poses after other rounding.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.ops.noise import uniform

_COLOUR_TOLERANCE, _POSE_TOLERANCE = 0.015, 1e-4
_PIXEL_STRIDE, _PATCHES_PER_CHUNK = 5, 1 << 14
_SUMMARY_SIZE = 8


class Fingerprint(NamedTuple):
    photos: Float[Tensor, "views colours"]
    """The mean RGBA of each quadrant, from 0 to 1, and the direction of the first pixel."""
    poses: Float[Tensor, "views numbers"]
    sizes: Float[Tensor, "views sides"]

    @staticmethod
    def of(table: PixelTable) -> "Fingerprint":
        chunks = table.pixels.split(_PATCHES_PER_CHUNK)
        means = torch.cat([chunk[:, ::_PIXEL_STRIDE].float().mean(1).cpu() / 255 for chunk in chunks])
        corners, lenses = table.corners.cpu().long(), table.lenses.cpu().long()
        halves = 2 * corners[:, 1:] // lenses[corners[:, 0], 3:]
        quadrants = (4 * corners[:, :1] + 2 * halves[:, 1:] + halves[:, :1]).expand(-1, 4)
        photos = torch.zeros(4 * len(lenses), 4).scatter_reduce(0, quadrants, means, "mean", include_self=False)
        photos = torch.cat([photos.view(len(lenses), -1), table.lattice.cpu()[lenses[:, 0], 4:7]], 1)
        return Fingerprint(photos, table.poses.cpu().flatten(1), lenses[:, 3:].float())

    def summary(self) -> "Fingerprint":
        """One row of sums with random signs, which holds no single colour or pose."""

        def mixed(values: Tensor) -> Tensor:
            signs = (uniform(torch.arange(_SUMMARY_SIZE * values.numel()), 0) - 0.5).sign().view(-1, _SUMMARY_SIZE)
            return (values.reshape(1, -1).double() @ signs.double()).float() / values.numel() ** 0.5

        return Fingerprint(*map(mixed, self))

    def difference(self, saved: "Fingerprint") -> tuple[int, str] | None:
        """The first view that differs, and in what. Of one that was resized, only the pose can be compared."""
        for kind, differs in (("photo or lens", saved._other_looks(self)), ("pose", ~saved.has_poses(self.poses))):
            if differs.any():
                return int(differs.nonzero()[0]), kind
        return None

    def has_poses(self, poses: Float[Tensor, "views numbers"]) -> Bool[Tensor, " views"]:
        """A single row is compared with every view."""
        return (poses - self.poses).abs().amax(1) <= _POSE_TOLERANCE * self.poses.abs().amax(1).clamp(min=1)

    def find(self, view: "Fingerprint") -> int | None:
        """The row that is most like a single view, among those that don't differ from it."""
        same = self.has_poses(view.poses) & ~self._other_looks(view)
        return int((view.photos - self.photos).abs().amax(1).where(same, torch.inf).argmin()) if same.any() else None

    def _other_looks(self, other: "Fingerprint") -> Bool[Tensor, " views"]:
        return ((other.photos - self.photos).abs().amax(1) > _COLOUR_TOLERANCE) & (other.sizes == self.sizes).all(1)
