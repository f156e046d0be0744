"""Finds the COLMAP models in a capture's folder."""

from contextlib import suppress
from pathlib import Path

from hardmine_nerf.captures.colmap.files import read_model
from hardmine_nerf.settings import InputError

_PLACES = ("colmap/sparse", "sparse", "distorted/sparse", "dense/sparse", "dense/0/sparse", "colmap_sparse")
_OTHER_PLACES = ("colmap_text", "colmap", ".")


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
    with suppress(InputError):
        return len(read_model(folder).images)
    return 0
