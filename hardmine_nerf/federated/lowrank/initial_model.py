"""Trains the published method's initial model, which can take hours, so that a stop loses little of it."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.lowrank.trainee import MlpTrainee
from hardmine_nerf.settings import InputError

_STEPS_PER_SAVE = 100


def train_initial_model(
    trainee: MlpTrainee, steps: int, runs_folder: Path, check_pace: Callable[[float], None], say: Callable[[str], None]
) -> None:
    """It is kept beside the runs, and any run with the same images and settings goes on from it."""
    folder = runs_folder / "initial-models" / _digest(trainee) / "state"
    with _locked(folder) as saved:
        if 0 < saved <= steps:
            trainee.load_state_dict(checkpoints.load(checkpoints.path_of(folder, saved))["trainee"])
            say(f"The initial model goes on from step {trainee.steps}, as saved in {folder}.")
    first = trainee.steps
    while trainee.steps < steps:
        count, start = min(_STEPS_PER_SAVE, steps - trainee.steps), time.perf_counter()
        trainee.train(count)
        if trainee.steps == first + count:
            check_pace((time.perf_counter() - start) / count)
        with _locked(folder) as saved:
            if trainee.steps > saved:
                checkpoints.save(folder, trainee.steps, {"trainee": trainee.state_dict()}, keep_older=False)
        say(f"Initial model: step {trainee.steps} of {steps}, {trainee.score():.2f} dB on its own images.")
    trainee.field.find_occupied(trainee.allowed, trainee.contracted)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Gives the step that is saved there, or 0. Runs that go on at once each train their own, and take turns here."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.parent / ".lock"):
            yield max(checkpoints.saved_steps(folder), default=0)
    except OSError as error:
        raise InputError(f"The initial model can't be saved in {folder} ({error})") from error


def _digest(trainee: MlpTrainee) -> str:
    digest = hashlib.sha256(repr((trainee.field.sizes, trainee.contracted, trainee.rays, trainee.seed)).encode())
    for part in (*trainee.table, trainee.allowed):
        digest.update(part.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]
