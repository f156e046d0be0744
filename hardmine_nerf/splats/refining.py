"""The steps that fit splats to their targets, one view each, and their schedule."""

import numpy as np
import torch

from hardmine_nerf.ops.splats.adam import SplatStep
from hardmine_nerf.ops.splats.blending import TILE
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats
from hardmine_nerf.ops.splats.loss import TileLoss
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.splats.relocation import Population, relocate
from hardmine_nerf.splats.seeding import round_splats
from hardmine_nerf.splats.targets import Target, make_target

FULL_RATES = SplatStep(
    mean_rate=0.15,
    scale_rate=0.04,
    turn_rate=0.05,
    opacity_rate=0.07,
    colour_rate=0.012,
    harmonics_rate=0.003,
    harmonics_decay=0.002,
    scale_decay=0.003,
    min_pixels=0.2,
    max_pixels=24.0,
    max_stretch=8.0,
)
LOSS = TileLoss(huber_delta=0.02, ssim_weight=0.25)
EASY_SHARE = 0.0
GUIDE_EVERY, GUIDE_TRUST, GUIDE_UNTIL = 5, 0.5, 0.92
SEEDED_SHARE = 0.5
HOLD, LAST_RATE = 0.4, 0.04
HALF_SIZE_UNTIL = 0.75
RELOCATIONS, RELOCATE_FROM, RELOCATE_UNTIL = 8, 0.12, 0.75
_FEWEST_STEPS_APART = 40


class Refiner:
    def __init__(
        self, splats: Splats, targets: list[Target], max_splats: int, rasteriser: Rasteriser, generator: torch.Generator
    ) -> None:
        self.population, self.targets, self.max_splats = Population.of(splats), targets, max_splats
        self.squared_error = self._loss = 0.0
        """Running means over the latest views."""
        self._generator, self._rasteriser = generator, rasteriser
        self._queue: list[int] = []
        self._seen: list[int] = []
        """The views since the last relocation."""
        self._relocations = self._steps = 0
        self.guides: list[Target] = []

    def step(self, progress: float) -> None:
        self._relocate_if_due(progress)
        self._steps += 1
        guided = bool(self.guides) and self._steps % GUIDE_EVERY == 0 and progress < GUIDE_UNTIL
        if not guided:
            self._queue = self._queue or torch.randperm(len(self.targets), generator=self._generator).tolist()
            self._seen.append(self._queue.pop())
        target = self.guides[self._steps // GUIDE_EVERY % len(self.guides)] if guided else self.targets[self._seen[-1]]
        levels, gains, shrink = target
        level = len(levels) - 1 if progress < HALF_SIZE_UNTIL else 0
        seed = int(torch.randint(1 << 31, (), generator=self._generator))
        share = min(1 - (1 - LAST_RATE) * (progress - HOLD) / (1 - HOLD), 1.0)
        step = SplatStep(*(rate * share for rate in FULL_RATES[:8]), *FULL_RATES[8:11], shrink * 2.0**level, GUIDE_TRUST if guided else 1.0)
        loss = LOSS._replace(gains=gains, easy_loss=EASY_SHARE * self._loss, seed=seed)
        corner, (blocks, state, _) = (seed % TILE, seed // TILE % TILE), self.population
        mean_loss, squared_error = self._rasteriser.learn(blocks, state, *levels[level], corner, loss, step)
        if guided:
            return
        news = 0.05 if self._loss else 1.0
        self._loss += news * (mean_loss - self._loss)
        self.squared_error += news * (squared_error - self.squared_error)

    def _relocate_if_due(self, progress: float) -> None:
        due = int((progress - RELOCATE_FROM) / (RELOCATE_UNTIL - RELOCATE_FROM) * (RELOCATIONS - 1) + 1)
        if not self._relocations < due <= RELOCATIONS or len(self._seen) < _FEWEST_STEPS_APART:
            return
        size = self.population.size
        wanted = size + (self.max_splats - size) // (RELOCATIONS + 1 - due)
        self.population = relocate(self.population, wanted, len(set(self._seen)) == len(self.targets))
        self._relocations, self._seen = due, []


def compile_kernels(rasteriser: Rasteriser) -> None:
    """A step on one splat, so that the compiler takes none of a run's time."""
    camera, splat = (
        PinholeCamera(torch.eye(3, 4), 8, 8, 4, 4, 8, 8),
        round_splats(-torch.ones(1, 3), torch.ones(1, 1), 0.5, torch.ones(1, 3)),
    )
    target = make_target(camera, np.zeros((8, 8, 4), np.uint8), None, (1.0, 1.0, 1.0), 64)
    Refiner(splat, [target], 1, rasteriser, torch.Generator()).step(0.0)
