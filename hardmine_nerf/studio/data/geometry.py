"""Gives a dataset its points and a run its warnings, whichever parser made the cameras."""

import os
from functools import cached_property
from pathlib import Path

import numpy as np
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig

from hardmine_nerf.captures.depth_files import MILLIMETRES, DepthFile, depth_files
from hardmine_nerf.captures.judging import judge, vetted_points
from hardmine_nerf.captures.paths import as_posix
from hardmine_nerf.captures.reader import Folders, read_capture
from hardmine_nerf.captures.record import PARSER, Capture, Frame, SparsePoints, poses_of
from hardmine_nerf.captures.views import seen_points
from hardmine_nerf.caveats import warning_line
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.poses import Similarity, fit_similarity
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.dataparser import CaptureDataParser, CaptureOutputs


class OwnGeometry:
    def __init__(self, parser: CaptureDataParser) -> None:
        self._parser = parser

    def points(self, outputs: CaptureOutputs) -> list[SeenPoints] | None:
        return seen_points(self._parser.points, [frame.name for frame in outputs.frames], self._parser.placement)

    def depth_maps(self, outputs: CaptureOutputs) -> list[DepthFile | None]:
        parser = self._parser
        return depth_files(
            parser.capture, outputs.frames, parser.placement.scale, parser.config.depth_unit_scale_factor
        )

    def capture(self) -> Capture | None:
        return self._parser.capture

    def placement(self) -> Similarity:
        return self._parser.placement

    def report(self) -> list[str]:
        return [self._parser.choices(), *map(warning_line, self._parser.warnings())]


class StockGeometry:
    """Reads the capture again with our reader, and finds the parser's frame from the poses that both have."""

    def __init__(self, parser: DataParser, data: Path, train: DataparserOutputs, opens_photos: bool) -> None:
        self._config, self._data, self._train, self._opens_photos = parser.config, data, train, opens_photos

    def points(self, outputs: DataparserOutputs) -> list[SeenPoints] | None:
        if isinstance(self._read, InputError):
            return None
        capture, points, moved = self._read
        return seen_points(points, [frame.name if frame else "" for frame in _matched(capture, outputs)], moved)

    def depth_maps(self, outputs: DataparserOutputs) -> list[DepthFile | None]:
        if isinstance(self._read, InputError):
            return [None] * len(outputs.image_filenames)
        (capture, _, moved), unit = self._read, getattr(self._config, "depth_unit_scale_factor", MILLIMETRES)
        return depth_files(capture, _matched(capture, outputs), moved.scale, None if unit == MILLIMETRES else unit)

    def capture(self) -> Capture | None:
        return None if isinstance(self._read, InputError) else self._read[0]

    def placement(self) -> Similarity:
        if not isinstance(self._read, InputError):
            return self._read[2]
        rotation, translation = np.split(self._train.dataparser_transform.double().numpy()[:3], [3], 1)
        return Similarity(rotation, -rotation.T @ translation[:, 0], float(self._train.dataparser_scale))

    def report(self) -> list[str]:
        if isinstance(self._read, InputError):
            cause = str(self._read).rstrip(".")
            return [warning_line(f"the capture is not checked, and its points are not used. {cause}")]
        capture, points, _ = self._read
        frames = list(filter(None, _matched(capture, self._train)))
        lines: list[str] = [warning_line(each) for each in judge(capture, {"train": frames}, points)]
        if any(PARSER in line for line in lines):
            lines.append(f"{PARSER} would replace this run's parser, so it needs a new run.")
        return lines

    @cached_property
    def _read(self) -> tuple[Capture, SparsePoints | None, Similarity] | InputError:
        config = self._config
        try:
            capture = read_as(config, self._data)
            frames = _matched(capture, self._train)
            poses = self._train.cameras.camera_to_worlds.double().numpy()[[frame is not None for frame in frames]]
            known = list(filter(None, frames))
            moved = fit_similarity(poses_of(known), poses)
            if moved is None:
                raise InputError(f"The parser's poses are not those of {capture.source}. Leave out its name and flags")
            # Of the parsers that have this flag, only COLMAP's has it on by default.
            refused = isinstance(config, ColmapDataParserConfig) and not config.load_3D_points
            return capture, None if refused else vetted_points(capture, known, self._opens_photos), moved
        except InputError as error:
            return error


def read_as(config: object, data: Path) -> Capture:
    """The files that a stock parser reads."""
    if isinstance(config, ColmapDataParserConfig):
        photos = config.images_path if (data / config.images_path).is_dir() else None
        return read_capture(data, Folders(config.colmap_path, photos, config.masks_path))
    return read_capture(data, split_files=type(config).__name__ in ("BlenderDataParserConfig", "DNeRFDataParserConfig"))


def _matched(capture: Capture, outputs: DataparserOutputs) -> list[Frame | None]:
    """The frame of each of the parser's images."""
    by_name = {as_posix(frame.name).name: frame for frame in capture.frames}
    by_path = {os.path.abspath(path): frame for frame in capture.frames for path in frame.images.values()}
    return [by_path.get(os.path.abspath(path)) or by_name.get(Path(path).name) for path in outputs.image_filenames]
