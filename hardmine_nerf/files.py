"""Outputs that are replaced whole or not at all, and only if they are ours. A failure is one line."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from hardmine_nerf.settings import InputError

PARTIAL, MANIFEST = ".hardmine-partial-", ".hardmine-nerf.json"
_BLOCK = 4096


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} can't be written ({error.strerror or error})")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`atomic_write`, with a failure in the user's terms."""
    try:
        with atomic_write(path) as partial:
            yield partial
    except OSError as error:
        raise unwritable(path, error) from error


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Gives another path to write to, with the same name. That file takes the place of `path` once it is whole.

    It lies in a hidden folder of its own, beside `path` or in `scratch`. The system frees that folder's lock when a
    writer is killed, by which the next one knows to clear it.
    """
    if path.exists() and not path.is_file():  # A pipe or a device can't be replaced.
        yield path
        return
    target = path.resolve()  # Behind a link, as an ordinary write would go.
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = (scratch or target.parent) / f"{PARTIAL}{uuid.uuid4().hex[:12]}"
    _clear_abandoned(folder.parent)
    try:
        folder.mkdir()
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # A file system without locks still takes the file.
                stack.enter_context(filelock.FileLock(folder / ".lock"))
            (partial := folder / path.name).touch()
            yield partial
            _check_and_flush(partial)
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PARTIAL}*"):
        with suppress(OSError, NotImplementedError):
            if set(os.listdir(folder)) - {".lock"}:  # Its writer takes the lock before it makes the file.
                with filelock.FileLock(folder / ".lock", timeout=0):
                    pass
                shutil.rmtree(folder)


def _check_and_flush(path: Path) -> None:
    """Some libraries' writers say nothing of a full disk. A file that they cut short can't grow either."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(bytes(_BLOCK))
        file.truncate(size)
        os.fsync(file.fileno())


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """None is replaced until all are written."""
    with ExitStack() as stack:
        for name, content in contents.items():
            partial = stack.enter_context(replacing(folder / name))
            partial.write_bytes(content)
            _check_and_flush(partial)


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], overwrite: bool) -> None:
    """Before the work: a file that holds anything is only replaced if we can tell that we wrote it."""
    if overwrite or not path.is_file() or not path.stat().st_size:
        return
    with suppress(OSError):
        if is_ours(path):
            return
    raise InputError(f"{path} exists, and is not as hardmine-nerf wrote it. Choose another output, or add --overwrite")


class OwnFiles:
    """A folder of results. A hidden list of their checksums tells them from the user's files, and from edited ones."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite

    def require_replaceable(self, names: Iterable[str]) -> None:
        listed = set(self._listed().values())
        for name in names:
            require_replaceable(self._folder / name, lambda path: _digest(path.read_bytes()) in listed, self._overwrite)

    def write(self, contents: dict[str, bytes]) -> None:
        self.require_replaceable(contents)
        listed = self._listed() | {name: _digest(content) for name, content in contents.items()}
        write_files(self._folder, {**contents, MANIFEST: json.dumps(listed, indent=1).encode()})

    def _listed(self) -> dict[str, str]:
        try:
            return {name: str(digest) for name, digest in json.loads((self._folder / MANIFEST).read_bytes()).items()}
        except (OSError, ValueError, AttributeError):
            return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_writable(folder: Path, size: int = _BLOCK, named: Path | None = None) -> None:
    """Before the work: whether `folder` could be made, and take a file of `size` bytes. It leaves nothing."""
    try:
        nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.truncate(size)
        if (usage := shutil.disk_usage(nearest)).total and usage.free < size:
            raise OSError(f"it needs {size / 1e6:.0f} MB, and {usage.free / 1e6:.0f} MB is free")
    except OSError as error:
        raise unwritable(named or folder, error) from error
