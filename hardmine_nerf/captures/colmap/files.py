"""Reads a COLMAP model's cameras and images: https://colmap.github.io/format.html

Not with pycolmap, which can't share a process with torch on macOS, and reads past the end of a truncated file.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Shaped

from hardmine_nerf.captures.record import check_frame_count
from hardmine_nerf.settings import InputError

MAX_MODEL_BYTES = 4_000_000_000
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fl_x fl_y cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fl_x fl_y cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k1",
    "DIVISION": "fl_x fl_y cx cy k1",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fl_x fl_y cx cy",
    "EUCM": "fl_x fl_y cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}
"""In the order of COLMAP's model ids, with their parameters as a transforms file names them."""
_KEYPOINT = np.dtype([("xy", "<f8", 2), ("point_id", "<i8")])
_KEYPOINTS_KEPT = 24


class ColmapCamera(NamedTuple):
    id: int
    model: str
    size: tuple[int, int]
    params: dict[str, float]


class ColmapImage(NamedTuple):
    id: int
    name: str
    camera_id: int
    world_to_camera: Float[np.ndarray, " 7"]
    """A quaternion with w first, and a translation."""
    keypoints: Shaped[np.ndarray, " few"]
    """A few of those that were triangulated, with the fields `xy` and `point_id`."""


class Model(NamedTuple):
    """Without points, and without rigs, as each image has its own pose."""

    cameras: dict[int, ColmapCamera]
    images: list[ColmapImage]
    """In the order of their ids."""


Record = TypeVar("Record", ColmapCamera, ColmapImage)


def model_ending(folder: Path) -> str | None:
    """Text comes first, as it is what people edit."""
    return next(
        (end for end in (".txt", ".bin") if all((folder / (n + end)).is_file() for n in ("cameras", "images"))), None
    )


def read_model(folder: Path) -> Model:
    ending = model_ending(folder)
    if ending is None:
        raise InputError(f"{folder} is no whole COLMAP model: it needs cameras and images, both .bin or both .txt")
    camera_file, image_file = folder / f"cameras{ending}", folder / f"images{ending}"
    try:
        if ending == ".bin":
            cameras, images = _read_binary(camera_file, _binary_camera), _read_binary(image_file, _binary_image)
        else:
            cameras, images = _read_text(camera_file, _text_cameras), _read_text(image_file, _text_images)
    except OSError as error:
        raise InputError(f"{error.filename or folder} can't be read: {error.strerror}") from error
    for file, ids in ((camera_file, [each.id for each in cameras]), (image_file, [each.id for each in images])):
        if len(set(ids)) < len(ids):
            raise InputError(f"{file} is damaged: two of its {file.stem} have the same number")
    model = Model({camera.id: camera for camera in cameras}, sorted(images, key=lambda image: image.id))
    if orphan := next((image for image in images if image.camera_id not in model.cameras), None):
        raise InputError(
            f"{camera_file} and {image_file.name} are damaged, or of different models "
            f"(image {orphan.id} has camera {orphan.camera_id}, which does not exist)"
        )
    return model


