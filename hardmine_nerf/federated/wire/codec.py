"""Compresses an update: top-k sparsification of the table's rows, then uniform quantisation."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import entropy, messages
from hardmine_nerf.federated.wire.messages import Shape, Values
from hardmine_nerf.ops.layout import FEATURES

_ROW_STEP, _WEIGHT_STEP = 0.9, 0.4
"""Quantisation steps, over the RMS of a level's kept rows or a matrix. Rows lose step^2 / 12 = 7% of their energy."""
_FINE_STEPS, _UNTOUCHED = (0.5, 0.15), 1e-3
_DOWNLOAD_SHARE = 3
"""Clients send different rows, so their aggregate has more."""
_FEWEST_ROW_BYTES = 1.5
_ROWS_IN_CACHE, _SAMPLED_RANK = 1 << 14, 2000


def least_bytes(shape: Shape) -> int:
    """A message without rows never takes more: at their step, the weights have under 3.5 bits of entropy."""
    return 64 + 40 * (len(shape.level_rows) + len(shape.matrices)) + sum(shape.matrix_sizes) // 2


def encode_upload(
    settings: CodecSettings,
    shape: Shape,
    exchange: int,
    values: Values,
    base: Values,
    importance: Float[Tensor, " rows"] | None,
    most_bytes: float = math.inf,
) -> bytes:
    """The change from `base` to `values`. Each row that it keeps has its importance with it, as a grade."""
    if settings.codec == "dense":
        return messages.write_dense(values.minus(base), exchange)
    share = settings.share_sent or 1
    return _top_k(shape, exchange, values, base, importance, share, most_bytes, graded=importance is not None)


def encode_download(
    settings: CodecSettings,
    shape: Shape,
    exchange: int,
    values: Values,
    base: Values,
    importance: Float[Tensor, " rows"],
    most_bytes: float = math.inf,
) -> bytes:
    if settings.codec == "dense":
        return messages.write_dense(values.minus(base), exchange)
    share = _DOWNLOAD_SHARE * (settings.share_sent or 1)
    return _top_k(shape, exchange, values, base, importance, share, most_bytes, graded=False)


def encode_finely(shape: Shape, values: Values) -> bytes:
    """For values that no later message corrects."""
    rows = (values.table.abs().amax(1) > _UNTOUCHED).nonzero()[:, 0]
    return _quantised(shape, 0, rows, Values(values.table[rows], values.weights), None, *_FINE_STEPS)


def _top_k(
    shape: Shape,
    exchange: int,
    values: Values,
    base: Values,
    importance: Tensor | None,
    share: float,
    most_bytes: float,
    graded: bool,
) -> bytes:
    """A row's saliency, importance * |change|^2, estimates the loss that dropping it would cost.

    It is that of LeCun et al. 1989, "Optimal Brain Damage", with the importance for the Hessian's diagonal.
    """
    saliency, weights = _squared_distances(values.table, base.table), values.weights - base.weights
    if importance is not None:
        saliency *= importance
    if not (saliency.sum().isfinite() and weights.isfinite().all()):
        raise FloatingPointError("its model is no longer finite")
    least = least_bytes(shape)
    count = min(share * len(saliency), max(most_bytes - least, 0) / _FEWEST_ROW_BYTES)
    rows = _candidates(saliency.numpy(), int(count))
    change = values.table.index_select(0, rows) - base.table.index_select(0, rows)
    grades = messages.grades_of(importance[rows] / importance.mean()) if graded and importance is not None else None
    saliency, count = saliency[rows], min(count, len(rows))
    while True:
        dropped = len(rows) - int(count)
        threshold = float(np.partition(saliency.numpy(), dropped - 1)[dropped - 1]) if dropped > 0 else 0
        kept = (saliency > threshold).nonzero()[:, 0]
        own = Values(change.index_select(0, kept), weights), None if grades is None else grades[kept]
        message = _quantised(shape, exchange, rows[kept], *own, _ROW_STEP, _WEIGHT_STEP)
        if len(message) <= most_bytes or count < 1:
            return message
        count *= 0.98 * ((most_bytes - least) / (len(message) - least)) ** 1.15  # Fewer rows cost more each.


def _squared_distances(table: Tensor, base: Tensor) -> Float[Tensor, " rows"]:
    """In pieces that stay in the cache, as every exchange does this for every client's whole table."""
    distances, ones = torch.empty(len(table)), torch.ones(FEATURES)
    for own, other, out in zip(*(each.split(_ROWS_IN_CACHE) for each in (table, base, distances)), strict=True):
        torch.mv((own - other).square_(), ones, out=out)
    return distances


def _candidates(saliency: np.ndarray, count: int) -> Int[Tensor, " rows"]:
    """The most salient rows, some more than `count`, by a threshold from a sample. None has no saliency."""
    stride = count // _SAMPLED_RANK | 1
    sample = saliency[::stride]
    sample = sample[sample > 0]  # Many equal values would slow the search down.
    dropped = len(sample) - int(1.2 * count / stride) - 1
    return torch.from_numpy(np.flatnonzero(saliency > (np.partition(sample, dropped)[dropped] if dropped >= 0 else 0)))


def _quantised(
    shape: Shape, exchange: int, rows: Tensor, kept: Values, grades: Tensor | None, row_step: float, weight_step: float
) -> bytes:
    groups = [(level.flatten(), row_step) for level in kept.table.split(shape.rows_by_level(rows))]
    groups += [(matrix, weight_step) for matrix in kept.weights.split(shape.matrix_sizes)]
    steps, multiples = [], []
    for values, share in groups:
        steps.append(max(share * float(values.square().mean().sqrt().nan_to_num()), 1e-20))
        multiples.append((values / steps[-1]).round_().clamp_(-entropy.LARGEST, entropy.LARGEST))
    return messages.write_coded(shape, exchange, rows, grades, torch.tensor(steps), multiples)
