#!/usr/bin/env python
"""Compares fit-brdf's ensemble with single networks at equal training time.

All runs of a material draw their batches from one pool of samples. Run nothing else meanwhile.
"""

import statistics
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from results_page import OUTPUTS, publish

from hardmine_nerf.brdf.fitting import Data, Fit, FitSettings, choose_kernels, fit
from hardmine_nerf.brdf.neural import bake
from hardmine_nerf.brdf.pictures import compare
from hardmine_nerf.brdf.samples import Material, open_material
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.settings import InputError

Study = Literal["baselines", "speed", "ablation", "rank", "spread"]

_RATES, _BATCHES = (3e-3, 7e-3, 1.5e-2), (64, 128, 512)
_SPREAD_STEPS = 60_000
_ALTERNATIVES: list[dict[str, Any]] = [
    {},
    {"loss": "log"},
    {"activation": "leaky-relu"},
    {"directions": "rusinkiewicz"},
    {"directions": "plain"},
]


class _NeverPruned(Schedule):
    def size_at(self, progress: float) -> int:
        return self.members


class Studies:
    def __init__(self, material: Material, seconds: float, seeds: int) -> None:
        self.material, self.seeds, self.default = material, range(seeds), FitSettings(max_seconds=seconds)
        self._data: dict[str, Data] = {}

    def baselines(self) -> dict[str, Any]:
        """The tuned single network takes the best rate and batch of a grid, on a seed of its own."""
        grid = list(product(_RATES, _BATCHES))
        rate, batch = min(
            grid, key=lambda each: self._fit(members=1, learning_rate=each[0], batch=each[1], seed=999).loss
        )
        variants: dict[str, dict[str, Any]] = {
            "ensemble": {},
            "paper's single": {"members": 1, "learning_rate": 1e-3, "batch": 65536},
            "tuned single": {"members": 1, "learning_rate": rate, "batch": batch},
        }
        losses = [
            {name: self._fit(**changes, seed=seed).loss for name, changes in variants.items()} for seed in self.seeds
        ]
        return {"rate": rate, "batch": batch, **{name: _spread([each[name] for each in losses]) for name in variants}}

    def spread(self) -> dict[str, Any]:
        """Between single networks' seeds. Runs are counted in steps, so others may share the machine."""
        runs = (
            self._fit(members=1, max_seconds=None, steps=_SPREAD_STEPS, batch=128, seed=each) for each in self.seeds
        )
        return {"steps": _SPREAD_STEPS, "losses": sorted(run.loss for run in runs)}

    def speed(self) -> dict[str, float]:
        """At a batch that one network can spread over the threads, and that 64 members can share."""

        def seconds_an_evaluation(steps: int, **changes: Any) -> float:
            run = self._fit(max_seconds=None, steps=steps, batch=8192, **changes)
            return run.seconds / run.evaluations

        times = [
            [
                seconds_an_evaluation(400),
                seconds_an_evaluation(400, members=1),
                seconds_an_evaluation(40, backend="torch"),
            ]
            for _ in range(3)
        ]
        ensemble, single, twin = map(statistics.median, zip(*times, strict=True))
        return {"ensemble over single": ensemble / single, "torch over fused": twin / ensemble}

    def ablation(self) -> dict[str, Any]:
        def flip(**changes: Any) -> float:
            members, settings = self._fit(**changes).members, replace(self.default, **changes)
            brdf = bake(
                settings.layout(self.material), members.values[members.leader], self.material, settings.directions
            )
            return compare(self.material, brdf).flip

        return {
            " ".join(f"--{flag} {value}" for flag, value in changes.items()) or "defaults": _spread(
                [flip(**changes, seed=seed) for seed in self.seeds]
            )
            for changes in _ALTERNATIVES
        }

    def rank(self) -> dict[str, Any]:
        """Where the survivor would stand if all members took every step, on the batches of the first phase."""
        run, ranks = self._fit(), []
        members, batch = self.default.members, round(run.evaluations / run.steps)
        for seed in self.seeds:
            survivor = self._fit(max_seconds=None, steps=run.steps, batch=batch, seed=seed).members.numbers[0]
            settings = replace(self.default, max_seconds=None, steps=run.steps, batch=64 * members, seed=seed)
            everyone = fit(settings, *self._prepared(settings), _NeverPruned(members, 1)).members
            order = everyone.numbers[everyone.losses.argsort()]
            ranks.append(1 + int(torch.cat([order, survivor[None]]).eq(survivor).int().argmax()))
        return {"steps": run.steps, "ranks": ranks}

    def _prepared(self, settings: FitSettings) -> tuple[Any, Data]:
        if settings.directions not in self._data:
            self._data[settings.directions] = Data.of(self.material, settings)
        data = self._data[settings.directions]
        return choose_kernels(settings.layout(self.material), settings, data.pool, print), data

    def _fit(self, **changes: Any) -> Fit:
        settings = replace(self.default, **changes)
        return fit(settings, *self._prepared(settings))


def _spread(values: list[float]) -> dict[str, float]:
    figures = {"mean": statistics.fmean, "deviation": statistics.pstdev, "median": statistics.median, "worst": max}
    return {name: float(f"{figure(values):.4g}") for name, figure in figures.items()}  # type: ignore[operator]


def main(
    materials: tyro.conf.Positional[list[Path]],
    studies: tuple[Study, ...] = ("baselines",),
    seconds: float = 60,
    seeds: int = 8,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    materials: RGL .bsdf files, folders of textures, or the names of generated ones.
    studies: baselines gives held-out losses, speed gives ratios of time, ablation gives HDR FLIP for each alternative
        to the defaults, rank gives the survivor's place among all members, and spread gives single seeds' losses.
    seconds: Training time of each run.
    seeds: Runs of each variant.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    if not (seconds > 0 and seeds > 0):
        sys.exit("Error: --seconds and --seeds must be positive.")
    try:
        opened = {path.stem: open_material(path) for path in materials}
    except InputError as error:
        sys.exit(f"Error: {error}.")
    for name, material in opened.items():
        runner = Studies(material, seconds, seeds)
        for study in studies:
            publish(output_dir, f"brdf-{study}", {"material": name}, getattr(runner, study)())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
