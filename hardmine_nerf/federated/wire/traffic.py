"""Counts each client's bytes, and shares them out among the exchanges."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire.codec import least_bytes
from hardmine_nerf.federated.wire.messages import Shape

USUAL_BYTES = 25e6
"""What a client's exchanges take in a run, unless a flag says how large they are."""
_UPLOAD_SHARE = 0.45
"""Of an exchange's bytes. Its download has the rows of all clients."""
_LAST_UPLOAD_SHARE = 0.08
"""Of the run's bytes. That upload has the clients' residuals, and needs no download."""
_LATENESS = 1.7
"""Bytes are spent as this power of the progress, as most early changes are undone again."""
_USUAL_EXCHANGE_BYTES, _LEAST_EXCHANGE_MESSAGES = 100_000, 3
_OPENING_BYTES, _LEAST_MESSAGES = 100_000, 2
"""Agreeing on the scene's outline takes at most this. A message of use is this many times the least one."""


@dataclass
class Traffic:
    """One client's, in bytes."""

    up: int = 0
    down: int = 0
    dense: int = 0
    """Up and down together, had each round been one exchange of dense messages."""


class Allowance(NamedTuple):
    """The most bytes of an upload, and of the download that follows it."""

    up: float = math.inf
    down: float = math.inf


def least_traffic(shape: Shape, exchanges: int) -> int:
    return _OPENING_BYTES + (2 * exchanges - 1) * _LEAST_MESSAGES * least_bytes(shape)


def bytes_to_spend(settings: CodecSettings, left: float, progress: float) -> float:
    """In the rest of the run. `left` is what the traffic limit leaves, if there is one."""
    usual = settings.codec == "sparse" and settings.traffic_mb is None and settings.share_sent is None
    return USUAL_BYTES * (1 - _spent_by(progress)) if usual else left


def affordable_exchanges(left: float, shape: Shape, start: float, end: float) -> int:
    """In a round from progress `start` to `end`. Messages of a fixed size get one."""
    if left == math.inf:
        return 1
    whole_run = left / (1 - _spent_by(start))
    usual = whole_run * (end - start) / _USUAL_EXCHANGE_BYTES
    most = left * _share(start, end) / (_LEAST_EXCHANGE_MESSAGES * least_bytes(shape))
    return max(round(min(usual, most)), 1)


def allowance(left: float, shape: Shape, start: float, end: float, exchanges_left: int) -> Allowance:
    """What an exchange doesn't use goes to later ones. The last download is only sent if the run is extended."""
    if left == math.inf:
        return Allowance()
    least = least_bytes(shape)
    spare = max(left - (2 * exchanges_left - 1) * least, 0)
    if exchanges_left <= 1:
        return Allowance(least + spare, least + spare)
    spare *= _share(start, end)
    return Allowance(least + _UPLOAD_SHARE * spare, least + (1 - _UPLOAD_SHARE) * spare)


def _spent_by(progress: float) -> float:
    return (1 - _LAST_UPLOAD_SHARE) * progress**_LATENESS


def _share(start: float, end: float) -> float:
    return (_spent_by(end) - _spent_by(start)) / (1 - _spent_by(start))
