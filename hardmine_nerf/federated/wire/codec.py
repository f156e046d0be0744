"""Compresses an update: top-k sparsification of the table's rows, then uniform quantisation."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import entropy, messages
from hardmine_nerf.federated.wire.messages import Shape, Values
from hardmine_nerf.ops.layout import FEATURES

_ROW_STEP, _WEIGHT_STEP = 0.6, 0.4
"""Quantisation steps, over the RMS of a level's kept rows or a matrix. Rows lose step^2 / 12 = 3% of their energy."""
_FINE_STEPS, _UNTOUCHED = (0.5, 0.15), 1e-3
_DOWNLOAD_SHARE = 3
"""Clients send different rows, so their aggregate has more."""
_UNSENT_IMPORTANCE = 0.25
"""Of a row that only the downloads' residual holds, where one that the largest client sent has 1 more."""
_FEWEST_ROW_BYTES = 1.5


def least_bytes(shape: Shape) -> int:
    """A message without rows never takes more: at their step, the weights have under 3.5 bits of entropy."""
    return 64 + 40 * (len(shape.level_rows) + len(shape.matrices)) + sum(shape.matrix_sizes) // 2


def encode_upload(
    settings: CodecSettings,
    shape: Shape,
    round: int,
    change: Values,
    importance: Tensor | None,
    most_bytes: float = math.inf,
) -> bytes:
    if settings.codec == "dense":
        return messages.write_dense(change, round)
    return _top_k(shape, round, change, importance, settings.share_sent, most_bytes)


def encode_download(
    settings: CodecSettings, shape: Shape, round: int, change: Values, senders: Tensor, most_bytes: float = math.inf
) -> bytes:
    """`senders` counts the clients that sent each row in this round, with the largest as 1."""
    if settings.codec == "dense":
        return messages.write_dense(change, round)
    share = _DOWNLOAD_SHARE * settings.share_sent
    return _top_k(shape, round, change, senders + _UNSENT_IMPORTANCE, share, most_bytes)


def encode_finely(shape: Shape, values: Values) -> bytes:
    """For values that no later message corrects."""
    return _quantised(shape, 0, values, values.table.abs().amax(1) > _UNTOUCHED, *_FINE_STEPS)


def _top_k(
    shape: Shape, round: int, change: Values, importance: Float[Tensor, " rows"] | None, share: float, most_bytes: float
) -> bytes:
    """A row's saliency, importance * |change|^2, estimates the loss that dropping it would cost.

    It is that of LeCun et al. 1989, "Optimal Brain Damage", with the importance for the Hessian's diagonal.
    """
    energies = change.table.square() @ torch.ones(FEATURES)
    saliency = (energies if importance is None else energies * importance).numpy()
    if not (np.isfinite(saliency).all() and change.weights.isfinite().all()):
        raise FloatingPointError("its model is no longer finite")
    # Zeros are left out of the search, which many equal values would slow down.
    positive, least = saliency[saliency > 0], least_bytes(shape)
    count = min(share * len(saliency), len(positive), max(most_bytes - least, 0) / _FEWEST_ROW_BYTES)
    while True:
        dropped = len(positive) - int(count)
        threshold = np.partition(positive, dropped - 1)[dropped - 1] if dropped > 0 else 0
        message = _quantised(shape, round, change, torch.from_numpy(saliency > threshold), _ROW_STEP, _WEIGHT_STEP)
        if len(message) <= most_bytes or count < 1:
            return message
        count *= 0.98 * ((most_bytes - least) / (len(message) - least)) ** 1.15  # Fewer rows cost more each.


def _quantised(shape: Shape, round: int, change: Values, kept: Tensor, row_step: float, weight_step: float) -> bytes:
    levels = zip(change.table.split(shape.level_rows), kept.split(shape.level_rows), strict=True)
    groups = [(level.index_select(0, chosen.nonzero()[:, 0]).flatten(), row_step) for level, chosen in levels]
    groups += [(matrix, weight_step) for matrix in change.weights.split(shape.matrix_sizes)]
    steps, multiples = [], []
    for values, share in groups:
        steps.append(max(share * float(values.square().mean().sqrt().nan_to_num()), 1e-20))
        multiples.append((values / steps[-1]).round_().clamp_(-entropy.LARGEST, entropy.LARGEST))
    return messages.write_coded(shape, round, kept, torch.tensor(steps), multiples)
