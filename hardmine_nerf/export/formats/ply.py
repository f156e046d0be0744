"""`.ply`: Gaussian splats in the layout of Kerbl et al. 2023's code, which nearly every splat tool reads."""

from __future__ import annotations

import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from hardmine_nerf.export.formats.interface import MAKER, Format, FrameOptions, Source, start_of, unused_in_capture
from hardmine_nerf.splats.settings import SplatSettings

if TYPE_CHECKING:
    from hardmine_nerf.export.splat_scene import PlacedSplats

_FLOAT32_RADII = 1000
"""Farther from the origin, float32 would move a splat by a good part of a pixel."""


def write(source: Source, path: Path, settings: SplatSettings, frame: FrameOptions) -> None:
    if frame.capture_coordinates:
        placed = source.splats_in_capture(settings)
    else:
        placed = source.upright_splats(settings).with_y_down()
    path.write_bytes(ply_bytes(placed))


def ply_bytes(placed: PlacedSplats) -> bytes:
    import numpy as np

    splats = placed.splats
    groups = {
        "f_dc": splats.harmonics[:, 0],
        "f_rest": splats.harmonics[:, 1:].mT.flatten(1),  # All of red's, then green's, then blue's.
        "opacity": splats.opacity_logits[:, None],
        "scale": splats.log_scales,
        "rot": splats.quats,
    }
    position_type = "double" if np.linalg.norm(placed.centre) > _FLOAT32_RADII * placed.radius else "float"
    columns = [(axis, position_type, each) for axis, each in zip("xyz", splats.means.numpy().T, strict=True)]
    columns += [(f"n{axis}", "float", 0) for axis in "xyz"]
    for group, values in groups.items():
        for index, each in enumerate(values.numpy().T):
            columns.append((group if group == "opacity" else f"{group}_{index}", "float", each))
    rows = np.empty(splats.size, [(name, "<f8" if kind == "double" else "<f4") for name, kind, _ in columns])
    for name, _, values in columns:
        rows[name] = values
    body = rows.tobytes()
    lines = ["ply", "format binary_little_endian 1.0", _mark(body), f"element vertex {splats.size}"]
    lines += [f"property {kind} {name}" for name, kind, _ in columns]
    return "\n".join([*lines, "end_header", ""]).encode() + body


def _mark(body: bytes) -> str:
    """With a checksum, as an editor may copy the comments into the user's own cleaned scene."""
    return f"comment Made by {MAKER}, CRC-32 {zlib.crc32(body):08x}"


def is_ours(path: Path) -> bool:
    if not re.match(b"ply\n.*\ncomment Made by " + MAKER.encode(), start_of(path)):
        return False
    header, _, body = path.read_bytes().partition(b"end_header\n")
    return _mark(body).encode() in header


FORMAT = Format(
    ".ply", "Gaussian splats", (SplatSettings, FrameOptions), write, is_ours, unused=unused_in_capture, needs_run=True
)
