"""How a run's local steps are spread over its rounds."""

from bisect import bisect_left

_WARM_UP = 0.25
_FIRST_LENGTH = 0.1
_MOST_GROWTH = 10


def progress_at(round: int, rounds: int, warms_up: bool) -> float:
    """At the start of a round. A warm-up has short rounds, because client drift is fastest early in training."""
    if not warms_up:
        return min(round / rounds, 1.0)
    lengths = [_FIRST_LENGTH ** max(0.0, 1 - each / (_WARM_UP * rounds)) for each in range(rounds)]
    return sum(lengths[:round]) / sum(lengths)


def rounds_to_extend(played: int, rounds: int, progress: float, warms_up: bool) -> int:
    """The fewest rounds, from `rounds` on, of which the `played` ones make up no more than `progress`."""
    choices = range(rounds, _MOST_GROWTH * max(rounds, played))
    return rounds + bisect_left(choices, True, key=lambda each: progress_at(played, each, warms_up) <= progress)
