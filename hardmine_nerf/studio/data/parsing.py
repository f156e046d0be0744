"""The dataparsers that a run can name. Nerfstudio's own get a checked capture, and their failures are explained."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from nerfstudio.configs.dataparser_configs import all_dataparsers
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from hardmine_nerf.captures.downscaling import automatic_factor
from hardmine_nerf.captures.record import PARSER
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.geometry import read_as
from hardmine_nerf.studio.data.stock_files import Layout, colmap_folder, detect_layout, mended
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig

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
    if isinstance(config, ColmapDataParserConfig):
        _forestall_question(config, capture)
    try:
        with nullcontext() if layout is None else mended(capture, layout):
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


def _forestall_question(config: ColmapDataParserConfig, capture: Path) -> None:
    """The parser would offer, on standard input, to write downscaled photos into the capture."""
    factor = config.downscale_factor
    if factor is None:
        with suppress(InputError):  # Whatever is wrong, the parser will meet it too.
            factor = automatic_factor(read_as(config, capture).frames[0], in_memory=True)
    if factor and factor > 1 and not (small := capture / f"{config.images_path}_{factor}").exists():
        raise InputError(
            f"The colmap parser needs the folder {small} to downscale {factor} times. Put {PARSER} in its place, which "
            "does that in memory, or use its --downscale-factor 1 with "
            f"--pipeline.datamanager.camera-res-scale-factor {1 / factor:g}"
        )
