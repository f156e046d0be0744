"""Trains an ensemble of neural materials down to one.

It departs from Bitterli et al. 2026 to suit a minute on a CPU, in which the number of steps counts for more than their
noise. Batches are small and the rate is high. There are 16 members, as a member's first 5,000 steps say nothing of its
end, and a minute has too few for 64. The encoder is small: it is not shipped, and the paper's takes most of a step.
All members have one rate, because a contest favours low rates, which lose in the end.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.brdf.samples import Material, draw_samples
from hardmine_nerf.brdf.settings import LEAST_BATCH, FitSettings
from hardmine_nerf.ensemble.members import Members, Schedule, memory_share
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.ops.formulas import bias_correction
from hardmine_nerf.ops.material_layout import BETAS, MaterialLayout, Steps
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.material import TorchMaterials, unpack
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget

_POOL, _HELD_OUT = 1 << 20, 1 << 17
_HELD_OUT_SEED = 1 << 40
"""Beyond any run's seed."""
_LEAST_COPY_BATCH, _EVALUATIONS_PER_CALL = 256, 1 << 15
_JUDGED_SAMPLES = 1 << 14
_READINGS, _READING_GROWTH = 200, 1.05
"""Readings come closer together early on, where the contest is."""


class Data(NamedTuple):
    pool: Tensor
    """Batches are slices of it: drawing fresh samples would take longer than learning from them."""
    held_out: Tensor
    """The same for every seed."""
    draw: Callable[[int, int], Tensor]
    """So many fresh samples, from a seed."""

    @staticmethod
    def of(material: Material, settings: FitSettings, pool: int = _POOL) -> "Data":
        def draw(count: int, seed: int) -> Tensor:
            return draw_samples(material, count, settings.directions, seed)

        return Data(draw(pool, settings.seed), draw(min(_HELD_OUT, pool), _HELD_OUT_SEED), draw)


class Reading(NamedTuple):
    progress: float
    numbers: list[int]
    losses: list[float]


class Fit(NamedTuple):
    members: Members
    loss: float
    """The leader's, on the held-out samples."""
    seconds: float
    steps: int
    evaluations: int
    history: list[Reading]


def first_values(layout: MaterialLayout, members: int, seed: int) -> Tensor:
    """Glorot's draw for each member, with zero biases. A member's does not depend on how many there are."""
    values = torch.zeros(members, layout.size)
    for member, own in enumerate(values):
        generator = torch.Generator().manual_seed(random_bits(member, seed))
        for matrix, _, _ in unpack(layout.layers, own):
            limit = math.sqrt(6 / sum(matrix.shape))
            matrix.copy_(torch.empty(matrix.shape).uniform_(-limit, limit, generator=generator))
    return values


def choose_kernels(layout: MaterialLayout, settings: FitSettings, samples: Tensor, say: Callable[[str], None]) -> Any:
    twin = TorchMaterials(layout, settings.loss == "log")
    if settings.backend == "torch":
        return twin
    try:
        from hardmine_nerf.ops.cpu.material import CpuMaterials

        kernels, results = CpuMaterials(layout, settings.loss == "log"), []
        for each in (kernels, twin):
            members = Members(first_values(layout, 2, 0))
            train_copies(each, members, samples, Steps(np.array([[0, 100]]), 100, np.full(2, 1e-3)))
            results.append(members.moments)
        if not (results[0] - results[1]).norm() <= 0.02 * results[1].norm():
            raise RuntimeError("its gradients differ from plain torch's")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if settings.backend == "cpu":
            raise InputError(f"--backend cpu can't run here ({cause}). Use --backend torch") from error
        say(f"Warning: using a much slower backend, because the cpu backend failed ({cause}).")
        return twin
    return kernels


