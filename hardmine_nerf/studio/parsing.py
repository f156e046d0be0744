"""Runs Nerfstudio's dataparsers on a checked capture, and explains their failures."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from hardmine_nerf.captures.transforms import Layout, colmap_folder, detect_layout, mended
from hardmine_nerf.settings import InputError

_PARSERS: dict[Layout, type[DataParserConfig]] = {
    "nerfstudio-data": NerfstudioDataParserConfig,
    "instant-ngp-data": InstantNGPDataParserConfig,
    "blender-data": BlenderDataParserConfig,
    "colmap": ColmapDataParserConfig,
}


def suited_parser(config: DataParserConfig, capture: Path) -> DataParserConfig:
    """Replaces the default parser, if none of its flags was set, by the one that the capture's files call for."""
    if config == NerfstudioDataParserConfig(data=config.data):
        config = _PARSERS[detect_layout(capture)]()
    config = dataclasses.replace(config, data=capture)
    if isinstance(config, ColmapDataParserConfig) and config.colmap_path == ColmapDataParserConfig.colmap_path:
        config.colmap_path = colmap_folder(capture) or config.colmap_path
    return config


@contextmanager
def parsing(config: DataParserConfig, capture: Path) -> Iterator[Path]:
    """Gives the path to point the parser at."""
    if not capture.exists():
        raise InputError(
            f"The capture {capture} does not exist. If it has moved, correct `data` in the run's config.yml"
        )
    layout = next((name for name, kind in _PARSERS.items() if type(config) is kind), None)
    if isinstance(config, ColmapDataParserConfig) and (factor := config.downscale_factor or 1) > 1:
        small = capture / f"{config.images_path}_{factor}"
        if not small.exists():  # The parser would ask a question on standard input.
            raise InputError(
                f"--downscale-factor {factor} needs the folder {small}. "
                f"Use --pipeline.datamanager.camera-res-scale-factor {1 / factor:g} instead, which writes no files"
            )
    try:
        if layout is None:
            yield capture
        else:
            with mended(capture, layout) as usable:
                yield usable
    except InputError:
        raise
    except Exception as error:
        suited = detect_layout(capture)
        advice = (
            "Mend what it names, or make the capture again with ns-process-data"
            if suited == layout
            else f"The files look like {suited}: leave out the parser's name and flags"
        )
        raise InputError(
            f"The {layout or type(config).__name__} parser can't read {capture} "
            f"({type(error).__name__}: {str(error).strip()}). {advice}"
        ) from error
