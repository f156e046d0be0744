"""Trains hardmine-ngp on all of a capture's photos, within one of our commands. The run is as ns-train's are."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation

from hardmine_nerf import checkpoints
from hardmine_nerf.interrupts import STATUS, Interrupted
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig
from hardmine_nerf.studio.run_config import HardmineTrainerConfig

_SAVES, _FEWEST_SECONDS_APART = 4, 5.0


def train_run(capture: Path, folder: Path, seconds: float, show: Callable[[float], None]) -> None:
    """`folder` is OUTPUT/EXPERIMENT/METHOD/TIMESTAMP, and a run that is there goes on. `show` gets the share done."""
    config = HardmineTrainerConfig(method_name=folder.parent.name, max_seconds=seconds, vis="tensorboard")
    config.output_dir, config.experiment_name, config.timestamp = folder.parents[2], folder.parents[1].name, folder.name
    config.pipeline.datamanager.data = capture
    config.pipeline.datamanager.dataparser = CaptureDataParserConfig(train_split_fraction=1.0)
    config.steps_per_save = 0
    if checkpoints.saved_steps(config.get_checkpoint_dir()):
        config.load_dir = config.get_checkpoint_dir()
    config.set_timestamp()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    trainer.setup()
    budget, saved_at = trainer.pipeline.budget, time.monotonic()
    first, apart = budget.progress, min(max(seconds / _SAVES, _FEWEST_SECONDS_APART), 60)

    def after_step(step: int) -> None:
        nonlocal saved_at
        show((budget.progress - first) / (1 - first))
        if time.monotonic() > saved_at + apart and budget.progress < 0.9:
            trainer.save_checkpoint(step)
            saved_at = time.monotonic()

    trainer.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], after_step))
    trainer.train()
    if trainer.interrupted:
        raise Interrupted(STATUS)
