"""Outputs that are replaced whole or not at all, with one line of explanation when that fails."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hardmine_nerf.settings import InputError

_BLOCK = 4096


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} can't be written ({error.strerror or error})")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives another path to write to, with the same ending. That file takes the place of `path` once it is whole."""
    target = path.resolve()  # Behind a link, as an ordinary write would go.
    partial = target.with_name(f".partial-{os.getpid()}-{path.name[-100:]}")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device can't be replaced.
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _check_and_flush(partial)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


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
