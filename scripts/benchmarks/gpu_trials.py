"""The checks, races and tuning runs that gpu_check.py is made of."""

import time
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from unittest import mock

import torch
from bare_runs import Scorer, new_learner

from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops import parity
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.ops.queued import QueuedBackend
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner, Step
from hardmine_nerf.training.loop import train

SETTINGS: dict[str, tuple[Any, ...]] = {
    "samples_per_step": (1 << 16, 1 << 17, 1 << 19),
    "share": (0.25, 0.6),
    "learning_rate": (0.015, 0.04),
    "march_steps": (128, 256, 512),
    "log2_hashmap_size": (17, 18, 21),
}
LAUNCH_SIZES: dict[str, tuple[Any, ...]] = {
    "field._NETWORK_BLOCK": (32, 128),
    "field._ENCODING_BLOCK": (64, 256),
    "field._PROGRAMS_PER_MULTIPROCESSOR": (2, 8),
    "tracing._MARCHED_RAYS": (4, 32),
    "tracing._WAVES": ((16, 32, 1 << 20), (4, 4, 8, 16, 32, 1 << 20)),
}
"""Constants in hardmine_nerf/ops/gpu, and the other values to time."""
_REPLAY_CHECK_STEPS, _TIMED_STEPS, _PROFILED_STEPS, _KERNELS_LISTED = 500, 256, 16, 25
_REPLAY_TOLERANCE_DB = 1.0


class Trials(NamedTuple):
    backend_name: str
    device: str
    table: PixelTable
    points: list[SeenPoints] | None
    scorer: Scorer

    def backend(self) -> Backend:
        module, name = {
            "triton": ("gpu.backend", "TritonBackend"),
            "tcnn": ("tcnn", "TcnnBackend"),
            "rehearsal": ("rehearsal", "RehearsalBackend"),
            "torch": ("reference.backend", "TorchBackend"),
        }[self.backend_name]
        kind = getattr(import_module(f"hardmine_nerf.ops.{module}"), name)
        return kind() if self.backend_name == "rehearsal" else kind(self.device)

    def learner(self, **settings: Any) -> Learner:
        mining = MiningSettings(**{name: each for name, each in settings.items() if hasattr(MiningSettings, name)})
        scene = SceneSettings(**{name: each for name, each in settings.items() if hasattr(SceneSettings, name)})
        return new_learner(self.table, self.backend(), mining, points=self.points, settings=scene)

    def check_parity(self, check: Any) -> str:
        for contracted in (False, True):
            check(self.backend(), parity.make_problem(contracted, 700, device=self.device))
        return "agrees"

    def check_replays(self) -> dict[str, Any]:
        """Against steps that the host watches, all of them. A stale tensor or a baked number would show here."""
        replayed, watched, said = self.learner(), self.learner(), list[str]()
        backend = replayed.parts.scene.backend
        assert isinstance(backend, QueuedBackend)
        backend.say = said.append
        train(replayed, Budget(_REPLAY_CHECK_STEPS))
        for step in range(_REPLAY_CHECK_STEPS):
            watched.step(step / _REPLAY_CHECK_STEPS)
        scores = [self.scorer(each.parts.scene) for each in (replayed, watched)]
        if said or not abs(scores[0] - scores[1]) < _REPLAY_TOLERANCE_DB:
            raise RuntimeError(f"Replays give {scores[0]:.2f} dB, and watched steps {scores[1]:.2f}. {' '.join(said)}")
        return {"psnr_replayed_and_watched": scores, "dropped_rays": int(backend.dropped_rays)}

    def race(self, seconds: float, curve_points: int = 1, **settings: Any) -> dict[str, Any]:
        on_gpu, warm_up = self.device != "cpu", self.learner(**settings)
        train(warm_up, Budget(200 if on_gpu else 1))  # So that the clock sees no compilation.
        del warm_up
        learner, budget, curve, peak = self.learner(**settings), Budget(max_seconds=seconds), [], 0
        samples = torch.zeros((), dtype=torch.int64, device=self.device)

        def count(step: Step) -> None:
            samples.add_(step.scored.samples.packed_info[-1].sum())

        for point in range(1, curve_points + 1):
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            train(learner, budget, point / curve_points, count)
            peak = max(peak, torch.cuda.max_memory_allocated() - self.table.pixels.numel()) if on_gpu else 0
            curve.append((budget.seconds, self.scorer(learner.parts.scene)))
        return {
            "psnr_against_seconds": curve,
            "steps": budget.steps,
            "samples_per_second": int(samples) / budget.seconds,
            "peak_mb_without_images": peak / 1e6,
            "dropped_rays": int(getattr(learner.parts.scene.backend, "dropped_rays", 0)),
        }

    def trained(self, seconds: float) -> Learner:
        train(learner := self.learner(), Budget(max_seconds=seconds))
        return learner


def kernel_times(learner: Learner) -> dict[str, float]:
    """Microseconds a step on the GPU, for the kernels that take longest."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_PROFILED_STEPS):
            learner.step(1.0)
        torch.cuda.synchronize()
    times = {event.key[:80]: event.self_device_time_total / _PROFILED_STEPS for event in profile.key_averages()}
    return dict(sorted(times.items(), key=lambda item: -item[1])[:_KERNELS_LISTED])


def launch_size_ratio(learner: Learner, constant: str, value: Any) -> float:
    """A step's time with that value, over its time with the default."""
    take = partial(train, learner, span=(1.0, 1.0))

    def seconds() -> float:
        take(Budget(2))  # Compiles.
        start = time.perf_counter()
        take(Budget(_TIMED_STEPS))
        return time.perf_counter() - start

    default = seconds()
    with mock.patch(f"hardmine_nerf.ops.gpu.{constant}", value):
        return seconds() / default
