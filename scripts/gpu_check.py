#!/usr/bin/env python
"""Tests, benchmarks and tunes the GPU backends, in that order, and saves the results as JSON after each part.

It needs torch, Triton, numpy, Pillow and pydantic, and OpenCV for an unbounded scene, but no Nerfstudio, no install and
no network. A part that fails is recorded with its traceback, and the rest still runs.
"""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
import threading
import time
import traceback
import types
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().with_name("benchmarks")))
if importlib.util.find_spec("jaxtyping") is None:  # It only annotates shapes.
    _shapes = sys.modules["jaxtyping"] = types.ModuleType("jaxtyping")
    vars(_shapes).update(dict.fromkeys(("Bool", "Float", "Int", "Shaped", "UInt8"), tuple))

import torch
from bare_runs import Scorer, read_splits
from gpu_trials import LAUNCH_SIZES, SETTINGS, Trials, kernel_times, launch_size_ratio

from hardmine_nerf.captures.views import load_views, points_of
from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.files import write_files
from hardmine_nerf.ops import parity
from hardmine_nerf.ops.gpu_needs import triton_lacks
from hardmine_nerf.settings import InputError

_CURVE_POINTS = 5
_SPARE_SECONDS = 15
"""For a part's compiling and scoring."""


class Report:
    def __init__(self, path: Path, minutes: float, **facts: Any) -> None:
        self._path, self._started, self._seconds = path, time.monotonic(), 60 * minutes
        self.parts: dict[str, Any] = {**facts, "failed": [], "skipped_for_lack_of_time": []}
        self._saving = threading.Lock()
        self._save({})
        watchdog = threading.Timer(self._seconds, self._give_up)
        watchdog.daemon = True
        watchdog.start()

    def record(self, title: str, part: Callable[[], Any], seconds: float = 0) -> None:
        if time.monotonic() - self._started + seconds + _SPARE_SECONDS > self._seconds:
            self._save({"skipped_for_lack_of_time": [*self.parts["skipped_for_lack_of_time"], title]})
            return
        self._save({"running": title})  # In case it takes the process down.
        try:
            self._save({title: part(), "running": None})
        except Exception:
            self._save({title: traceback.format_exc(), "running": None, "failed": [*self.parts["failed"], title]})
        print(f"{title}: {json.dumps(self.parts[title])[-400:]}", flush=True)

    def _save(self, news: dict[str, Any]) -> None:
        with self._saving:
            self.parts.update(news, wall_seconds=time.monotonic() - self._started)
            write_files(self._path.parent, {self._path.name: json.dumps(self.parts, indent=1).encode()})

    def _give_up(self) -> None:
        """A kernel that hangs can't be interrupted."""
        with self._saving:
            print(f"Error: the time ran out in {self.parts.get('running')}. The rest is in {self._path}.", flush=True)
            os._exit(1)


def check_and_race(report: Report, trials: Trials, lengths: list[float]) -> None:
    name = trials.backend_name
    for check in parity.CHECKS:
        report.record(f"{name} {check.__name__}", partial(trials.check_parity, check))
    if name in ("triton", "rehearsal"):
        report.record(f"{name} replays", trials.check_replays)
    for seconds in lengths:
        for mode in ("off", "combined"):
            race = partial(trials.race, seconds, _CURVE_POINTS, mode=mode)
            report.record(f"{name} {mode} {seconds:g} s", race, seconds)


def tune(report: Report, trials: Trials, seconds: float) -> None:
    """One thing at a time. Compare a setting's score with that of `combined` at the same length."""
    trained = cache(partial(trials.trained, seconds))
    if trials.backend_name == "triton":
        report.record("kernel microseconds", lambda: kernel_times(trained()), seconds)
    for name, values in SETTINGS.items():
        for value in values:
            report.record(f"{name} {value}, {seconds:g} s", partial(trials.race, seconds, **{name: value}), seconds)
    for name, values in LAUNCH_SIZES.items() if trials.backend_name == "triton" else ():
        for value in values:
            ratio = partial(lambda *choice: launch_size_ratio(trained(), *choice), name, value)
            report.record(f"step time with {name} {value}", ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, nargs="?", help="a capture. Left out, the demo scene is generated")
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 30], help="the length of each run")
    parser.add_argument("--minutes", type=float, default=9.5, help="parts that don't fit in this time are skipped")
    parser.add_argument("--stride", type=int, default=2, help="score every so-manieth row and column")
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--no-tuning", action="store_true", help="only test and benchmark")
    parser.add_argument("--rehearse", action="store_true", help="try this script on the CPU")
    args = parser.parse_args()
    if not (min(args.seconds) > 0 and args.stride > 0 and args.minutes > 0):
        parser.error("--seconds, --minutes and --stride must be positive")
    if not args.rehearse and (lacks := triton_lacks()):
        raise InputError(f"the triton backend lacks {'; '.join(lacks)}")
    missing = [library for library in ("tinycudann", "nerfacc") if importlib.util.find_spec(library) is None]
    report = Report(
        args.output,
        args.minutes,
        device="cpu" if args.rehearse else torch.cuda.get_device_name(),
        torch=torch.__version__,
        scene=args.scene.name if args.scene else "demo",
        tcnn_skipped_for_lack_of=missing,
    )
    name, device = "triton", "cuda"
    if args.rehearse:
        name, device = "rehearsal" if importlib.util.find_spec("numba") else "torch", "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        if args.scene is None:
            write_scene(Path(scratch))
        views, held_back = read_splits(args.scene or Path(scratch))
        trials = Trials(name, device, load_views(views).to(device), points_of(views), Scorer(held_back, args.stride))
    check_and_race(report, trials, args.seconds)
    if not (missing or args.rehearse):
        check_and_race(report, trials._replace(backend_name="tcnn"), args.seconds[-1:])
    if not args.no_tuning:
        tune(report, trials, args.seconds[0])
    sys.exit(bool(report.parts["failed"]))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}.")
