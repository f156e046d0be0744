"""How a run's local steps are spread over its rounds."""

_WARM_UP = 0.25
_FIRST_LENGTH = 0.1


def progress_at(round: int, rounds: int, warms_up: bool) -> float:
    """At the start of a round. A warm-up has short rounds, because young networks drift apart fastest."""
    if not warms_up:
        return min(round / rounds, 1.0)
    lengths = [_FIRST_LENGTH ** max(0.0, 1 - each / (_WARM_UP * rounds)) for each in range(rounds)]
    return sum(lengths[:round]) / sum(lengths)
