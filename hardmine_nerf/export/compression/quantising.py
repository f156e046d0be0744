"""Rounds the table for the least error in the pictures at a given size.

Each row has a grade. Grade 0 leaves it out, and each further one rounds it to a finer step, of its level's own.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int8, UInt8
from torch import Tensor

from hardmine_nerf.ops.layout import FEATURES, FieldLayout

GRADES, MOST_MULTIPLE = 4, 127
_REFINEMENT = 2.2
"""From one grade's step to the next."""
_COARSEST_STEPS = tuple(2.4 * 0.6**power for power in range(8))
"""The ones tried for each level, over the RMS of its values."""
_DEAD_ZONE = 0.42
"""Values round up from 1 minus this, as smaller multiples cost fewer bits."""
_TRIAL_ROWS, _ROWS_PER_CHUNK, _HALVINGS = 6000, 1 << 15, 9
_PRICES = (1e-7, 1e2)
"""The range of a bit's price in error, over the mean error of leaving out a row."""


class QuantisedTable(NamedTuple):
    grades: UInt8[Tensor, " rows"]
    steps: Float[Tensor, "levels 3"]
    multiples: Int8[Tensor, "kept 4"]
    """Level after level, and within a level grade after grade, so that neighbours have alike statistics."""

    def values(self, layout: FieldLayout, table: Tensor) -> Tensor:
        """Fills a table of zeros."""
        taken = 0
        for level, steps in zip(layout.levels, self.steps, strict=True):
            grades = self.grades[level.first_row : level.first_row + level.rows]
            for grade, step in enumerate(steps, 1):
                rows = (grades == grade).nonzero()[:, 0] + level.first_row
                table.index_copy_(0, rows, self.multiples[taken : taken + len(rows)] * step)
                taken += len(rows)
        return table


class Grading(NamedTuple):
    grades: UInt8[Tensor, " rows"]
    steps: Float[Tensor, "levels 3"]

    def of_rows(self, layout: FieldLayout) -> Float[Tensor, "rows 1"]:
        """Each one's step, which is 0 if it is left out."""
        return torch.nn.functional.pad(self.steps, (1, 0)).flatten()[self._kinds(layout), None]

    def applied_to(self, layout: FieldLayout, table: Tensor) -> QuantisedTable:
        """For a table that was trained at these steps."""
        kept = self.grades.nonzero()[:, 0]
        kept = kept[self._kinds(layout)[kept].argsort(stable=True)]
        multiples = (table[kept] / self.of_rows(layout)[kept]).round().to(torch.int8)
        return QuantisedTable(self.grades.cpu(), self.steps.cpu(), multiples.cpu())

    def _kinds(self, layout: FieldLayout) -> Tensor:
        levels = self.grades.split([level.rows for level in layout.levels])
        return torch.cat([grades.long() + GRADES * level for level, grades in enumerate(levels)])


class _Code(NamedTuple):
    """A level's steps, and the bits that it expects a grade and a multiple of each size to take."""

    steps: Float[Tensor, "3"]
    grade_bits: Float[Tensor, "4"]
    size_bits: Float[Tensor, "3 128"]


def quantise(layout: FieldLayout, table: Tensor, importance: Tensor, most_bytes: float) -> QuantisedTable:
    """Every level pays the same price in error for a bit. The price is found on a sample of the rows."""
    sizes = [level.rows for level in layout.levels]
    importance = importance / (importance * table.square().sum(1)).mean().clamp(min=1e-30)
    levels = list(zip(table.split(sizes), importance.split(sizes), strict=True))
    trials = [(_some(values), _some(weights)) for values, weights in levels]
    low, high = _PRICES
    for _ in range(_HALVINGS):
        price = math.sqrt(low * high)
        bits = sum(size * _best_code(*trial, price)[2] for size, trial in zip(sizes, trials, strict=True))
        low, high = (price, high) if bits > 8 * most_bytes else (low, price)
    all_grades, steps, multiples = [], [], []
    for (values, weights), trial in zip(levels, trials, strict=True):
        code = _best_code(*trial, high)[1]
        chunks = zip(values.split(_ROWS_PER_CHUNK), weights.split(_ROWS_PER_CHUNK), strict=True)
        grades = torch.cat([_grade(*_rounded(*chunk, code.steps), code, high)[1] for chunk in chunks])
        for grade, step in enumerate(code.steps, 1):
            own = values[grades == grade]
            multiples.append((own.sign() * _sizes(own, step)).to(torch.int8))
        all_grades.append(grades.byte())
        steps.append(code.steps)
    return QuantisedTable(torch.cat(all_grades), torch.stack(steps), torch.cat(multiples))


def _some(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // _TRIAL_ROWS | 1].contiguous()


def _sizes(values: Tensor, steps: Tensor) -> Tensor:
    return (values.abs() / steps + _DEAD_ZONE).floor_().clamp_(max=MOST_MULTIPLE)


def _rounded(values: Tensor, weights: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """For each grade but 0 the multiples' sizes [3, rows, 4], and for each grade the error [4, rows]."""
    sizes = _sizes(values, steps[:, None, None])
    misses = torch.cat([values[None], values.abs() - sizes * steps[:, None, None]])
    return sizes.long(), misses.square_() @ torch.ones(FEATURES) * weights


def _grade(sizes: Tensor, errors: Tensor, code: _Code, price: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's cost, grade and bits."""
    value_bits = code.size_bits.gather(1, sizes.flatten(1)).view(sizes.shape) @ torch.ones(FEATURES)
    bits = torch.cat([torch.zeros_like(value_bits[:1]), value_bits]) + code.grade_bits[:, None]
    costs, grades = (errors + price * bits).T.contiguous().min(1)
    return costs, grades, bits.gather(0, grades[None])[0]


def _best_code(values: Tensor, weights: Tensor, price: float) -> tuple[float, _Code, float]:
    """With its mean cost and mean bits a row."""
    spread = max(float((values.square().mean(1) @ weights / weights.sum().clamp(min=1e-30)).sqrt()), 1e-6)
    best: tuple[float, _Code, float] | None = None
    for share in _COARSEST_STEPS:
        steps = spread * share / _REFINEMENT ** torch.arange(GRADES - 1)
        sizes, errors = _rounded(values, weights, steps)
        code = _fitted_code(steps, sizes, None)
        for _ in range(2):
            code = _fitted_code(steps, sizes, _grade(sizes, errors, code, price)[1])
        costs, _, bits = _grade(sizes, errors, code, price)
        if best is not None and costs.mean() >= best[0]:
            break
        best = float(costs.mean()), code, float(bits.mean())
    assert best is not None
    return best


def _fitted_code(steps: Tensor, sizes: Tensor, grades: Tensor | None) -> _Code:
    """Without grades, each is as likely, and is fitted to all rows."""
    used = torch.ones(GRADES) if grades is None else grades.bincount(minlength=GRADES) + 0.5
    own = (each if grades is None else each[grades == grade] for grade, each in enumerate(sizes, 1))
    counts = torch.stack([each.flatten().bincount(minlength=128) for each in own]) + 0.05
    signs = (torch.arange(128) > 0).float()
    return _Code(steps, -(used / used.sum()).log2(), signs - (counts / counts.sum(1, keepdim=True)).log2())
