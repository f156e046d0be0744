#!/usr/bin/env python
"""Checks and times the GPU backends on one scene, and writes the result as JSON.

It needs torch, Triton, numpy, Pillow and pydantic, and OpenCV for an unbounded scene, but no Nerfstudio, no install and
no network. A part that fails is recorded with its traceback, and the rest still runs.
"""

import argparse
import importlib.util
import json
import sys
import time
import traceback
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
if importlib.util.find_spec("jaxtyping") is None:  # It only annotates shapes.
    _shapes = sys.modules["jaxtyping"] = types.ModuleType("jaxtyping")
    vars(_shapes).update(dict.fromkeys(("Bool", "Float", "Int", "UInt8"), tuple))

import torch
from bare_runs import Scorer, new_learner, read_splits, train

from hardmine_nerf.captures.views import load_views
from hardmine_nerf.mining.budget import Budget
from hardmine_nerf.mining.learner import Learner
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops import parity
from hardmine_nerf.ops.backends import triton_lacks
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.settings import InputError

_CURVE_POINTS, _PROFILED_STEPS, _KERNELS_LISTED = 5, 16, 25


def make_backend(name: str, device: str) -> Backend:
    if name == "tcnn":
        from hardmine_nerf.ops.tcnn import TcnnBackend

        return TcnnBackend(device)
    if name == "triton":
        from hardmine_nerf.ops.gpu.backend import TritonBackend

        return TritonBackend(device)
    from hardmine_nerf.ops.reference.backend import TorchBackend

    return TorchBackend(device)


def attempt(part: Callable[[], Any]) -> Any:
    try:
        return part()
    except Exception:
        print(traceback.format_exc(), file=sys.stderr)
        return {"failed": traceback.format_exc()}


def check_parity(name: str, device: str) -> dict[str, Any]:
    backend = make_backend(name, device)
    return {
        f"{check.__name__}, {'contracted' if contracted else 'bounded'}": attempt(
            partial(check, backend, parity.make_problem(contracted, 700, device=device))
        )
        or "agrees"
        for contracted in (False, True)
        for check in parity.CHECKS
    }


def kernel_times(learner: Learner) -> dict[str, float]:
    """Microseconds a step on the GPU, for the kernels that take longest."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_PROFILED_STEPS):
            learner.step(1.0)
        torch.cuda.synchronize()
    times = {event.key[:80]: event.self_device_time_total / _PROFILED_STEPS for event in profile.key_averages()}
    return dict(sorted(times.items(), key=lambda item: -item[1])[:_KERNELS_LISTED])


def run(name: str, device: str, table: PixelTable, scorer: Scorer, mode: Any, seconds: float) -> dict[str, Any]:
    backend, mining, on_gpu = make_backend(name, device), MiningSettings(mode=mode), device != "cpu"
    # So that the clock sees no compilation, nor the first capture of a graph.
    warm_up = new_learner(table, backend, mining)
    train(warm_up, Budget(300 if on_gpu else 1))
    scorer(warm_up.parts.scene)
    del warm_up
    learner, budget, curve, samples = new_learner(table, backend, mining), Budget(max_seconds=seconds), [], list[int]()
    peak = 0
    for point in range(1, _CURVE_POINTS + 1):
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        train(learner, budget, point / _CURVE_POINTS, samples.append)
        peak = max(peak, torch.cuda.max_memory_allocated() - table.pixels.numel()) if on_gpu else 0
        curve.append((budget.seconds, scorer(learner.parts.scene)))
    return {
        "psnr_against_seconds": curve,
        "steps": budget.steps,
        "samples_per_second": sum(samples) / budget.seconds,
        "peak_mb_without_images": peak / 1e6,
        "kernel_microseconds": attempt(partial(kernel_times, learner)) if on_gpu else {},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="a Blender scene, or a folder with a transforms.json")
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 30], help="the length of each run")
    parser.add_argument("--stride", type=int, default=2, help="score every so-manieth row and column")
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--rehearse", action="store_true", help="try this script on the CPU, with the torch backend")
    args = parser.parse_args()
    if not (min(args.seconds) > 0 and args.stride > 0):
        parser.error("--seconds and --stride must be positive")
    if not args.rehearse and (lacks := triton_lacks()):
        sys.exit(f"Error: the triton backend lacks {'; '.join(lacks)}.")
    device, started = "cpu" if args.rehearse else "cuda", time.monotonic()
    try:
        views, held_back = read_splits(args.scene)
        table, scorer = load_views(views).to(device), Scorer(held_back, args.stride)
    except InputError as error:
        sys.exit(f"Error: {error}.")
    missing = [library for library in ("tinycudann", "nerfacc") if importlib.util.find_spec(library) is None]
    report: dict[str, Any] = {
        "device": "cpu" if args.rehearse else torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "scene": args.scene.name,
        "tcnn_skipped_for_lack_of": missing,
    }

    def record(title: str, part: Callable[[], Any]) -> None:
        report[title], report["wall_seconds"] = attempt(part), time.monotonic() - started
        args.output.write_text(json.dumps(report, indent=1))
        print(f"{title}: {json.dumps(report[title])[:400]}", flush=True)

    for name in ["torch"] if args.rehearse else ["triton"] if missing else ["triton", "tcnn"]:
        record(f"{name} parity", partial(check_parity, name, device))
        for seconds in args.seconds if name != "tcnn" else args.seconds[-1:]:
            for mode in ("off", "combined"):
                record(f"{name} {mode} {seconds:g} s", partial(run, name, device, table, scorer, mode, seconds))
    sys.exit('"failed"' in json.dumps(report))


if __name__ == "__main__":
    main()
