"""Checkpoint files: written so that a kill or a full disk loses nothing, and checked before use."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from hardmine_nerf.files import atomic_write
from hardmine_nerf.migration.checkpoints import FORMAT_VERSION, migrate
from hardmine_nerf.settings import InputError

_NAME = re.compile(r"step-(\d{9})\.ckpt")


def path_of(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def saved_steps(folder: Path) -> list[int]:
    """Ascending. Other files in the folder are passed over."""
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(int(match[1]) for match in map(_NAME.fullmatch, names) if match)


def find_step(folder: Path, step: int | None) -> int:
    """The step asked for, or else the latest."""
    steps = saved_steps(folder)
    if not steps:
        raise InputError(f"There is no checkpoint in {folder}")
    if step is not None and step not in steps:
        raise InputError(f"--load-step {step}: {folder} has only steps {', '.join(map(str, steps))}")
    return steps[-1] if step is None else step


def save(folder: Path, step: int, state: dict[str, Any], keep_older: bool) -> None:
    """Raises OSError, with the earlier checkpoints untouched, if the disk is full."""
    # Begun outside the folder, because Nerfstudio's own loader reads every name in it as a step.
    with atomic_write(path_of(folder, step), scratch=folder.parent) as partial, partial.open("wb") as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, "step": step, **state}, file)
        except RuntimeError as error:  # Torch reports a failed write as this.
            raise OSError(str(error.__context__ or error)) from error
    if os.name == "posix":  # The new name must be on disk before the old one goes.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    for older in [] if keep_older else saved_steps(folder):
        if older != step:
            path_of(folder, older).unlink()


def size_of(state: Any) -> int:
    """The bytes of its tensors, which is the least that its file can have."""
    if isinstance(state, dict | list):
        return sum(map(size_of, state.values() if isinstance(state, dict) else state))
    return state.nbytes if isinstance(state, torch.Tensor) else 0


def load(path: Path, mmap: bool = False) -> dict[str, Any]:
    """In today's form, whichever release wrote it."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist")
    try:
        with zipfile.ZipFile(path) as archive:  # Torch itself doesn't verify the checksums.
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum in {damaged}")
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The checkpoint {path} is truncated or damaged, or not one of ours ({cause})") from error
    version = state.get("format_version") if isinstance(state, dict) else None
    if not isinstance(version, int):
        raise InputError(f"The checkpoint {path} was not written by hardmine-nerf")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The checkpoint {path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hardmine-nerf"
        )
    return migrate(state, path)


def mismatch(cause: str) -> InputError:
    return InputError(
        "The checkpoint doesn't match this run. To resume, repeat the first command, on the same capture, "
        f"and add --load-dir ({cause})"
    )
