#!/usr/bin/env python
"""Times `hardmine-nerf capture` against pycolmap's defaults. Run nothing else meanwhile."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tyro
from results_page import OUTPUTS, publish

sys.path.append(str(Path(__file__).parents[1]))
from filmed_room import scattered_photos

_CAPTURE = "from hardmine_nerf.cli.main import main; main()"
_DEFAULTS = """import sys, pycolmap
pycolmap.extract_features("database.db", sys.argv[1])
pycolmap.match_exhaustive("database.db")
models = pycolmap.incremental_mapping("database.db", sys.argv[1], ".").values()
print(max((model.num_reg_images() for model in models), default=0))"""


def _timed(code: str, *words: object, seconds: float | None = None) -> tuple[float, str]:
    """In an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command, start = [sys.executable, "-c", code, *map(str, words)], time.perf_counter()
        done = subprocess.run(command, cwd=scratch, timeout=seconds, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout}{done.stderr}")
        return time.perf_counter() - start, done.stdout


def _capture(source: Path) -> dict[str, Any]:
    seconds, said = _timed(_CAPTURE, "capture", source.resolve(), "--output-dir", "out")
    placed, chosen = map(int, re.findall(r"(\d+) of the (\d+) \w+ could", said)[0])
    return {"placed": placed, "chosen": chosen, "time": seconds}


def photos(folders: tyro.conf.Positional[list[Path]], patience: float = 1.2, output_dir: Path = OUTPUTS) -> None:
    """Args:
    folders: Of photos. One that is called images gives its row its parent's name.
    patience: If we placed every photo, pycolmap is stopped after this many times our time.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for folder in (each.resolve() for each in folders):
        ours = _capture(folder)
        limit = patience * ours["time"] if ours["placed"] == ours["chosen"] else None
        try:
            seconds, said = _timed(_DEFAULTS, folder, seconds=limit)
            rival = {"placed": int(said.split()[-1]), "time": seconds}
        except subprocess.TimeoutExpired as stopped:
            rival = {"placed": None, "time": stopped.timeout}  # type: ignore[dict-item]
        name = folder.parent.name if folder.name == "images" else folder.name
        publish(output_dir, "poses", {"scene": name}, {**ours, "rival": rival})


def video(source: tyro.conf.Positional[Path], output_dir: Path = OUTPUTS) -> None:
    """Args:
    source: A video. pycolmap takes none, so it has no rival.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    publish(output_dir, "poses", {"scene": source.stem}, _capture(source))


def scaling(counts: tuple[int, ...] = (30, 300), output_dir: Path = OUTPUTS) -> None:
    """Args:
    counts: Of generated photos, which have no GPS and no order.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            for number, (photo, _) in enumerate(scattered_photos(count, (320, 240))):
                photo.save(Path(folder, f"{number}.jpg"), quality=92)
            publish(output_dir, "pose-scaling", {"photos": count}, _capture(Path(folder)))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"photos": photos, "video": video, "scaling": scaling}, description=__doc__)
