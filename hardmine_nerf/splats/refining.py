"""The steps that fit splats to their targets, one view each, and their schedule.

The loss is Huber's plus SSIM on tiles of 4 x 4 pixels, whose grid shifts with each step. Each tile has a random
background, so the splats become opaque wherever the photo is. A tile with a low loss is backpropagated only by chance,
and weighs more when it is, so the gradient stays unbiased.
"""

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
    mean_rate=0.2,
    scale_rate=0.04,
    turn_rate=0.05,
    opacity_rate=0.07,
    colour_rate=0.014,
    harmonics_rate=0.004,
    harmonics_decay=0.0015,
    scale_decay=0.002,
    min_pixels=0.2,
    max_pixels=32.0,
    max_stretch=8.0,
)
_LOSS = TileLoss(huber_delta=0.02, ssim_weight=0.4)
_EASY_SHARE = 0.7
"""Tiles whose loss is below this share of the mean are mined."""
_GUIDE_EVERY, _GUIDE_TRUST = 8, 0.3

# The schedule, in shares of the run.
_RATES_HOLD, _LAST_RATE = 0.3, 0.04
_HALF_SIZE_UNTIL, _GUIDE_UNTIL = 0.75, 0.6
_RELOCATIONS, _RELOCATE_FROM, _RELOCATE_UNTIL = 8, 0.12, 0.75
_FEWEST_STEPS_APART = 40


class Refiner:
    """`guides` are views that the field rendered, which take a few of the steps and count for less."""

    def __init__(
        self,
        splats: Splats,
        targets: list[Target],
        guides: list[Target],
        max_splats: int,
        rasteriser: Rasteriser,
        generator: torch.Generator,
    ) -> None:
        self.population = Population.of(splats)
        self.squared_error = self._loss = 0.0
        """Running means over the latest targets."""
        self._targets, self._guides, self._max_splats = targets, guides, max_splats
        self._rasteriser, self._generator = rasteriser, generator
        self._queue: list[int] = []
        self._seen: list[int] = []
        """The targets since the last relocation."""
        self._relocations = self._steps = 0

    def step(self, progress: float) -> None:
        self._relocate_if_due(progress)
        self._steps += 1
        if self._guides and self._steps % _GUIDE_EVERY == 0 and progress < _GUIDE_UNTIL:
            self._learn(self._guides[self._steps // _GUIDE_EVERY % len(self._guides)], progress, _GUIDE_TRUST)
            return
        self._queue = self._queue or torch.randperm(len(self._targets), generator=self._generator).tolist()
        self._seen.append(self._queue.pop())
        loss, squared_error = self._learn(self._targets[self._seen[-1]], progress, 1.0)
        news = 0.03 if self._loss else 1.0
        self._loss += news * (loss - self._loss)
        self.squared_error += news * (squared_error - self.squared_error)

    def _learn(self, target: Target, progress: float, trust: float) -> tuple[float, float]:
        level = len(target.levels) - 1 if progress < _HALF_SIZE_UNTIL else 0
        seed = int(torch.randint(1 << 31, (), generator=self._generator))
        share = float(np.interp(progress, (_RATES_HOLD, 1), (1, _LAST_RATE)))
        step = FULL_RATES.slowed(share)._replace(shrink=target.shrink * 2**level, trust=trust)
        loss = _LOSS._replace(gains=target.gains, easy_loss=_EASY_SHARE * self._loss, seed=seed)
        corner, (blocks, state, _) = (seed % TILE, seed // TILE % TILE), self.population
        return self._rasteriser.learn(blocks, state, *target.levels[level], corner, loss, step)

    def _relocate_if_due(self, progress: float) -> None:
        """The splats grow in number with each, to their limit at the last."""
        due = int((progress - _RELOCATE_FROM) / (_RELOCATE_UNTIL - _RELOCATE_FROM) * (_RELOCATIONS - 1) + 1)
        if not self._relocations < due <= _RELOCATIONS or len(self._seen) < _FEWEST_STEPS_APART:
            return
        size = self.population.size
        wanted = size + (self._max_splats - size) // (_RELOCATIONS + 1 - due)
        self.population = relocate(self.population, wanted, len(set(self._seen)) == len(self._targets))
        self._relocations, self._seen = due, []


def compile_kernels(rasteriser: Rasteriser) -> None:
    """A step on one splat, and a picture of it, so that the compiler takes none of a run's time."""
    camera = PinholeCamera(torch.eye(3, 4), 8, 8, 4, 4, 8, 8)
    splat = round_splats(-torch.ones(1, 3), torch.ones(1, 1), 0.5, torch.ones(1, 3))
    target = make_target(camera, np.zeros((8, 8, 4), np.uint8), None, (1.0, 1.0, 1.0), 64)
    Refiner(splat, [target], [], 1, rasteriser, torch.Generator()).step(0.0)
    rasteriser.draw(Population.of(splat).blocks, camera)
