"""Chooses what of a change is worth its bytes."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.federated import messages
from hardmine_nerf.federated.messages import Shape, Values
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.ops.layout import FEATURES

_STEP = 0.6
"""A level's quantisation step over the RMS of its listed values. Rounding then loses 3% of their energy."""
_DOWNLOAD_SHARE = 3
"""Clients list different rows, so their average has more."""


def encode_upload(
    settings: CodecSettings, shape: Shape, round: int, change: Values, importance: Tensor | None
) -> bytes:
    return _encode(settings, shape, round, change, importance, settings.share_sent)


def encode_download(settings: CodecSettings, shape: Shape, round: int, change: Values, senders: Tensor) -> bytes:
    return _encode(settings, shape, round, change, senders + 0.25, _DOWNLOAD_SHARE * settings.share_sent)


def _encode(
    settings: CodecSettings,
    shape: Shape,
    round: int,
    change: Values,
    importance: Float[Tensor, " rows"] | None,
    share: float,
) -> bytes:
    """A row is worth its squared change times its importance, which estimates the loss that dropping it would cost."""
    if settings.codec == "dense":
        return messages.write_dense(change, round)
    energies = change.table.square() @ torch.ones(FEATURES)
    worth = (energies if importance is None else energies * importance).numpy()
    if not (np.isfinite(worth).all() and change.weights.isfinite().all()):
        raise FloatingPointError("its model is no longer finite")
    dropped = len(worth) - int(min(share, 1) * len(worth))
    # Zeros are left out of the search, which many equal values would slow down.
    positive = worth[worth > 0]
    dropped -= len(worth) - len(positive)
    listed = torch.from_numpy(worth > (np.partition(positive, dropped - 1)[dropped - 1] if dropped > 0 else 0))
    steps, symbols = [], []
    for level, chosen in zip(change.table.split(shape.level_rows), listed.split(shape.level_rows), strict=True):
        values = level.index_select(0, chosen.nonzero()[:, 0])
        steps.append(max(_STEP * float(values.square().mean().sqrt().nan_to_num()), 1e-20))
        symbols.append(values.div_(steps[-1]).round_().clamp_(-127, 127))
    return messages.write_sparse(shape, round, listed, torch.tensor(steps), torch.cat(symbols), change.weights)
