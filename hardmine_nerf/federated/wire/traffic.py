"""Counts each client's bytes, and shares out a limit on them among the rounds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hardmine_nerf.federated.wire.codec import least_bytes
from hardmine_nerf.federated.wire.messages import Shape

_UPLOAD_SHARE = 0.45
"""Of a round's bytes. Its download has the rows of all clients."""
_OPENING_BYTES, _LEAST_MESSAGES = 100_000, 2
"""Agreeing on the scene's outline takes at most this. A message of use is this many times the least one."""


@dataclass
class Traffic:
    """One client's, in bytes."""

    up: int = 0
    down: int = 0
    dense: int = 0
    """Up and down together, had the same rounds used dense averaging."""


class Allowance(NamedTuple):
    """The most bytes of a round's upload, and of the download that follows it."""

    up: float = math.inf
    down: float = math.inf


def least_traffic(shape: Shape, rounds: int) -> int:
    return _OPENING_BYTES + (2 * rounds - 1) * _LEAST_MESSAGES * least_bytes(shape)


def allowance(left: float, shape: Shape, start: float, end: float, rounds_left: int) -> Allowance:
    """A round's share follows its steps. What it doesn't use goes to later ones, and the last needs no download."""
    if left == math.inf:
        return Allowance()
    least = least_bytes(shape)
    spare = max(left - (2 * rounds_left - 1) * least, 0)
    if rounds_left <= 1:
        return Allowance(least + spare, least)
    spare *= (end - start) / (1 - start)
    return Allowance(least + _UPLOAD_SHARE * spare, least + (1 - _UPLOAD_SHARE) * spare)
