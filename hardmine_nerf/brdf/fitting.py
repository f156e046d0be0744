"""Trains an ensemble of neural materials down to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hardmine_nerf.brdf.directions import Parameterisation
from hardmine_nerf.brdf.samples import Material, draw_samples
from hardmine_nerf.ensemble.members import Members, Schedule
from hardmine_nerf.mining.budget import Budget
from hardmine_nerf.ops.backends import torch_beside
from hardmine_nerf.ops.interface import AdamStep
from hardmine_nerf.ops.material_layout import Activation, MaterialLayout
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.material import TorchMaterials, unpack
from hardmine_nerf.settings import InputError, require_positive, require_ranges

_POOL, _HELD_OUT, _RANKING = 1 << 20, 1 << 17, 1 << 13
_HELD_OUT_SEED = 1 << 40
"""Beyond any run's seed."""
_BETAS, _EPSILON, _LAST_RATE_SHARE = (0.9, 0.999), 1e-7, 0.01
_STEPS_A_READING, _READINGS = 16, 200


@dataclass
class FitSettings:
    members: int = 64
    """Networks at the start. Each pruning keeps a quarter. 1 trains a single network."""
    contest: float = 0.15
    """The part of the run before one member is left. The paper's is 0.75."""
    max_seconds: float | None = None
    """Train for this long. Drawing the samples, compiling and writing the results don't count."""
    steps: int | None = None
    """Train for this many steps. With neither limit, a fit takes about a minute on two cores."""
    batch: int = 8192
    """Evaluations in a step: the members times the samples that they share. The paper's is 65,536."""
    learning_rate: float = 1e-2
    """At the start of a cosine that ends at a hundredth of it. The paper's is 0.001."""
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
        require_ranges(self, "", batch=(self.members, _POOL // 2), learning_rate=(1e-8, 1), width=(1, 256))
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
    budget: Budget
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
            gradients = each.gradients(members.values, samples[:200])[1]
            each.adam(members.values, members.moments, gradients, members.rates, AdamStep(0.01, *_BETAS, _EPSILON))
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
    evaluations = 1.3e8 if layout.textured else 1.2e9
    budget = Budget(settings.steps, settings.max_seconds, default_steps=round(evaluations / settings.batch))
    history: list[Reading] = []
    with torch_beside(kernels.name):
        while (progress := budget.progress) < 1:
            with budget.clock():
                if (size := schedule.size_at(progress)) < len(members):
                    members.losses = kernels.losses(members.values, pool[-_RANKING * 8 // min(len(members), 8) :])
                    members.prune(size)
                members.losses = _take_steps(settings, kernels, members, pool, budget)
                members.prune(len(members))  # Drops any that is no longer finite.
            if not members.losses.isfinite().any():
                raise InputError(f"The fit diverged. Lower --learning-rate from {settings.learning_rate:g}")
            if not history or budget.progress >= min(history[-1].progress + 1 / _READINGS, 1):
                history.append(Reading(budget.progress, members.numbers.tolist(), members.losses.tolist()))
                if watch(history[-1]):
                    break
        leader = members.values[members.leader][None]
        return Fit(members, float(kernels.losses(leader, data.held_out.to(device))), budget, history)


def _take_steps(settings: FitSettings, kernels: Any, members: Members, pool: Tensor, budget: Budget) -> Tensor:
    """A few, at one learning rate. Returns each member's mean loss."""
    size, (beta1, beta2), losses = min(settings.batch // len(members), len(pool)), _BETAS, []
    rate = settings.learning_rate * (
        _LAST_RATE_SHARE + (1 - _LAST_RATE_SHARE) * math.cos(budget.progress * math.pi / 2) ** 2
    )
    values, moments, rates = members.values, members.moments, members.rates
    for _ in range(math.ceil(min(_STEPS_A_READING, budget.step_limit - budget.steps, budget.step_limit / 100))):
        budget.steps += 1
        first = random_bits(budget.steps, settings.seed) % (len(pool) - size + 1)
        loss, gradients = kernels.gradients(values, pool[first : first + size])
        corrected = rate * math.sqrt(1 - beta2**budget.steps) / (1 - beta1**budget.steps)
        kernels.adam(values, moments, gradients, rates, AdamStep(corrected, beta1, beta2, _EPSILON))
        losses.append(loss)
    return torch.stack(losses).mean(0)
