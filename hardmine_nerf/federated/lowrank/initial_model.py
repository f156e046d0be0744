"""Trains the published method's initial model, which can take hours, so that a stop loses little of it."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.lowrank.trainee import MlpTrainee
from hardmine_nerf.settings import InputError

_STEPS_PER_SAVE = 100


def train_initial_model(
    trainee: MlpTrainee, steps: int, runs_folder: Path, check_pace: Callable[[float], None], say: Callable[[str], None]
) -> None:
    """It is kept beside the runs, and any run with the same images and settings goes on from it."""
    folder = runs_folder / "initial-models" / _digest(trainee) / "state"
    saved = checkpoints.saved_steps(folder)
    if saved and saved[-1] <= steps:
        trainee.load_state_dict(checkpoints.load(checkpoints.path_of(folder, saved[-1]))["trainee"])
        say(f"The initial model goes on from step {trainee.steps}, as saved in {folder}.")
    first = trainee.steps
    while trainee.steps < steps:
        count, start = min(_STEPS_PER_SAVE, steps - trainee.steps), time.perf_counter()
        trainee.train(count)
        if trainee.steps == first + count:
            check_pace((time.perf_counter() - start) / count)
        if trainee.steps > max(saved, default=0):
            try:
                checkpoints.save(folder, trainee.steps, {"trainee": trainee.state_dict()}, keep_older=False)
            except OSError as error:
                raise InputError(f"The initial model can't be saved in {folder} ({error})") from error
        say(f"Initial model: step {trainee.steps} of {steps}, {trainee.score():.2f} dB on its own images.")
    trainee.field.find_occupied(trainee.allowed, trainee.contracted)


def _digest(trainee: MlpTrainee) -> str:
    digest = hashlib.sha256(repr((trainee.field.sizes, trainee.contracted, trainee.rays, trainee.seed)).encode())
    for part in (*trainee.table, trainee.allowed):
        digest.update(part.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]
