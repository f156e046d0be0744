"""Measures what a run of ensemble-nerf exports. It uses the command, which is alike in every release."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from page_driver import open_page, timed_frame

_PAGE_SIDE, _TIMED_FRAMES = 256, 3


def through_files(trainer: Any, times_page: bool) -> dict[str, float]:
    """Gives the model its file's table. Returns that file's size and, if asked, the seconds of its page's frame."""
    from hardmine_nerf.export.scene_file import read_scene_file

    scene, config = trainer.pipeline.model.scene, trainer.base_dir / "config.yml"
    file, table = _export(config, config.with_name("scene.nerf")), scene.field.table.detach()
    table.copy_(read_scene_file(file).table.values(scene.field.layout, table.cpu() * 0))
    figures: dict[str, float] = {"bytes": file.stat().st_size}
    if times_page:
        with open_page(_export(file, file.with_suffix(".html")), _PAGE_SIDE, _PAGE_SIDE) as tab:
            figures["page frame"] = statistics.median(timed_frame(tab) for _ in range(_TIMED_FRAMES))
    return figures


def _export(source: Path, output: Path) -> Path:
    import hardmine_nerf

    command = [sys.executable, "-c", "from hardmine_nerf.cli.main import main; main()", "export"]
    release = Path(hardmine_nerf.__file__).parents[1]  # Python looks in the working folder first.
    subprocess.run([*command, "--load-config", str(source), "--output", str(output)], cwd=release, check=True)
    return output
