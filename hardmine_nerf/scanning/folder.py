"""A scan's folder. It belongs to one source and one process, and only what its record lists is ever replaced."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from hardmine_nerf.files import require_writable, unwritable
from hardmine_nerf.posing.layout import RESULTS, SCAN, TRANSFORMS, WORK
from hardmine_nerf.scanning.record import Record
from hardmine_nerf.scanning.sources import Origin, digest_of
from hardmine_nerf.settings import InputError

RUNS, METHOD = "runs", "hardmine-ngp"
ENDINGS = (".html", ".spz", ".png")


class ScanFolder:
    def __init__(self, path: Path, record: Record, overwrite: bool) -> None:
        self.path, self.record, self.overwrite, self.work = path, record, overwrite, path / SCAN

    @property
    def capture(self) -> Path:
        record = self.record
        return self.path / record.own_capture if record.own_capture else Path(record.given_capture or "")

    @property
    def has_poses(self) -> bool:
        return not self.record.own_capture or (self.capture / TRANSFORMS).exists()

    @property
    def run(self) -> Path:
        return self.path / RUNS / self.record.name / METHOD / str(self.record.timestamp)

    @property
    def has_checkpoint(self) -> bool:
        return any(self.run.glob("nerfstudio_models/step-*.ckpt"))

    @property
    def results(self) -> list[Path]:
        return [self.path / f"{self.record.name}{ending}" for ending in ENDINGS]

    @property
    def holds_work(self) -> bool:
        return bool((self.record.own_capture and self.has_poses) or self.has_checkpoint or self.record.digests)

    def note(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        self.record.write(self.path)

    def has_results(self) -> bool:
        listed = self.record.digests
        return all(each.is_file() and [digest_of(each)] == listed.get(each.name) for each in self.results)

    def require_replaceable(self) -> None:
        for result in self.results:
            if result.is_dir():
                raise InputError(f"{result} is a folder. Move it, or choose another --output-dir")
            if os.path.lexists(result) and not self.overwrite and not self._is_listed(result):
                raise InputError(
                    f"{result} exists, and is not as this scan wrote it. "
                    "Move it, choose another --output-dir, or add --overwrite"
                )

    @contextmanager
    def replacing_results(self) -> Iterator[list[Path]]:
        """Gives other paths to write them to. Wherever a kill falls, each result is one that the record lists."""
        drafts = [self.work / f"new{ending}" for ending in ENDINGS]
        for draft in drafts:
            draft.unlink(missing_ok=True)
        yield drafts
        self.require_replaceable()  # The work may have taken minutes.
        new = {result.name: [digest_of(draft)] for result, draft in zip(self.results, drafts, strict=True)}
        self.note(made_with=None, digests={name: new[name] + self.record.digests.get(name, []) for name in new})
        for result, draft in zip(self.results, drafts, strict=True):
            draft.replace(result)
        self.note(digests=new)

    def clear(self, kept: list[Path]) -> None:
        """Removes what this scan made, for another to take its place."""
        made = [*filter(self._is_listed, self.results), self.run]
        made += [self.capture / name for name in reversed(RESULTS)] if self.record.own_capture else []
        homes = {each for file in map(Path.resolve, kept) for each in (file, *file.parents)}
        if clash := next((each for each in made if each.resolve() in homes), None):
            raise InputError(f"--output-dir {self.path} would replace {clash}, which holds the source")
        for entry in filter(os.path.lexists, made):
            _remove(self.work / "discarded")
            _remove(entry.rename(self.work / "discarded"))  # A kill leaves no half of it under its name.
        for emptied in (*self.run.parents[:3], *([self.capture] if self.record.own_capture else [])):
            with suppress(OSError):
                emptied.rmdir()

    def _is_listed(self, result: Path) -> bool:
        return result.is_file() and digest_of(result) in self.record.digests.get(result.name, ())


def default_folder(origin: Origin, overwrite: bool) -> Path:
    """NAME-scan, or NAME-scan-2 if that is another source's, as when two phones both filmed an IMG_0001."""
    free = None
    for number in itertools.count(1):
        path = Path(f"{origin.name}-scan{f'-{number}' if number > 1 else ''}")
        record = Record.read(path)
        if record and record.fingerprint == origin.fingerprint:
            return path
        if not os.path.lexists(path):
            break
        if path.is_dir() and (not record or overwrite or not ScanFolder(path, record, False).holds_work):
            free = free or path
    return free or path


@contextmanager
def opened(path: Path, origin: Origin | None, overwrite: bool) -> Iterator[ScanFolder]:
    """Without an `origin`, the scan that is there goes on. One that fails with nothing made leaves nothing."""
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"--output-dir {path} is not a folder")
    require_writable(path / SCAN, named=path)
    made = [each for each in (path, *path.parents) if not os.path.lexists(each)]
    lock, folder = filelock.FileLock(path / SCAN / "lock", blocking=False), None
    try:
        (path / SCAN).mkdir(parents=True, exist_ok=True)
        with lock:
            try:
                yield (folder := _claimed(path, origin, overwrite))
            except (InputError, SystemExit) as error:
                stopped = isinstance(error, SystemExit) and isinstance(error.code, int)
                if not stopped and not (_has_kept_work(folder) if folder else Record.read(path)):
                    _remove(path / SCAN)
                    for each in made:
                        with suppress(OSError):
                            each.rmdir()
                raise
    except filelock.Timeout as error:
        raise InputError(f"Another scan is at work in {path}. Wait for it, or choose another --output-dir") from error
    except OSError as error:
        raise unwritable(Path(error.filename or path), error) from error


def _has_kept_work(folder: ScanFolder) -> bool:
    return folder.holds_work or bool(folder.record.own_capture and (folder.capture / WORK).exists())


def _claimed(path: Path, origin: Origin | None, overwrite: bool) -> ScanFolder:
    record = Record.read(path)
    earlier = record and ScanFolder(path, record, overwrite)
    if earlier and (origin is None or origin.fingerprint == earlier.record.fingerprint):
        if origin and origin.capture:
            earlier.note(given_capture=str(origin.capture))
        return earlier
    assert origin is not None
    if earlier and earlier.holds_work:
        if not overwrite:
            raise InputError(
                f"{path} holds a scan of another source, or with other flags for its poses. "
                "Choose another --output-dir, or add --overwrite to replace it"
            )
        earlier.clear(origin.files)
    names = (f"capture{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
    own = (record and record.own_capture) or next(name for name in names if not os.path.lexists(path / name))
    where = {"given_capture": str(origin.capture)} if origin.capture else {"own_capture": own}
    folder = ScanFolder(path, Record.model_validate({**origin._asdict(), **where}), overwrite)
    folder.require_replaceable()
    for log in folder.work.glob("*.log"):  # The poses' would be added to.
        log.unlink()
    folder.note()
    return folder


def _remove(entry: Path) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    with suppress(OSError):
        entry.unlink()
