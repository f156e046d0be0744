"""The metrics of a running training, and their display in the terminal and the viewer."""

import math
import sys
import time
from collections import defaultdict
from typing import Any

import psutil
from nerfstudio.utils import writer

from hardmine_nerf.progress import Estimate, duration, is_verbose
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Step
from hardmine_nerf.training.schedule import YOUNG_STEPS, work_share

_STEPS_PER_READING = 50
_SECONDS_PER_LINE, _SECONDS_PER_LOGGED_LINE = 0.5, 10
CAPTIONS = {
    "psnr": ("Batch PSNR", "{:.1f} dB"),
    "share_kept": ("Share kept", "kept {:.0%}"),
    "tau": ("Tau", "tau {:.2f}"),
    "samples_per_second": ("Samples", "{:,.0f} samples/s"),
    "peak_memory_mb": ("Peak memory", "peak {:,.0f} MB"),
}


def peak_memory_mb() -> float:
    """Resident, of the whole process."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


class TrainMetrics:
    """Means over the last few dozen steps."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self.total_samples = self._latest_step = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._start, self._estimate = Budget(), Estimate()

    def _time_left(self, budget: Budget) -> dict[str, float]:
        """To the nearer limit. The first steps say nothing of the pace."""
        lefts = [budget.max_seconds - budget.seconds] if budget.max_seconds else []
        if budget.step_limit < math.inf and budget.steps > YOUNG_STEPS:
            self._estimate.add(work_share(budget.steps, int(budget.step_limit)), budget.seconds)
            lefts += filter(None, [self._estimate.seconds_left(budget.seconds)])
        return {"seconds_left": min(lefts)} if lefts else {}

    def add(self, step: Step, tau: float, budget: Budget) -> None:
        """`budget` does not yet count this step."""
        sums, start = self._sums, self._start
        if sums and (budget.steps - start.steps >= _STEPS_PER_READING or not self.latest):
            seconds = budget.seconds - start.seconds
            self.latest = {
                "psnr": mse_to_psnr(sums["error"] / max(sums["rays"], 1)),
                "share_kept": sums["kept"] / max(sums["samples"], 1),
                "tau": tau,
                "samples_per_second": sums["samples"] / sums["steps"] * (budget.steps - start.steps) / seconds,
                "samples_per_ray": sums["samples"] / max(sums["rays"], 1),
                "peak_memory_mb": peak_memory_mb(),
                "progress": budget.progress,
                **self._time_left(budget),
            }
            sums.clear()
        if not sums:
            self._start = Budget(**vars(budget))
        scored, selection, _ = step
        scores, samples = scored.scores, scored.samples.total()
        # On a GPU, a step stands for the replays since the last.
        self.total_samples += samples * (budget.steps - self._latest_step if self._latest_step else 1)
        self._latest_step = budget.steps
        sums["steps"] += 1
        sums["samples"] += samples
        sums["rays"] += len(scores.losses)
        if selection is not None:
            sums["kept"] += min(int(selection.factors.count_nonzero()), samples)
            sums["error"] += float(scores.squared_errors.sum())


class ProgressLine(writer.LocalWriter):
    """One line, rewritten in a terminal and repeated now and then in a log. The stock table counts only steps."""

    def __init__(self, config: Any, banner_messages: list[str] | None = None) -> None:
        super().__init__(config, banner_messages)
        self._printed_at = 0.0
        for message in banner_messages or ():
            print(message, flush=True)

    def write_stats_log(self, step: int) -> None:
        metrics = next(
            (event["event"] for event in writer.EVENT_STORAGE if event["name"] == "Train Metrics Dict"), None
        )
        in_terminal = sys.stdout.isatty()
        if (
            not metrics
            or "progress" not in metrics
            or time.monotonic() - self._printed_at < (_SECONDS_PER_LINE if in_terminal else _SECONDS_PER_LOGGED_LINE)
        ):
            return
        self._printed_at = time.monotonic()
        parts = [f"{metrics['progress']:.0%}"]
        parts += [f"{duration(metrics['seconds_left'])} left"] if metrics.get("seconds_left") else []
        shown = CAPTIONS if is_verbose() else ["psnr"]
        parts += [CAPTIONS[name][1].format(metrics[name]) for name in shown if name in metrics]
        line = " | ".join(parts)
        # Without wrapping, so that a narrow terminal still holds it on one row.
        print(f"\x1b[?7l{line}\x1b[K\x1b[?7h\r" if in_terminal else f"step {step} | {line}\n", end="", flush=True)
