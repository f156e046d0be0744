"""The output folder. Work happens in a hidden folder within it, and only a finished capture is moved out of that."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import filelock

from hardmine_nerf.captures.record import some
from hardmine_nerf.files import unwritable, write_files
from hardmine_nerf.posing.layout import RESULTS, WORK
from hardmine_nerf.settings import InputError

RESUME_STATE = "shots.json"
"""A try that has this file is worth keeping."""
_TRY, _LOCK, _FINISHED = "try-", "lock", "finished"


class OutputFolder(NamedTuple):
    path: Path
    overwrite: bool

    def require_apart_from(self, sources: list[Path]) -> None:
        """Not even --overwrite deletes what the capture is made from."""
        with self._explained():
            homes = {each for source in sources for each in _with_parents(Path(os.path.realpath(source)))}
            for name in (*self._taken(), WORK):
                entry = self.path / name
                if entry.exists() and any(os.path.samestat(entry.lstat(), home.stat()) for home in homes):
                    raise InputError(f"--output-dir {self.path} would replace {entry}, which holds the source")

    @contextmanager
    def working(self, fingerprint: str) -> Iterator[Path]:
        """The work folder for inputs with this fingerprint, as their last try left it."""
        work = self.path / WORK / f"{_TRY}{fingerprint}"
        with self._locked():
            if self.is_finished(work) and not all(_in_any(name, work, self.path) for name in _made(work)):
                self._discard(work)  # Someone has deleted a part that was moved out already.
            self._require_free(work)
            try:
                with self._explained():
                    work.mkdir(exist_ok=True)
                    yield work
            except InputError as error:
                if not (work / RESUME_STATE).exists():
                    raise
                raise InputError(f"{error}. The work so far is kept: repeat the command to go on") from error
            finally:
                if not (work / RESUME_STATE).exists():
                    self._discard(work)

    @staticmethod
    def is_finished(work: Path) -> bool:
        return (work / _FINISHED).exists()

    def finish(self, work: Path) -> None:
        """Notes which results there are, before any is moved."""
        if not self.is_finished(work):
            write_files(work, {_FINISHED: " ".join(name for name in RESULTS if (work / name).exists()).encode()})

    def publish(self, work: Path) -> None:
        """Moves the results out. After a kill at any point, a second call moves the rest."""
        self.finish(work)
        self._require_free(work)
        for other in work.parent.glob(f"{_TRY}*"):
            if other != work:
                self._discard(other)
        for name in reversed(self._taken(work)):
            self._discard(self.path / name)
        for name in RESULTS:
            if (work / name).exists():
                (work / name).rename(self.path / name)
        self._discard(work)

    def _taken(self, work: Path | None = None) -> list[str]:
        """What stands in the way. Downscaled copies do too, as they would be read in place of the new images."""
        published = [name for name in _made(work) if not (work / name).exists()] if work else []
        downscaled = sorted(each.name for each in self.path.glob("images_*") if re.fullmatch(r"images_\d+", each.name))
        return [name for name in (*downscaled, *RESULTS) if name not in published and _in_any(name, self.path)]

    def _require_free(self, work: Path) -> None:
        if not self.overwrite and (taken := self._taken(work)):
            raise InputError(
                f"--output-dir {self.path} already holds {some(taken)}. Choose another folder, or add --overwrite"
            )

    def _discard(self, entry: Path) -> None:
        """Renamed first, so that a kill can't leave half of it under its name. A link goes, and not its target."""
        with suppress(FileNotFoundError):
            entry.rename(self.path / WORK / f"discarded-{uuid.uuid4().hex}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Leaves only the tries behind, and no empty folder that it made."""
        hidden = self.path / WORK
        with self._explained():
            if os.path.lexists(self.path) and not self.path.is_dir():
                raise InputError(f"--output-dir {self.path} is not a folder")
            if hidden.is_symlink():
                raise InputError(f"{hidden} is a link, where `hardmine-nerf capture` keeps its work. Remove it")
            made = [each for each in _with_parents(self.path) if not os.path.lexists(each)]
            try:
                hidden.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(hidden / _LOCK, blocking=False):
                    try:
                        _sweep(hidden)
                        yield
                    finally:
                        _sweep(hidden)
                        with suppress(OSError):  # Windows deletes it on release.
                            (hidden / _LOCK).unlink()
            except filelock.Timeout as error:
                raise InputError(f"Another `hardmine-nerf capture` is writing to {self.path}") from error
            finally:
                for folder in (hidden, *made):
                    with suppress(OSError):
                        folder.rmdir()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"--output-dir {unwritable(self.path, error)}") from error


def _made(work: Path) -> list[str]:
    return (work / _FINISHED).read_text().split() if (work / _FINISHED).exists() else []


def _with_parents(path: Path) -> list[Path]:
    return [path, *path.parents]


def _in_any(name: str, *folders: Path) -> bool:
    return any(os.path.lexists(folder / name) for folder in folders)


def _sweep(hidden: Path) -> None:
    for entry in hidden.iterdir():
        if entry.name != _LOCK and not entry.name.startswith(_TRY):
            shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):
                entry.unlink()
