"""Reads the positions in a PLY file."""

from pathlib import Path

import numpy as np

from hardmine_nerf.captures.record import SparsePoints
from hardmine_nerf.geometry.poses import MAX_COORDINATE
from hardmine_nerf.settings import InputError

MAX_POINT_BYTES = 2_000_000_000


def unreadable_points(file: Path, cause: object) -> InputError:
    return InputError(f"The points in {file} can't be read: {cause}")


def check_point_file(file: Path) -> None:
    if file.stat().st_size > MAX_POINT_BYTES:
        raise unreadable_points(file, f"it has more than {MAX_POINT_BYTES // 10**9} GB, which is the limit")


def read_ply(file: Path) -> SparsePoints | None:
    from trimesh.exchange.ply import load_ply

    check_point_file(file)
    try:
        with file.open("rb") as stream:
            loaded = load_ply(stream, fix_texture=False, skip_materials=True)
        positions = np.array(loaded.get("vertices", ()), np.float64).reshape(-1, 3)
        stated = loaded["metadata"]["_ply_raw"]["vertex"]["length"] if len(positions) else 0
    except Exception as error:  # trimesh has no error of its own.
        raise unreadable_points(file, f"it is truncated, or no PLY file of x, y and z ({error})") from error
    if len(positions) < stated:
        raise unreadable_points(file, f"it ends after {len(positions)} of its {stated} points")
    finite = (np.abs(positions) < MAX_COORDINATE).all(1)
    colours = np.asarray(loaded.get("vertex_colors", ()))
    in_bytes = colours.dtype == np.uint8 and colours.ndim == 2 and colours.shape[1] >= 3
    return (
        SparsePoints(file, positions[finite], colours=colours[finite, :3] if in_bytes else None)
        if finite.any()
        else None
    )
