"""How training changes from its start (progress 0) to its end (progress 1)."""

from typing import NamedTuple

from hardmine_nerf.radiance.settings import Preset

DECAY = 0.3
"""The last part of a run, in which the learning rate falls."""
_SHORT_RUN = 3000
"""Beyond this many steps, noise and the marching step limit the quality, so batches and samples a ray grow twofold."""
_STEPS_PER_LATE_LEVEL = 4000
"""Before that, so fine a level has more rows than rays to teach them, and only adds an eighth to the step."""
_REHEATED_RATE_SHARE = 0.3
"""The full rate would shake a finished field by several dB."""
_STEP_OVERHEAD = 0.3
"""The time of a step that doesn't grow with its batch, in that of a full batch."""
_MIDPOINTS = [(index + 0.5) / 16 for index in range(16)]


class Phase(NamedTuple):
    rate_share: float
    pose_rate_share: float
    batch_share: float
    step_size: float
    active_levels: int
    distortion: float
    empty_density: float


def phase_at(progress: float, preset: Preset, steps: int = 0, reached: float = 0.0, decay: float = DECAY) -> Phase:
    """Coarse and cheap first. Pruning and distortion come late, as they would fix a young field's mistakes for good.

    An extended run has `reached` more than its progress. Only its learning rate goes back, and not all the way.
    """
    reached = max(reached, progress)

    def ramp(end: float) -> float:
        return min(reached / end, 1.0)

    maturity = _maturity(steps)
    first_levels = preset.num_levels // 3 + 1
    ramped_levels = first_levels + int((preset.num_levels - first_levels) * ramp(0.2))
    return Phase(
        rate_share=min(_rate_share(progress, decay), max(_rate_share(reached, decay), _REHEATED_RATE_SHARE)),
        pose_rate_share=ramp(0.1) ** 2 * 0.05 ** max(0.0, (reached - 0.2) / 0.8),
        batch_share=_batch_share(steps, ramp(1.0)),
        step_size=2 / (maturity * preset.march_steps) * 3 ** (1 - ramp(0.6)),
        active_levels=min(ramped_levels, preset.num_levels - preset.late_levels + steps // _STEPS_PER_LATE_LEVEL),
        distortion=preset.distortion * ramp(0.5),
        empty_density=preset.empty_density * 0.05 ** (1 - ramp(0.5)),
    )


def work_share(steps: int, limit: int) -> float:
    """The share of a run's time that its first steps take. Later ones take longer, as the batch grows."""

    def work(end: int) -> float:
        return end * sum(_STEP_OVERHEAD + _batch_share(end * share, end * share / limit) for share in _MIDPOINTS)

    return work(steps) / work(limit)


def _maturity(steps: float) -> float:
    return min(max(steps / _SHORT_RUN, 1) ** 0.3, 2)


def _batch_share(steps: float, reached: float) -> float:
    return _maturity(steps) * 0.5 ** (1 - reached)


def _rate_share(progress: float, decay: float) -> float:
    return 0.02 + 0.98 * min(1.0, max(0.0, (1 - progress) / decay))


class GridUpdate(NamedTuple):
    resolution: int
    periods: tuple[int, int]
    """One in this many of the occupied cells and their neighbours is probed, and one in this many of the rest."""
    turn: int
    decay: float


YOUNG_STEPS, _YOUNG_INTERVAL, GRID_INTERVAL = 192, 16, 64
_GROWING_STEPS = 2048
"""Until then, surfaces often move into cells that were pruned."""


def grid_update_at(step: int) -> GridUpdate | None:
    """Counted in steps, because it is steps that change the field. A young field changes fast, and has no detail."""
    if step < YOUNG_STEPS:
        turn, rest = divmod(step, _YOUNG_INTERVAL)
        return None if rest or turn < 2 else GridUpdate(64, (1, 1 if turn == 2 else 4), turn, 0.5)
    turn, rest = divmod(step, GRID_INTERVAL)
    return None if rest else GridUpdate(128, (2, 8) if step < _GROWING_STEPS else (4, 32), turn, 0.3)
