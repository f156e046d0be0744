"""Finds COLMAP models, and hands pycolmap their cameras and poses only once the files are known to be whole.

pycolmap trusts the counts in a binary file: past its end, it makes up numbers, or fills the memory.
"""

import os
import re
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hardmine_nerf.captures.record import check_frame_count
from hardmine_nerf.settings import InputError

MAX_MODEL_BYTES = 4_000_000_000
_PLACES = ("colmap/sparse", "sparse", "distorted/sparse", "dense/sparse", "dense/0/sparse", "colmap_sparse")
_OTHER_PLACES = ("colmap_text", "colmap", ".")


def model_ending(folder: Path) -> str | None:
    """Text comes first, as it is what people edit."""
    return next(
        (end for end in (".txt", ".bin") if all((folder / (n + end)).is_file() for n in ("cameras", "images"))), None
    )


def models_in(folder: Path) -> list[Path]:
    """The numbered ones that COLMAP's mapper writes, and then the folder's own."""
    numbered = sorted(
        (each for each in folder.glob("[0-9]*") if each.name.isdecimal()), key=lambda each: int(each.name)
    )
    return [each for each in (*numbered, folder) if any((each / f"cameras{end}").is_file() for end in (".txt", ".bin"))]


def find_models(root: Path) -> list[Path]:
    """Those of the first usual place that has any."""
    return next(filter(None, (models_in(root / place) for place in (*_PLACES, *_OTHER_PLACES))), [])


def count_images(folder: Path) -> int:
    """0 for a model that can't be read."""
    with suppress(OSError, InputError):
        if model_ending(folder) == ".txt":
            return sum(1 for _ in _text_images(folder / "images.txt"))
        return _check_binary(folder / "images.bin", _skip_image)
    return 0


def read_model(folder: Path) -> tuple[Any, dict[int, str]]:
    """A pycolmap.Reconstruction without points, and its images' names.

    Rigs are left out too, as the images file has each photo's own pose.
    """
    import pycolmap

    ending = model_ending(folder)
    if ending is None:
        raise InputError(f"{folder} is no whole COLMAP model: it needs cameras and images, both .bin or both .txt")
    cameras, images, model = folder / f"cameras{ending}", folder / f"images{ending}", pycolmap.Reconstruction()
    with tempfile.TemporaryDirectory(prefix="hardmine-") as scratch:
        stage = Path(scratch)
        try:
            if ending == ".bin":
                _check_binary(cameras, _skip_camera)
                _check_binary(images, _skip_image)
                for file in (cameras, images):
                    (stage / file.name).write_bytes(file.read_bytes())
                (stage / "points3D.bin").write_bytes(bytes(8))
            else:
                for file, records in ((cameras, list(_text_cameras(cameras))), (images, list(_text_images(images)))):
                    check_text_end(file, len(records))
                    check_frame_count(file, len(records))
                    (stage / file.name).write_text("".join(records))
                (stage / "points3D.txt").touch()
        except OSError as error:
            raise InputError(f"{error.filename or folder} can't be read: {error.strerror}") from error
        try:
            model.read(stage)
            names = {key: image.name for key, image in model.images.items()}
        except (ValueError, IndexError, RuntimeError) as error:
            cause = str(error).replace("Rig with", "Camera with")
            raise InputError(f"{cameras} and {images.name} are damaged, or of different models ({cause})") from error
    return model, {
        key: unquote(name, errors="surrogateescape") if ending == ".txt" else name for key, name in names.items()
    }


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


def _check_binary(file: Path, skip: Callable[[bytes, int], int]) -> int:
    """Walks the records, and gives their number."""
    _check_size(file)
    raw, at = file.read_bytes(), 8
    damaged = InputError(f"{file} is truncated or damaged. Copy or export the model again")
    try:
        (count,) = struct.unpack_from("<Q", raw)
        if count > len(raw):
            raise damaged
        check_frame_count(file, count)
        for _ in range(count):
            at = skip(raw, at)
    except InputError:
        raise
    except (struct.error, ValueError, OverflowError) as error:
        raise damaged from error
    if at != len(raw):
        raise damaged
    return count


@cache
def _terms_by_model() -> dict[Any, int]:
    """How many parameters each has, by its name and by its number."""
    import pycolmap

    models = [(name, each) for name, each in pycolmap.CameraModelId.__members__.items() if int(each) >= 0]
    counts = [len(pycolmap.Camera.create_from_model_id(1, each, 1.0, 1, 1).params) for _, each in models]
    return {key: count for (name, each), count in zip(models, counts, strict=True) for key in (name, int(each))}


def _skip_camera(raw: bytes, at: int) -> int:
    (model,) = struct.unpack_from("<i", raw, at + 4)
    return at + 24 + 8 * _terms_by_model().get(model, len(raw))


def _skip_image(raw: bytes, at: int) -> int:
    name_end = raw.index(b"\0", at + 64)
    return name_end + 9 + 24 * struct.unpack_from("<Q", raw, name_end + 1)[0]


def _are_numbers(words: list[str]) -> bool:
    try:
        return all(word.isascii() and abs(float(word)) < float("inf") for word in words)
    except ValueError:
        return False


def _text_cameras(file: Path) -> Iterator[str]:
    _check_size(file)
    for number, line in text_rows(file):
        words = line.split()
        count = _terms_by_model().get(words[1] if len(words) > 1 else None)
        if count is None:
            models = ", ".join(key for key in _terms_by_model() if isinstance(key, str))
            raise InputError(f"{file}: line {number} must have a camera's number and then one of {models}")
        if len(words) != 4 + count or not _are_numbers([words[0], *words[2:]]):
            raise InputError(
                f"{file}: line {number} must have a number, {words[1]}, a width, a height and {count} finite numbers"
            )
        yield " ".join(words) + "\n"


def _text_images(file: Path) -> Iterator[str]:
    """Each image's two lines. Names are quoted, as pycolmap would end one at a space."""
    _check_size(file)
    header = ""
    for number, line in text_rows(file):
        words = line.split()
        if header and len(words) % 3 == 0 and _are_numbers(words[-1:]) and line.isascii():
            yield f"{header}{' '.join(words)}\n"
            header = ""
            continue
        if len(words) < 10 or not _are_numbers(words[:9]) or (len(words) > 10 and _are_numbers(words[9:])):
            raise InputError(
                f"{file}: line {number} is truncated or damaged. An image's line has its number, 7 finite numbers of "
                "its pose, its camera and its name, and the next has 3 numbers for each keypoint"
            )
        if header:
            yield f"{header}\n"
        header = f"{' '.join(words[:9])} {quote(line.split(None, 9)[9], errors='surrogateescape')}\n"
    if header:
        yield f"{header}\n"
