"""The one loop around the step, for Nerfstudio's Trainer, a federated client and the benchmarks."""

import math
from collections.abc import Callable
from functools import partial

from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.ops.queued import QueuedBackend
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner, Step
from hardmine_nerf.training.schedule import GRID_INTERVAL, YOUNG_STEPS

Observer = Callable[[Step], None]
"""Is shown every step. Reading a replayed one's tensors makes the host wait for the device."""


def train(
    learner: Learner,
    budget: Budget,
    until: float = 1.0,
    observe: Observer = lambda _: None,
    span: tuple[float, float] = (0.0, 1.0),
) -> None:
    """Spends the share `until` of the budget, the whole of which covers `span` of the run's schedule."""

    def eager_step() -> None:
        observe(learner.step(span[0] + (span[1] - span[0]) * budget.progress))

    with limited_torch_threads(learner.parts.scene.backend.name):
        while budget.progress < until:
            take_steps(learner, budget, eager_step, observe)


def take_steps(
    learner: Learner,
    budget: Budget,
    eager_step: Callable[[], None],
    observe: Observer = lambda _: None,
    most: float = math.inf,
) -> None:
    """One eager step. A queued backend then replays it, until the occupancy grid is next due."""
    with budget.clock():
        first = learner.steps
        eager_step()
        times = int(min(-learner.steps % GRID_INTERVAL, most - 1, budget.step_limit - budget.steps - 1))
        backend = learner.parts.scene.backend
        if isinstance(backend, QueuedBackend) and learner.can_replay and learner.steps > YOUNG_STEPS and times > 0:
            _replay(learner, backend, times, observe)
    budget.steps += learner.steps - first


def _replay(learner: Learner, backend: QueuedBackend, times: int, observe: Observer) -> None:
    """The schedule and the number of rays stand still meanwhile."""
    counted = learner.optimizer.param_groups[0]
    with backend.replaying(partial(learner.step, None)) as replay:
        for _ in range(times):
            steps, descents = learner.steps, counted["steps"]
            learner.keep_up()
            step = replay()
            learner.steps, counted["steps"] = steps + 1, descents + 1  # A graph doesn't run the Python that counts.
            observe(step)
    learner.fit_ray_count(1 + times)
