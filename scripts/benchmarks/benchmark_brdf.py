#!/usr/bin/env python
"""Compares fit-brdf's ensemble with single networks at equal training time.

All runs of a material draw their batches from one pool of samples. Run nothing else meanwhile.
"""

import statistics
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import tyro
from results_page import OUTPUTS, publish
from torch import Tensor

from hardmine_nerf.brdf.fitting import Data, Fit, choose_kernels, first_values, fit, train_copies
from hardmine_nerf.brdf.samples import Material, open_material
from hardmine_nerf.brdf.settings import FitSettings
from hardmine_nerf.ensemble.members import Members
from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.ops.material_layout import Steps
from hardmine_nerf.settings import InputError

Study = Literal["baselines", "rank", "paper"]

_RATES = (3e-3, 7e-3, 1.5e-2)


class _Shadowed:
    """Kernels that also take all 64 members through every step. The survivor's copy among them ends as it does."""

    def __init__(self, kernels: Any, seed: int) -> None:
        self._kernels, self.everyone = kernels, Members(first_values(kernels.layout, 64, seed))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def train(self, values: Tensor, moments: Tensor, pool: Tensor, steps: Steps) -> Tensor:
        train_copies(self._kernels, self.everyone, pool, steps)
        return self._kernels.train(values, moments, pool, steps)


class Studies:
    def __init__(self, material: Material, seconds: float, steps: int, seeds: int) -> None:
        self.material, self.seeds, self.default = material, range(seeds), FitSettings(max_seconds=seconds)
        self._counted: dict[str, Any] = {"max_seconds": None, "steps": steps}
        self._data = Data.of(material, self.default)

    def baselines(self) -> dict[str, Any]:
        """The tuned single network takes the best of three rates, then of three batches, on a seed of its own."""

        @cache
        def loss_at(rate: float, batch: int) -> float:
            return self._fit(members=1, learning_rate=rate, batch=batch, seed=999).loss

        usual = self.default.batch_on("cpu", default_threads())
        rate = min(_RATES, key=lambda each: loss_at(each, usual))
        batch = min((usual // 2, usual, 2 * usual), key=lambda each: loss_at(rate, each))
        tuned = {"members": 1, "learning_rate": rate, "batch": batch}
        return {"rate": rate, "batch": batch, **self._compare({"ensemble": {}, "tuned single": tuned})}

    def paper(self) -> dict[str, Any]:
        """With --paper, against one network at the same settings. The rank is the first seed's."""
        regime = {**self._counted, "paper": True}
        losses = self._compare({"ensemble": regime, "single": {**regime, "members": 1}})
        return {"steps": regime["steps"], **losses, "rank": self._rank(**regime)}

    def rank(self) -> dict[str, Any]:
        """Where the survivor of 64 would stand if all took its steps."""
        return {
            "steps": self._counted["steps"],
            "ranks": [self._rank(**self._counted, seed=each) for each in self.seeds],
        }

    def _rank(self, **changes: Any) -> int:
        settings = replace(self.default, members=64, **changes)
        kernels, data = self._prepared(settings)
        survivor = fit(settings, shadowed := _Shadowed(kernels, settings.seed), data).members.numbers[0]
        losses = kernels.losses(shadowed.everyone.values, data.held_out)
        return 1 + int((losses < losses[survivor]).sum())

    def _compare(self, variants: dict[str, dict[str, Any]]) -> dict[str, Any]:
        runs = [{name: self._fit(**own, seed=seed).loss for name, own in variants.items()} for seed in self.seeds]
        return {name: _spread([each[name] for each in runs]) for name in variants}

    def _prepared(self, settings: FitSettings) -> tuple[Any, Data]:
        layout = settings.layout(self.material.attributes is not None)
        return choose_kernels(layout, settings, self._data.pool, print), self._data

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
    steps: int = 100_000,
    seeds: int = 8,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    materials: RGL .bsdf files, folders of textures, or the names of generated ones.
    studies: baselines gives held-out losses, rank gives the survivor's place among all members, and paper gives losses
        and a rank in the paper's regime.
    seconds: Training time of each run of the first.
    steps: Of each run of the last two, with which others may share the machine.
    seeds: Runs of each variant.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    if not (seconds > 0 and steps > 0 and seeds > 0):
        sys.exit("Error: --seconds, --steps and --seeds must be positive.")
    try:
        opened = {path.stem: open_material(path) for path in materials}
    except InputError as error:
        sys.exit(f"Error: {error}.")
    for name, material in opened.items():
        runner = Studies(material, seconds, steps, seeds)
        for study in studies:
            publish(output_dir, f"brdf-{study}", {"material": name}, {"seconds": seconds, **getattr(runner, study)()})


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
