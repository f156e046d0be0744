#!/usr/bin/env python
"""Times each stage of a CPU step beside its bounds, then a step's gain from threads and its working memory.

The bounds come from this machine's fastest matrix product, and its fastest reads of random cache lines.
"""

import os
import statistics
import time
import tracemalloc
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import tyro
from bare_runs import new_learner, read_splits
from results_page import OUTPUTS, publish

from hardmine_nerf.captures.views import load_views
from hardmine_nerf.mining.modes import MODES
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.ops.cpu.backend import CpuBackend
from hardmine_nerf.ops.cpu.runtime import threads
from hardmine_nerf.ops.cpu.runtime.jit import kernel
from hardmine_nerf.ops.cpu.runtime.matrices import floored_product
from hardmine_nerf.ops.cpu.runtime.simd import prefetch, read
from hardmine_nerf.ops.interface import RowGradient
from hardmine_nerf.ops.memory import table_zeros
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import train

_LINES_PER_RAY = 3
"""Its patch's weight, its pixel and its mask bit."""
_LINES_PER_HASHED_LEVEL = 5
"""Four pairs of rows, of which one in four straddles two lines."""
_STAGES = {
    "draw_rays": "Draw rays",
    "trace": "March and evaluate",
    "pack": "Composite and score",
    "score": "Composite and score",
    "backpropagate": "The networks' gradients",
    "scatter": "The table's gradient",
    "adam": "Adam",
    "list_cells": "Probe the occupancy grid",
    "place_probes": "Probe the occupancy grid",
    "log_density": "Probe the occupancy grid",
}


def main(scene: tyro.conf.Positional[Path], steps: int = 1500, output_dir: Path = OUTPUTS) -> None:
    """Args:
    scene: A Blender scene, or a folder with a transforms.json.
    steps: Of the training that comes before the measurements.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    learner = new_learner(load_views(read_splits(scene)[0]), choose_backend("cpu"), MiningSettings())
    train(learner, Budget(steps))
    with limited_torch_threads("cpu"):
        publish(output_dir, "limits", {"scene": scene.name}, {"stages": _stages(learner)})
        for samples in (learner.mode.final_samples(on_gpu=False), 1 << 18):
            publish(output_dir, "scaling", {"scene": scene.name, "samples": samples}, _scaling(learner, samples))


@kernel
def _multiply(counters: np.ndarray, worker: int, blocks: np.ndarray, times: int) -> None:
    own, side = blocks[worker], blocks.shape[1] // 128  # Unknown to the compiler, as a layer's sizes are.
    for _ in range(times):
        floored_product((own, 0, side, 1), (own, 2048), (own, 6144), (side, side // 2, side, side), 0.0)


@kernel
def _gather(counters: np.ndarray, worker: int, table: np.ndarray, offsets: np.ndarray) -> None:
    own, total = offsets[worker], np.float32(0)
    for index in range(len(own) - 64):
        prefetch(table, read(own, index + 64))
        total += read(table, read(own, index))
    counters[0] = total


def _seconds(*call: Any) -> float:
    start = time.perf_counter()
    threads.run(*call)
    return time.perf_counter() - start


def _seconds_per_product(workers: int, times: int = 4000) -> float:
    blocks = table_zeros(workers, 8192).numpy()
    return _seconds(workers, _multiply, blocks, times) / (workers * times * 32 * 64 * 64)


def _stages(learner: Learner, steps: int = 256) -> dict[str, list[float]]:
    """Milliseconds a step: measured, the arithmetic bound, and the memory bound."""
    layout, workers = learner.parts.scene.field.layout, os.cpu_count() or 1
    seconds, products, lines, run = Counter[str](), Counter[str](), Counter[str](), threads.run
    hashed = sum(level.side == 0 for level in layout.levels)

    def timed(count: int, work: Any, *arguments: Any, **named: Any) -> np.ndarray:
        start, result = time.perf_counter(), run(count, work, *arguments, **named)
        seconds[_STAGES[work.__name__]] += time.perf_counter() - start  # type: ignore[assignment]
        return result

    def count_lines(gradient: RowGradient) -> None:
        rows = torch.cat([each[:count] for each, count in zip(gradient.rows, gradient.counts, strict=True)])
        lines["Adam"] += steps * (len((rows // 4).unique()) + len((rows // 2).unique()))

    start = time.perf_counter()
    with mock.patch.object(threads, "run", timed):
        for _ in range(steps):
            (batch, samples, *_), selection, _ = learner.step(1.0)
            evaluated, kept = int(samples.evaluated), len(selection.indices) if selection else 0
            lines.update({"Draw rays": _LINES_PER_RAY * len(batch.views)})
            lines.update({"March and evaluate": evaluated * hashed * _LINES_PER_HASHED_LEVEL})
            products["March and evaluate"] += (
                evaluated * layout.density_mlp.size + samples.total() * layout.colour_mlp.size
            )
            products["The networks' gradients"] += 3 * kept * layout.num_mlp_params
            products["The table's gradient"] += kept * layout.num_levels * 8 * 4
    serial = time.perf_counter() - start - seconds.total()
    if (gradient := learner.step(1.0).table_gradient) is not None:
        count_lines(gradient)

    table = table_zeros(layout.table_rows, 4).numpy()
    offsets = np.random.default_rng(0).integers(table.size, size=(workers, 1 << 21), dtype=np.int32)
    a_line = min(_seconds(workers, _gather, table, offsets) for _ in range(8)) / offsets.size
    a_product = min(_seconds_per_product(workers) for _ in range(8))
    times = {name: [float(spent), products[name] * a_product, lines[name] * a_line] for name, spent in seconds.items()}
    times["Selection and Python, on one thread"] = [serial, 0, 0]
    return {name: [1e3 * each / steps for each in three] for name, three in times.items()}


def _scaling(learner: Learner, samples: int) -> dict[str, Any]:
    """Working memory is the peak of all that a fresh backend's steps allocate through numpy."""
    scene, megabytes = learner.parts.scene, {}
    for mode in ("off", "paper", "combined"):
        learner.mode = MODES[mode](MiningSettings(mode, samples_per_step=samples), learner.rule, learner.error_map)
        for _ in range(16):  # For the number of rays to settle.
            learner.step(1.0)
        scene.backend = CpuBackend(os.cpu_count())
        tracemalloc.start()
        for _ in range(3):
            learner.step(1.0)
        megabytes[mode] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()

    def seconds(backend: CpuBackend) -> float:
        scene.backend = learner.optimizer.backend = backend
        start = time.perf_counter()
        for _ in range(max(100_000 // samples, 1)):
            learner.step(1.0)
        return time.perf_counter() - start

    one, many = CpuBackend(1), CpuBackend(os.cpu_count())
    pairs = [
        (seconds(one) / seconds(many), _seconds_per_product(1) / _seconds_per_product(many.threads)) for _ in range(21)
    ]
    ours, ideal = map(statistics.median, zip(*pairs, strict=True))
    return {"speed-up": ours, "product's speed-up": ideal, "MB": megabytes}


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
