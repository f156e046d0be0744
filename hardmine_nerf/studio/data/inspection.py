"""Loads a capture as training would, and says what was found."""

import shlex
from pathlib import Path
from typing import Any

from hardmine_nerf.captures.record import with_flags
from hardmine_nerf.caveats import Caveat
from hardmine_nerf.geometry.space import describe_space, locate_scene
from hardmine_nerf.scanning.evidence import blur
from hardmine_nerf.scanning.verdict import Evidence, Grade, remarks
from hardmine_nerf.studio.data.parsing import suited_parser
from hardmine_nerf.studio.data.training_cameras import training_cameras_of
from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig


def describe_capture(capture: Path, **parser_flags: Any) -> list[str]:
    """Prints the choices and warnings that training would, and raises its `InputError`. Gives what more is known."""
    parser = suited_parser(CaptureDataParserConfig(**parser_flags), capture.absolute())
    manager = HardmineDataManagerConfig(data=parser.data, dataparser=parser).setup(test_mode="val")
    table, views, eval_views = manager.pixel_table, len(manager.train_dataset), len(manager.eval_dataset)
    sizes = sorted({f"{width} x {height}" for width, height in table.lenses[:, 3:].tolist()})
    space, depths = locate_scene(table, manager.train_dataset.points(), maps=manager.train_dataset.depth_maps())
    lines = [
        f"The views are {', '.join(sizes[:4])}"
        f"{' and other sizes' if len(sizes) > 4 else ''}; {table.pixels.numel() / 1e6:.0f} MB in memory.",
        *describe_space(space, depths),
    ]
    if manager.train_dataparser_outputs.mask_filenames:
        lines.append("Masked pixels are ignored. For the object alone, add --pipeline.datamanager.masks empty.")
    if eval_views == 0:
        lines.append(f"ns-eval will have nothing to score. To hold views back, {with_flags('--eval-mode interval')}.")
    stage, photos = training_cameras_of(manager).stage(space, None), manager.train_dataset.views()
    found = remarks(Evidence(views + eval_views, blur(photos), stage.orbit_degrees()))
    lines += [remark.text for remark in found]
    if any(isinstance(line, Caveat) for line in manager.report()) or any(each.grade < Grade.GOOD for each in found):
        return [*lines, "The capture can be trained, but see above for what may spoil the result."]
    command = "" if any(parser_flags.values()) else f" For a scene: hardmine-nerf scan {shlex.quote(str(capture))}"
    return [*lines, f"The capture is fine.{command}"]