def text_rows(file: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without comments and blank ones."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        yield from ((number, line) for number, line in enumerate(map(str.strip, lines), 1) if line and line[0] != "#")


def check_text_end(file: Path, records: int) -> None:
    """A file with fewer records than its header counts was edited, unless it also stops within a line."""
    with file.open("rb") as stream:
        stated = re.search(rb"# Number of \w+: (\d{1,18})", stream.read(1024))
        if stated and records < int(stated[1]) and stream.seek(-1, os.SEEK_END) and stream.read() != b"\n":
            raise InputError(f"{file} is truncated: it stops in record {records} of {int(stated[1])}")


def _check_size(file: Path) -> None:
    if file.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file} has more than {MAX_MODEL_BYTES // 10**9} GB, which is the limit")


def _few(keypoints: np.ndarray) -> np.ndarray:
    triangulated = keypoints[keypoints["point_id"] != -1]
    return triangulated[:: len(triangulated) // _KEYPOINTS_KEPT + 1].copy()


def _read_binary(file: Path, read_record: Callable[[bytes, int], tuple[Record, int]]) -> list[Record]:
    """`read_record` gives the record at an offset, and the next one's offset."""
    _check_size(file)
    raw, at, records = file.read_bytes(), 8, []
    damaged = InputError(f"{file} is truncated or damaged. Copy or export the model again")
    try:
        (count,) = struct.unpack_from("<Q", raw)
        if count > len(raw):
            raise damaged
        check_frame_count(file, count)
        for _ in range(count):
            record, at = read_record(raw, at)
            records.append(record)
    except InputError:
        raise
    except (struct.error, ValueError, OverflowError, IndexError) as error:
        raise damaged from error
    if at != len(raw):
        raise damaged
    return records


def _binary_camera(raw: bytes, at: int) -> tuple[ColmapCamera, int]:
    camera_id, model_id, width, height = struct.unpack_from("<IIQQ", raw, at)
    model = list(CAMERA_MODELS)[model_id]
    keys = CAMERA_MODELS[model].split()
    params = dict(zip(keys, struct.unpack_from(f"<{len(keys)}d", raw, at + 24), strict=True))
    return ColmapCamera(camera_id, model, (width, height), params), at + 24 + 8 * len(keys)


def _binary_image(raw: bytes, at: int) -> tuple[ColmapImage, int]:
    image_id, *pose, camera_id = struct.unpack_from("<I7dI", raw, at)
    name_end = raw.index(b"\0", at + 64)
    name, (count,) = (
        raw[at + 64 : name_end].decode(errors="surrogateescape"),
        struct.unpack_from("<Q", raw, name_end + 1),
    )
    end = name_end + 9 + _KEYPOINT.itemsize * count
    keypoints = np.frombuffer(raw[name_end + 9 : end], _KEYPOINT)
    return ColmapImage(image_id, name, camera_id, np.array(pose), _few(keypoints)), end


def _read_text(file: Path, read_records: Callable[[Path], Iterator[Record]]) -> list[Record]:
    _check_size(file)
    records = list(read_records(file))
    check_text_end(file, len(records))
    check_frame_count(file, len(records))
    return records


def _floats(words: list[str]) -> list[float]:
    return [float(word.removesuffix("(ind)")) for word in words]  # As Windows prints NaN.


def _finite(words: list[str]) -> list[float]:
    numbers = [float(word) for word in words]
    if not np.isfinite(numbers).all():
        raise ValueError("not finite")
    return numbers


def _are_finite(words: list[str]) -> bool:
    with suppress(ValueError):
        return bool(_finite(words))
    return False


def _text_cameras(file: Path) -> Iterator[ColmapCamera]:
    for number, line in text_rows(file):
        words = line.split()
        if len(words) < 2 or words[1] not in CAMERA_MODELS:
            models = ", ".join(CAMERA_MODELS)
            raise InputError(f"{file}: line {number} must have a camera's number and then one of {models}")
        keys = CAMERA_MODELS[words[1]].split()
        try:
            (width, height), params = _finite(words[2:4]), _floats(words[4:])
            yield ColmapCamera(int(words[0]), words[1], (int(width), int(height)), dict(zip(keys, params, strict=True)))
        except ValueError as error:
            raise InputError(
                f"{file}: line {number} must have a number, {words[1]}, a width, a height and {len(keys)} numbers"
            ) from error


def _text_images(file: Path) -> Iterator[ColmapImage]:
    """An image's line of keypoints may be left out, and its name may hold spaces."""
    image = None
    for number, line in text_rows(file):
        words = line.split()
        try:
            if image and len(words) % 3 == 0 and _are_finite(words[-1:]):
                yield image._replace(keypoints=_text_keypoints(words))
                image = None
                continue
            if len(words) < 10 or (len(words) > 10 and _are_finite(words[9:])):
                raise ValueError("no name")
            if image:
                yield image
            pose, name = np.array(_floats(words[1:8])), line.split(None, 9)[9]
            image = ColmapImage(int(words[0]), name, int(words[8]), pose, np.zeros(0, _KEYPOINT))
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{file}: line {number} is truncated or damaged. An image's line has its number, 7 numbers of "
                "its pose, its camera and its name, and the next has 3 numbers for each keypoint"
            ) from error
    if image:
        yield image


def _text_keypoints(words: list[str]) -> np.ndarray:
    """Only those that are kept are parsed, as a model has millions."""
    starts = [3 * index for index, point_id in enumerate(words[2::3]) if point_id != "-1"]
    rows = (words[start : start + 3] for start in starts[:: len(starts) // _KEYPOINTS_KEPT + 1])
    return np.array([((float(x), float(y)), _point_id(point_id)) for x, y, point_id in rows], _KEYPOINT)


def _point_id(word: str) -> int:
    """Some converters write it as a float, and some write -1 as an unsigned integer."""
    point_id = int(float(word))
    return point_id if abs(point_id) < 2**62 else -1
