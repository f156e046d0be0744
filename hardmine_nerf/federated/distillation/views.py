"""What a scene file tells of its photos, which is enough to render them again. docs/formats.md has the arrays."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from hardmine_nerf.captures.cameras import MAX_SIDE
from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.geometry.pixel_table import patches_of
from hardmine_nerf.ops.interface import PATCH, PixelTable

_NODES, _MASK_SIDE = 9, 128
_SAME_LENS = 4e-3
"""A field can be rendered along any ray, so a lens only has to cover what its photo did."""
_ASSUMED_SIDE = 1600
_MOST_LOG_GAIN, _MOST_RAY = 10, 1e4


class FileViews(NamedTuple):
    """One for each of the file's poses. Lengths are in its scene's coordinates."""

    sizes: Int[Tensor, "views 2"]
    lattices: Float[Tensor, "views nodes nodes 6"]
    """Camera-space origins and directions, from the first pixel's centre to the last one's."""
    log_gains: Float[Tensor, "views 3"]
    masks: UInt8[Tensor, "views side bytes"] | None = None
    """A bit for each part of a photo that was trained on."""

    @staticmethod
    def of_table(table: PixelTable, log_gains: Tensor, views: range) -> "FileViews":
        """`table` is in the scene's coordinates."""
        masks = torch.stack([_coarse_mask(table, view) for view in views])
        return FileViews(
            table.lenses[views, 3:].cpu(),
            torch.stack([_coarse_lattice(table, view) for view in views]),
            log_gains[views].cpu(),
            None if masks.all() else torch.from_numpy(np.packbits(masks.numpy(), 2)),
        )

    @staticmethod
    def of_file(file: SceneFile) -> "FileViews":
        """Raises ValueError. An exported file's cameras are pinholes; a file of release 0.2.0 has square ones."""
        views = len(file.poses)
        if file.photos:
            return _checked(file.photos, views)
        tans = torch.full((views, 2), file.header.slope) if file.tan_half_fovs is None else file.tan_half_fovs
        ticks = torch.linspace(-1, 1, _NODES)
        lattices = torch.zeros(views, _NODES, _NODES, 6)
        lattices[..., 3], lattices[..., 4] = tans[:, :1, None] * ticks, tans[:, 1:, None] * -ticks[:, None]
        lattices[..., 5] = -1
        sizes = (_ASSUMED_SIDE * tans / tans.amax(1, keepdim=True)).round().long().clamp(min=1)
        return FileViews(sizes, lattices, torch.zeros(views, 3))

    def arrays(self) -> dict[str, np.ndarray]:
        lattices, lenses = self.lattices[:0], []
        for own in self.lattices:
            alike = ((lattices - own).abs().amax((1, 2, 3)) < _SAME_LENS).nonzero()
            lenses.append(int(alike[0]) if len(alike) else len(lattices))
            lattices = lattices if len(alike) else torch.cat([lattices, own[None]])
        return {
            "sizes": self.sizes.numpy().astype(np.uint16),
            "lenses": np.array(lenses, np.uint16),
            "lattices": lattices.clamp(-_MOST_RAY, _MOST_RAY).half().numpy(),
            "log_gains": self.log_gains.half().numpy(),
        } | ({} if self.masks is None else {"masks": self.masks.numpy()})

    def rays(self, view: int, width: int, height: int) -> Float[Tensor, "height width 6"]:
        return _resampled(self.lattices[view], height, width)

    def usable(self, view: int, width: int, height: int) -> Bool[Tensor, "height width"]:
        if self.masks is None:
            return torch.ones(height, width, dtype=torch.bool)
        mask = torch.from_numpy(np.unpackbits(self.masks[view].numpy(), 1)).float()
        return interpolate(mask[None, None], (height, width), mode="bilinear")[0, 0] >= 0.5

    def tan_half_fovs(self) -> Float[Tensor, "views 2"]:
        """Of the pinholes that come nearest. None is wider than 127 degrees."""
        ends = self.lattices[:, _NODES // 2, [0, -1]][..., [3, 5]], self.lattices[:, [0, -1], _NODES // 2][..., [4, 5]]
        tans = [(each[..., 0].abs() / (-each[..., 1]).clamp(min=1e-6)).mean(1) for each in ends]
        return torch.stack(tans, 1).nan_to_num(2).clamp(1e-3, 2)


def _resampled(lattice: Tensor, down: int, across: int) -> Tensor:
    channels = lattice.permute(2, 0, 1)[None]
    return interpolate(channels, (down, across), mode="bilinear", align_corners=True)[0].permute(1, 2, 0)


def _coarse_lattice(table: PixelTable, view: int) -> Tensor:
    first, across, down, _, _ = table.lenses[view].tolist()
    nodes = table.lattice[first : first + (across + 1) * (down + 1)].cpu().view(down + 1, across + 1, 8)
    return _resampled(nodes[..., [0, 1, 2, 4, 5, 6]], _NODES, _NODES)


def _coarse_mask(table: PixelTable, view: int) -> Bool[Tensor, "side side"]:
    (width, height), own = table.lenses[view, 3:].tolist(), patches_of(table, view)
    bits = np.unpackbits(table.usable[own].cpu().numpy(), 1, bitorder="little")
    if np.count_nonzero(bits) == width * height:
        return torch.ones(_MASK_SIDE, _MASK_SIDE, dtype=torch.bool)
    _, columns, rows = (table.corners[own].cpu() // PATCH).T
    blocks = torch.zeros(-(-height // PATCH), PATCH, -(-width // PATCH), PATCH)
    blocks[rows, :, columns] = torch.from_numpy(bits).view(-1, PATCH, PATCH).float()
    return adaptive_avg_pool2d(blocks.flatten(2).flatten(0, 1)[None, :height, :width], _MASK_SIDE)[0] >= 0.5


def _checked(arrays: dict[str, np.ndarray], views: int) -> FileViews:
    def take(name: str, dtype: type, least: float, most: float, *shape: int) -> Tensor:
        array = arrays.get(name, np.zeros(0))
        if array.dtype != dtype or array.shape != shape or not ((least <= array) & (array <= most)).all():
            raise ValueError(f"photos.{name} must be {list(shape)} values of {np.dtype(dtype)}, {least:g} to {most:g}")
        return torch.from_numpy(array.astype(np.float32))

    count = min(np.size(arrays.get("lattices", ())) // (6 * _NODES**2), views)
    lattices = take("lattices", np.float16, -_MOST_RAY, _MOST_RAY, count, _NODES, _NODES, 6)
    return FileViews(
        take("sizes", np.uint16, 1, MAX_SIDE, views, 2).long(),
        lattices[take("lenses", np.uint16, 0, count - 1, views).long()],
        take("log_gains", np.float16, -_MOST_LOG_GAIN, _MOST_LOG_GAIN, views, 3),
        take("masks", np.uint8, 0, 255, views, _MASK_SIDE, _MASK_SIDE // 8).byte() if "masks" in arrays else None,
    )
