"""Loads a capture as training would, and says what was found."""

from pathlib import Path

from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from hardmine_nerf.captures.transforms import detect_layout
from hardmine_nerf.radiance.space import fit_space
from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig
from hardmine_nerf.studio.errors import quiet_known_warnings
from hardmine_nerf.studio.parsing import suited_parser

_FEW_VIEWS = 15


def describe_capture(capture: Path) -> list[str]:
    """Raises the `InputError` that training would."""
    quiet_known_warnings()
    parser = suited_parser(NerfstudioDataParserConfig(), capture)
    manager = HardmineDataManagerConfig(data=capture, dataparser=parser).setup(test_mode="test")
    table, views, held_back = manager.pixel_table, len(manager.train_dataset), len(manager.eval_dataset)
    sizes = sorted({f"{width} x {height}" for width, height in table.lenses[:, 3:].tolist()})
    lines = [
        f"Capture: {detect_layout(capture)}, {views} training and {held_back} eval views of {', '.join(sizes[:4])}"
        f"{' and other sizes' if len(sizes) > 4 else ''}; {table.pixels.numel() / 1e6:.0f} MB in memory.",
        f"It will train as {'an unbounded scene' if fit_space(table).contracted else 'a bounded object'}.",
    ]
    if manager.train_dataparser_outputs.mask_filenames:
        lines.append("Masked pixels are ignored. For the object alone, add --pipeline.datamanager.masks empty.")
    if views < _FEW_VIEWS:
        lines.append("That is few views: expect floaters when you look from elsewhere.")
    if held_back == 0:
        lines.append("No view is held back, so ns-eval will have nothing to score.")
    return lines
