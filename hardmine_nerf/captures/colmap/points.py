"""Reads a COLMAP model's points as arrays. Their tracks may name photos or keypoints that someone has removed."""

import struct
from pathlib import Path

import numpy as np

from hardmine_nerf.captures.colmap.files import check_text_end, model_ending, text_rows
from hardmine_nerf.captures.ply import check_point_file, read_ply, unreadable_points
from hardmine_nerf.captures.record import Observations, SparsePoints, with_flags
from hardmine_nerf.geometry.poses import MAX_COORDINATE
from hardmine_nerf.settings import InputError

_POINT = np.dtype([("id", "<i8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("length", "<i8")])

Keypoints = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each frame's name, the numbers of a few points and the pixels that they were seen at."""


def read_colmap_points(folder: Path, names: dict[int, str], keypoints: Keypoints) -> SparsePoints | None:
    """`names` has the frame of each of the model's images."""
    files = (folder / f"points3D{ending}" for ending in (model_ending(folder), ".bin", ".txt", ".ply"))
    file = next((each for each in files if each.is_file()), None)
    if file is None:
        return None
    try:
        if file.suffix == ".ply":
            return read_ply(file)
        check_point_file(file)
        points, image_ids = _binary(file) if file.suffix == ".bin" else _text(file)
    except (InputError, OSError) as error:
        remedy = f"Copy or export the model again. To train without points, {with_flags('--load-3D-points False')}"
        raise InputError(f"{error}. {remedy}") from error
    finite = (np.abs(points["xyz"]) < MAX_COORDINATE).all(1)
    points, image_ids = points[finite], image_ids[finite.repeat(points["length"])]
    if len(points) == 0:
        return None
    cloud = SparsePoints(file, points["xyz"].copy(), _errors(points["error"]), colours=points["rgb"].copy())
    if len(image_ids) == 0:
        return cloud
    order = np.argsort(image_ids, kind="stable")
    owners, image_ids = np.arange(len(points)).repeat(points["length"])[order], image_ids[order]
    seen = {name: np.unique(owners[slice(*image_ids.searchsorted([key, key + 1]))]) for key, name in names.items()}
    return cloud._replace(
        track_lengths=points["length"].copy(), seen=seen, observations=_observations(points, keypoints)
    )


def _errors(errors: np.ndarray) -> np.ndarray | None:
    """COLMAP writes -1 for an error that it has not measured, and converters write 0 for all."""
    known = (errors >= 0) & (errors < MAX_COORDINATE)
    return np.where(known, errors, np.median(errors[known])) if errors[known].any() else None


def _observations(points: np.ndarray, keypoints: Keypoints) -> dict[str, Observations]:
    order = np.argsort(points["id"])
    ascending, found = points["id"][order], {}
    for name, (ids, pixels) in keypoints.items():
        places = ascending.searchsorted(ids).clip(max=len(order) - 1)
        kept = (ascending[places] == ids) & (np.abs(pixels) < MAX_COORDINATE).all(1)
        found[name] = Observations(order[places[kept]], pixels[kept])
    return found


def _binary(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The points, and the images of all their tracks in one list."""
    raw, heads, tracks, at = file.read_bytes(), [], [], 8
    number = struct.Struct("<Q").unpack_from
    try:
        for _ in range(number(raw)[0]):
            start, track = at, at + _POINT.itemsize
            at = track + 8 * number(raw, track - 8)[0]
            heads.append(raw[start:track])
            tracks.append(raw[track:at])
    except (struct.error, OverflowError):
        at = -1
    if at != len(raw):
        raise unreadable_points(file, "it is truncated or damaged")
    return np.frombuffer(b"".join(heads), _POINT), np.frombuffer(b"".join(tracks), "<u4")[::2].astype(np.int64)


def _text(file: Path) -> tuple[np.ndarray, np.ndarray]:
    rows, image_ids = [], []
    for number, line in text_rows(file):
        words = line.split()
        try:
            track = list(map(int, words[8::2]))
            position, colour = tuple(map(float, words[1:4])), tuple(int(float(each)) & 255 for each in words[4:7])
            rows.append((int(words[0]), position, colour, float(words[7]), len(track)))
            image_ids += track
            whole = len(words) % 2 == 0 and max(map(abs, [rows[-1][0], *track])) < 2**62
        except (ValueError, IndexError, OverflowError):
            whole = False
        if not whole:
            raise unreadable_points(file, f"line {number} is truncated or damaged")
    check_text_end(file, len(rows))
    return np.array(rows, _POINT), np.array(image_ids, np.int64)
