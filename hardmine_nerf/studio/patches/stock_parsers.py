"""Nerfstudio's parsers have no hook for the transforms that they read, and COLMAP's asks on standard input."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

from nerfstudio.data.dataparsers import (
    blender_dataparser,
    colmap_dataparser,
    instant_ngp_dataparser,
    nerfstudio_dataparser,
)

from hardmine_nerf.captures.not_numbers import lost_frames
from hardmine_nerf.captures.record import PARSER
from hardmine_nerf.settings import InputError

_COLMAP = colmap_dataparser.ColmapDataParser
_read_model = _COLMAP._get_all_images_and_cameras


@contextmanager
def patched_parsers(transforms: dict[str, Any]) -> Iterator[None]:
    """`transforms` has each file's contents by its name. If it is empty, the files themselves are read."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(colmap_dataparser, "Confirm", SimpleNamespace(ask=_refuse_to_downscale)))
        stack.enter_context(mock.patch.object(_COLMAP, "_get_all_images_and_cameras", _without_lost_frames))
        for module in (blender_dataparser, instant_ngp_dataparser, nerfstudio_dataparser) if transforms else ():
            stack.enter_context(mock.patch.object(module, "load_from_json", lambda at: deepcopy(transforms[at.name])))
        yield


def _without_lost_frames(parser: Any, folder: Path) -> dict[str, Any]:
    meta = _read_model(parser, folder)
    lost = lost_frames(meta)
    return {**meta, "frames": [frame for index, frame in enumerate(meta["frames"]) if index not in lost]}


def _refuse_to_downscale(*_: Any, **__: Any) -> NoReturn:
    """A yes would write into the capture, and hand the photos' names to a shell."""
    raise InputError(
        f"The colmap parser needs the folder of downscaled photos, such as images_2. Put {PARSER} in its place, which "
        "downscales in memory, or use its --downscale-factor 1 with --pipeline.datamanager.camera-res-scale-factor"
    )
