#!/usr/bin/env python
"""Times ns-train from the command to its first step, and from its last step to the exit.

With another release, the two take turns. Each first makes a run that isn't counted, which compiles its kernels.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro
from results_page import OUTPUTS, publish

_NS_TRAIN = """
import atexit, json, os, pathlib, time
from nerfstudio.scripts.train import entrypoint
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation as Where
from nerfstudio.engine.trainer import Trainer

marks, train = [], Trainer.train

def marked(trainer):
    mark = lambda step: marks.append((time.time(), time.process_time()))
    trainer.callbacks.append(TrainingCallback([Where.BEFORE_TRAIN_ITERATION, Where.AFTER_TRAIN_ITERATION], mark))
    train(trainer)

Trainer.train = marked
atexit.register(lambda: pathlib.Path(os.environ["MARKS"]).write_text(json.dumps([marks[0], marks[-1]])))
entrypoint()
"""


def main(
    scenes: tyro.conf.Positional[list[Path]],
    release: Path | None = None,
    repeats: int = 3,
    flags: str = "",
    warm_up: bool = True,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    scenes: Captures that both releases read.
    release: A folder with another release's hardmine_nerf, such as its checkout.
    repeats: The medians of so many runs are kept.
    flags: More of ns-train's, such as "--vis tensorboard".
    warm_up: Leave it off if the kernels are compiled and the files are cached.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    if release and not (release / "hardmine_nerf").is_dir():
        sys.exit("Error: --release must be a folder with hardmine_nerf in it.")
    sources = {"release": release} if release else {}
    for scene in scenes:
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in (*sources, "this")}
        for _ in range(warm_up + repeats):
            for name, own in runs.items():
                own.append(_run(scene, sources.get(name), shlex.split(flags)))
        figures = {
            name: {key: statistics.median(run[key] for run in own[warm_up:]) for key in own[0]}
            for name, own in runs.items()
        }
        publish(output_dir, "startup", {"scene": scene.name, "flags": flags}, figures)
        if release:
            ratios = (f"{key} {value / figures['release'][key]:.2f}" for key, value in figures["this"].items())
            print(f"{scene.name}, as a share of the other release's: {', '.join(ratios)}")


def _run(scene: Path, release: Path | None, flags: list[str]) -> dict[str, float]:
    """In seconds. CPU seconds, which count every thread, still say something on a busy machine."""
    with tempfile.TemporaryDirectory() as scratch:
        marks = Path(scratch, "marks.json")
        environment = {**os.environ, "MARKS": str(marks)}
        environment.pop("TORCHDYNAMO_DISABLE", None)  # Users don't set it.
        if release:
            if (release / "method_configs").is_dir():  # A checkout has it under the name that installing changes.
                Path(scratch, "hardmine_nerf_methods").symlink_to(release.resolve() / "method_configs")
            environment["PYTHONPATH"] = os.pathsep.join([str(release.resolve()), os.environ.get("PYTHONPATH", "")])
        words = ["hardmine-ngp", "--data", str(scene.resolve()), "--max-seconds", "60", "--max-num-iterations", "3"]
        began, used = time.time(), _children_seconds()
        done = subprocess.run(
            [sys.executable, "-c", _NS_TRAIN, *words, *flags], cwd=scratch, env=environment, capture_output=True
        )
        ended, used = time.time(), _children_seconds() - used
        if done.returncode:
            sys.exit(f"{done.stderr.decode(errors='replace')[-3000:]}\nError: ns-train failed on {scene}.")
        (first, first_cpu), (last, last_cpu) = json.loads(marks.read_text())
    return {"start": first - began, "exit": ended - last, "start CPU": first_cpu, "exit CPU": used - last_cpu}


def _children_seconds() -> float:
    return os.times().children_user + os.times().children_system


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