def fit(
    settings: FitSettings,
    kernels: Any,
    data: Data,
    on_reading: Callable[[Reading], bool | None] = lambda _: None,
) -> Fit:
    """`on_reading` is called now and then, and ends the fit early by returning True."""
    layout, regime, threads = kernels.layout, settings.regime, kernels.threads
    schedule, batch = Schedule(regime.members, regime.contest), settings.batch_on(kernels.name, threads)
    device = "cuda" if kernels.name == "torch" and torch.cuda.is_available() else "cpu"
    members, pool = Members(first_values(layout, regime.members, settings.seed)).to(device), data.pool.to(device)
    # The budget counts evaluations, of which a step of the contest may take more than `batch`.
    budget = Budget(
        settings.steps and settings.steps * batch,
        settings.max_seconds,
        default_steps=settings.default_evaluations(layout.textured, threads),
    )
    history: list[Reading] = []
    taken, averaged = 0, members.values.clone()
    settings = replace(settings, learning_rate=settings.first_rate(layout.textured))
    with limited_torch_threads(kernels.name):
        while (progress := budget.progress) < 1:
            with budget.clock():
                # A thread teaches more as a rival to the end than as a part of one network's batch.
                count = max(schedule.size_at(progress), 1 if settings.paper else threads)
                if count < len(members) and not settings.paper:
                    # At a high rate, a member's loss is mostly the jitter of its weights, which averaging takes out.
                    members.losses = kernels.losses(averaged[members.numbers], pool[:_JUDGED_SAMPLES])
                members.prune(count)
                steps = _next_steps(settings, batch, len(members), threads, budget, taken, len(pool))
                taken += len(steps.rates)
                samples = pool
                if settings.paper:
                    steps = steps._replace(firsts=steps.size * np.arange(steps.firsts.size).reshape(steps.firsts.shape))
                    samples = data.draw(steps.firsts.size * steps.size, random_bits(taken, settings.seed)).to(device)
                members.record(train_copies(kernels, members, samples, steps), len(steps.rates), taken)
                if len(members) > threads:
                    share = memory_share(len(steps.rates), taken)
                    averaged[members.numbers] = averaged[members.numbers].lerp(members.values, share)
                budget.steps += steps.firsts.size * steps.size * len(members)
            if not members.losses.isfinite().any():
                raise InputError(f"The fit diverged. Lower --learning-rate from {settings.learning_rate:g}")
            last = history[-1].progress if history else 0
            if budget.progress >= min(last * _READING_GROWTH, last + 1 / _READINGS, 1):
                history.append(Reading(budget.progress, members.numbers.tolist(), members.losses.tolist()))
                if on_reading(history[-1]):
                    break
        members.losses = kernels.losses(members.values, pool[:_HELD_OUT])
        members.prune(schedule.size_at(1))
        loss = float(kernels.losses(members.values[members.leader][None], data.held_out.to(device)))
    return Fit(members, loss, budget.seconds, taken, budget.steps, history)


def _next_steps(
    settings: FitSettings, batch: int, members: int, threads: int, budget: Budget, taken: int, pool: int
) -> Steps:
    """As many as make a call worth its overhead, and enough copies of the ensemble to keep every thread busy."""
    size = min(max(batch // members, LEAST_BATCH), pool)
    copies = max(min(threads // members, size // _LEAST_COPY_BATCH), 1)
    size //= copies
    evaluations = min(_EVALUATIONS_PER_CALL * threads, budget.step_limit / 100, budget.step_limit - budget.steps)
    numbers = taken + 1 + np.arange(math.ceil(evaluations / (members * copies * size)))
    firsts = random_bits(numbers * copies + np.arange(copies)[:, None], settings.seed) % (pool - size + 1)
    rate = settings.regime.learning_rate * settings.rate_share(budget.progress)
    return Steps(firsts, size, rate * bias_correction(BETAS, numbers))


def train_copies(kernels: Any, members: Members, pool: Tensor, steps: Steps) -> Tensor:
    """Each copy takes the steps on its own part of the batches, and then they are averaged."""
    if len(steps.firsts) == 1:
        return kernels.train(members.values[None], members.moments[None], pool, steps)[0]
    values, moments = (each.repeat(len(steps.firsts), 1, 1) for each in (members.values, members.moments))
    losses = kernels.train(values, moments, pool, steps)
    torch.mean(values, 0, out=members.values)
    torch.mean(moments, 0, out=members.moments)
    return losses.mean(0)
