"""A run's folder: one process writes to it, and it opens after a move."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from hardmine_nerf.files import unwritable
from hardmine_nerf.posing.layout import SCAN
from hardmine_nerf.settings import InputError


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that is killed. A folder that nothing was written to is removed."""
    lock = filelock.FileLock(folder / ".lock", thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another ns-train is using {folder}. Wait for it, or choose another --timestamp") from error
    except OSError as error:
        raise InputError(f"--output-dir: {unwritable(folder, error)}") from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            if set(os.listdir(folder)) <= {".lock"}:
                Path(lock.lock_file).unlink(missing_ok=True)
                folder.rmdir()


def moved_along(capture: Path, old_folder: Path, new_folder: Path) -> Path:
    """Where a capture that is gone lies now, if it moved together with its run."""
    with suppress(ValueError):  # They were on two drives.
        beside = Path(os.path.normpath(new_folder / os.path.relpath(capture, old_folder)))
        # A scan's capture is its own, even if another scan has since taken the old place.
        if beside.exists() and (not capture.exists() or _is_scans_own(beside, new_folder)):
            return beside
    return capture


def _is_scans_own(capture: Path, run: Path) -> bool:
    return capture.parent in run.parents and (capture.parent / SCAN).is_dir()
