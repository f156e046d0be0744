"""`.spz`: Gaussian splats in version 3 of Niantic's compressed format, which has y up."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path
from typing import TYPE_CHECKING

from hardmine_nerf.export.formats.interface import Format, FrameOptions, Source, start_of, unused_in_capture
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.settings import SplatSettings

if TYPE_CHECKING:
    import numpy as np

    from hardmine_nerf.export.splat_scene import PlacedSplats

_VERSION, _HEADER = 3, struct.Struct("<4sIIBBxx")
_MARK = b"HMNF"
"""It stands for the gzip stream's time, which is the one spare field that no reader trips on."""
_STEPS_PER_RADIUS, _BACKDROP_RADII, _FARTHEST_RADII, _MOST_LOG_SCALE = 4096, 20, 800, 255 / 16 - 10
_LEAST_RADIUS, _MOST_RADIUS = 0.02, 500
"""Of the subject. Beyond them its splats' scales, which the format holds from e^-10 to e^6, would not fit."""


def write(source: Source, path: Path, settings: SplatSettings, frame: FrameOptions) -> None:
    placed = source.splats_in_capture(settings) if frame.capture_coordinates else source.upright_splats(settings)
    path.write_bytes(spz_bytes(placed))


def spz_bytes(placed: PlacedSplats) -> bytes:
    import numpy as np

    splats, centre, radius = placed
    fractional_bits = max(math.ceil(math.log2(_STEPS_PER_RADIUS / radius)), 4)
    farthest = _FARTHEST_RADII * radius
    if not (_LEAST_RADIUS <= radius <= _MOST_RADIUS and np.abs(centre).max() + farthest < 2 ** (23 - fractional_bits)):
        raise InputError(
            f"A .spz can't hold a subject of size {2 * radius:.3g} that lies "
            f"{np.linalg.norm(centre):.3g} from the origin. Export a .ply, which can"
        )
    # A splat that is too far or too large is drawn in and shrunk alike, so that it looks the same from the cameras.
    offsets, log_scales = splats.means.double().numpy() - centre, splats.log_scales.numpy()
    distances = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-12)
    fitting = distances * np.exp(_MOST_LOG_SCALE - log_scales.max(1, keepdims=True))
    shrink = np.minimum(fitting.clip(_BACKDROP_RADII * radius, farthest) / distances, 1)
    fixed = np.rint((centre + shrink * offsets) * 2**fractional_bits).astype("<i4", order="C")
    harmonics = splats.harmonics.numpy()
    levels = (
        255 * splats.opacity_logits.sigmoid().numpy(),
        255 * (0.15 * harmonics[:, 0] + 0.5),
        16 * (log_scales + np.log(shrink) + 10),
        128 * (harmonics[:, 1:] + 1),
    )
    alphas, colours, scales, rest = (np.rint(each).clip(0, 255).astype(np.uint8).tobytes() for each in levels)
    header = _HEADER.pack(b"NGSP", _VERSION, splats.size, math.isqrt(harmonics.shape[1]) - 1, fractional_bits)
    positions = fixed.view(np.uint8).reshape(-1, 4)[:, :3].tobytes()
    stream = header + positions + alphas + colours + scales + _smallest_three(splats.quats.numpy()) + rest
    return gzip.compress(stream, 6, mtime=int.from_bytes(_MARK, "little"))


def _smallest_three(quats: np.ndarray) -> bytes:
    """From the highest bits: which of x, y, z, w is largest, then the others as a sign and 9 bits. It is positive."""
    import numpy as np

    xyzw = np.roll(quats, -1, 1)
    largest = np.abs(xyzw).argmax(1)[:, None]
    others = (xyzw * np.sign(np.take_along_axis(xyzw, largest, 1)))[largest != np.arange(4)].reshape(-1, 3)
    codes = (others < 0) << 9 | np.rint(511 * math.sqrt(2) * np.abs(others)).clip(max=511).astype(np.int64)
    return (np.hstack([largest, codes]) << (30, 20, 10, 0)).sum(1).astype("<u4").tobytes()


FORMAT = Format(
    ".spz",
    "compressed splats",
    (SplatSettings, FrameOptions),
    write,
    lambda path: start_of(path)[4:8] == _MARK,
    unused=unused_in_capture,
    needs_run=True,
)
