"""Trains an ensemble of neural materials down to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.brdf.directions import Parameterisation
from hardmine_nerf.brdf.samples import Material, draw_samples
from hardmine_nerf.ensemble.members import Members, Schedule
from hardmine_nerf.ops.backends import torch_beside
from hardmine_nerf.ops.formulas import bias_correction
from hardmine_nerf.ops.material_layout import BETAS, Activation, MaterialLayout, Steps
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.material import TorchMaterials, unpack
from hardmine_nerf.settings import InputError, require_positive, require_ranges
from hardmine_nerf.training.budget import Budget

_POOL, _HELD_OUT = 1 << 20, 1 << 17
_HELD_OUT_SEED = 1 << 40
"""Beyond any run's seed."""
_LEAST_BATCH, _BATCH_PER_THREAD, _LEAST_COPY_BATCH, _TORCH_BATCH = 64, 128, 256, 8192
"""Many small steps teach more than a few large ones, but torch pays for each step."""
_EVALUATIONS_PER_THREAD = {False: 450_000_000, True: 45_000_000}
"""Of a default fit, by whether the material is textured."""
_EVALUATIONS_PER_CALL = 1 << 15
_READINGS, _READING_GROWTH = 200, 1.05
"""Readings come closer together early on, where the contest is."""


@dataclass
class FitSettings:
    members: int = 64
    """Networks at the start. Each pruning keeps a quarter. 1 trains a single network."""
    contest: float = 0.05
    """The part of the run before one member a thread is left. The paper's is 0.75."""
    max_seconds: float | None = None
    """Train for this long. Drawing the samples, compiling and writing the results don't count."""
    steps: int | None = None
    """Train for this many times --batch evaluations. With neither limit, a fit takes about a minute."""
    batch: int | None = None
    """Evaluations in a step: the members times the samples that they share, which are at least 64. None is 128 a
    thread, or 8,192 on the torch backend. The paper's is 65,536."""
    learning_rate: float = 7e-3
    """It falls evenly to zero over the run. The paper's is 0.001."""
    seed: int = 0
    """Of the first weights and the training samples."""
    width: int = 16
    """Neurons in each of the decoder's two hidden layers."""
    loss: Literal["cube-root", "log"] = "cube-root"
    """The mean absolute error is taken of the reflectance's cube root, or of log(1 + reflectance)."""
    activation: Literal["leaky-smelu", "leaky-relu"] = "leaky-smelu"
    """The decoder's. The smooth one gives highlights without facets."""
    directions: Parameterisation = "stable"
    """What the decoder gets besides wi and wo: the half and stable difference vectors, Rusinkiewicz's, or none."""
    backend: Literal["auto", "cpu", "torch"] = "auto"
    """cpu is the fused kernels. torch uses a GPU if there is one. auto is cpu, if that agrees with torch here."""

    def __post_init__(self) -> None:
        require_ranges(self, "", members=(1, 1024), contest=(0.001, 0.95), steps=(1, math.inf), seed=(0, 2**32 - 1))
        require_ranges(self, "", batch=(_LEAST_BATCH, _POOL // 2), learning_rate=(1e-8, 1), width=(1, 256))
        require_positive(self, "", "max_seconds")

    def layout(self, material: Material) -> MaterialLayout:
        return MaterialLayout(
            material.attributes is not None, self.width, Activation[self.activation.upper().replace("-", "_")]
        )


class Data(NamedTuple):
    pool: Tensor
    """Batches are slices of it: drawing fresh samples would take longer than learning from them."""
    held_out: Tensor
    """The same for every seed."""

    @staticmethod
    def of(material: Material, settings: FitSettings, pool: int = _POOL) -> "Data":
        held_out = draw_samples(material, min(_HELD_OUT, pool), settings.directions, _HELD_OUT_SEED)
        return Data(draw_samples(material, pool, settings.directions, settings.seed), held_out)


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
            _train_copies(each, members, samples, Steps(np.array([[0, 100]]), 100, np.full(2, 1e-3)))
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
    schedule: Schedule | None = None,
    watch: Callable[[Reading], bool | None] = lambda _: None,
) -> Fit:
    """`watch` is called now and then, and ends the fit early by returning True."""
    layout, schedule = kernels.layout, schedule or Schedule(settings.members, settings.contest)
    device = "cuda" if kernels.name == "torch" and torch.cuda.is_available() else "cpu"
    members, pool = Members(first_values(layout, settings.members, settings.seed)).to(device), data.pool.to(device)
    batch = settings.batch or (_TORCH_BATCH if kernels.name == "torch" else _BATCH_PER_THREAD * kernels.threads)
    # The budget counts evaluations, of which a step of the contest may take more than `batch`.
    budget = Budget(
        settings.steps and settings.steps * batch,
        settings.max_seconds,
        default_steps=_EVALUATIONS_PER_THREAD[layout.textured] * kernels.threads,
    )
    history: list[Reading] = []
    taken = 0
    with torch_beside(kernels.name):
        while (progress := budget.progress) < 1:
            with budget.clock():
                # A thread teaches more as a rival to the end than as a part of one network's batch.
                members.prune(max(schedule.size_at(progress), kernels.threads))
                steps = _next_steps(settings, batch, len(members), kernels.threads, budget, taken, len(pool))
                taken += len(steps.rates)
                members.record(_train_copies(kernels, members, pool, steps), len(steps.rates), taken)
                budget.steps += steps.firsts.size * steps.size * len(members)
            if not members.losses.isfinite().any():
                raise InputError(f"The fit diverged. Lower --learning-rate from {settings.learning_rate:g}")
            last = history[-1].progress if history else 0
            if budget.progress >= min(last * _READING_GROWTH, last + 1 / _READINGS, 1):
                history.append(Reading(budget.progress, members.numbers.tolist(), members.losses.tolist()))
                if watch(history[-1]):
                    break
        members.losses = kernels.losses(members.values, pool[:_HELD_OUT])
        members.prune(schedule.size_at(1))
        loss = float(kernels.losses(members.values[members.leader][None], data.held_out.to(device)))
    return Fit(members, loss, budget.seconds, taken, budget.steps, history)


def _next_steps(
    settings: FitSettings, batch: int, members: int, threads: int, budget: Budget, taken: int, pool: int
) -> Steps:
    """As many as make a call worth its overhead, and enough copies of the ensemble to keep every thread busy."""
    size = min(max(batch // members, _LEAST_BATCH), pool)
    copies = max(min(threads // members, size // _LEAST_COPY_BATCH), 1)
    size //= copies
    evaluations = min(_EVALUATIONS_PER_CALL * threads, budget.step_limit / 100, budget.step_limit - budget.steps)
    numbers = taken + 1 + np.arange(math.ceil(evaluations / (members * copies * size)))
    firsts = random_bits(numbers * copies + np.arange(copies)[:, None], settings.seed) % (pool - size + 1)
    rate = settings.learning_rate * (1 - budget.progress)
    return Steps(firsts, size, rate * bias_correction(BETAS, numbers))


def _train_copies(kernels: Any, members: Members, pool: Tensor, steps: Steps) -> Tensor:
    """Each copy takes the steps on its own part of the batches, and then they are averaged."""
    if len(steps.firsts) == 1:
        return kernels.train(members.values[None], members.moments[None], pool, steps)[0]
    values, moments = (each.repeat(len(steps.firsts), 1, 1) for each in (members.values, members.moments))
    losses = kernels.train(values, moments, pool, steps)
    torch.mean(values, 0, out=members.values)
    torch.mean(moments, 0, out=members.moments)
    return losses.mean(0)
