"""The dataparsers that a run can name. The failures of Nerfstudio's own are explained."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from nerfstudio.configs.dataparser_configs import all_dataparsers
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from hardmine_nerf.captures.record import PARSER
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.geometry import read_as
from hardmine_nerf.studio.data.stock_files import Layout, colmap_folder, detect_layout, mended_transforms
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig
from hardmine_nerf.studio.patches.stock_parsers import patched_parsers

# Ours is no entry point: the stock methods' datasets can't downscale in memory.
PARSERS: dict[str, DataParserConfig] = {PARSER: CaptureDataParserConfig(), **all_dataparsers}
if TYPE_CHECKING:
    AnyParserConfig = DataParserConfig
else:
    AnyParserConfig = tyro.conf.OmitSubcommandPrefixes[
        tyro.extras.subcommand_type_from_defaults(PARSERS, prefix_names=False)
    ]

_STOCK: dict[Layout, type[DataParserConfig]] = {
    "nerfstudio-data": NerfstudioDataParserConfig,
    "instant-ngp-data": InstantNGPDataParserConfig,
    "blender-data": BlenderDataParserConfig,
    "colmap": ColmapDataParserConfig,
}


def suited_parser(config: DataParserConfig, capture: Path) -> DataParserConfig:
    """Points a parser at the capture. nerfstudio-data without a flag stands for the stock parser that suits it."""
    if not capture.exists():
        raise InputError(f"--data {capture} does not exist")
    if config == NerfstudioDataParserConfig(data=config.data):
        config = _STOCK[detect_layout(capture)]()
    config = dataclasses.replace(config, data=capture)
    if isinstance(config, ColmapDataParserConfig) and config.colmap_path == ColmapDataParserConfig.colmap_path:
        config.colmap_path = colmap_folder(capture) or config.colmap_path
    return config


@contextmanager
def parsing(config: DataParserConfig, capture: Path) -> Iterator[None]:
    if not capture.exists():
        raise InputError(
            f"The capture {capture} does not exist. If it has moved, correct `data` in the run's config.yml"
        )
    layout = next((name for name, kind in _STOCK.items() if type(config) is kind), None)
    if isinstance(config, CaptureDataParserConfig):
        yield
        return
    try:
        with patched_parsers(mended_transforms(capture, layout) if layout else {}):
            yield
    except InputError:
        raise
    except Exception as error:
        advice = f"Leave out the parser's name and flags, or give them to {PARSER}"
        try:
            read_as(config, capture)
        except InputError as cause:
            advice = str(cause)
        raise InputError(
            f"The {layout or type(config).__name__} parser can't read {capture} "
            f"({type(error).__name__}: {str(error).strip()}). {advice}"
        ) from error
