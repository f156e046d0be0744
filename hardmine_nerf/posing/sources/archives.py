"""Unpacks a zip file, within limits and without leaving its folder."""

import lzma
import zipfile
import zlib
from pathlib import Path

from hardmine_nerf.files import require_writable
from hardmine_nerf.posing.sources.source import Source
from hardmine_nerf.progress import track
from hardmine_nerf.settings import InputError

ARCHIVE_ENDINGS = (".zip", ".r3d")
MAX_FILES, MAX_BYTES = 100_000, 50 * 10**9
_MOST_GROWTH, _ANY_GROWTH_BYTES = 100, 10**9
"""Photos and videos hardly shrink in a zip, so one that grows this much holds something else."""


def is_litter(name: str) -> bool:
    """What a system leaves in a folder unasked, and hidden files."""
    litter = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")
    return name.startswith(".") or name.lower() in litter


def unpack(archive: Source, folder: Path) -> None:
    """zipfile keeps every name inside `folder`, makes no links, and writes no more than a member's stated size."""
    try:
        with zipfile.ZipFile(archive.path) as opened:
            for member in opened.infolist():
                member.filename = member.filename.replace("\\", "/")  # As Windows PowerShell writes them.
            members = [each for each in opened.infolist() if not each.is_dir() and not _is_hidden(each.filename)]
            _check_size(archive, members, folder)
            for member in track(members, f"Unpacking {archive.path.name}"):
                opened.extract(member, folder)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise InputError(f"{archive.label} is truncated, damaged or no zip file ({error}). Copy it again") from error
    except (NotImplementedError, RuntimeError) as error:
        cause = "its kind of compression" if isinstance(error, NotImplementedError) else "its password"
        raise InputError(f"{archive.label} can't be read, for {cause}. Unpack it, and name the folder") from error
    except OSError as error:
        raise InputError(f"{archive.label} can't be unpacked ({error.strerror or error})") from error


def _is_hidden(name: str) -> bool:
    return any(is_litter(part) for part in name.split("/") if part not in (".", ".."))


def _check_size(archive: Source, members: list[zipfile.ZipInfo], folder: Path) -> None:
    size = sum(each.file_size for each in members)
    limit = min(max(_MOST_GROWTH * archive.path.stat().st_size, _ANY_GROWTH_BYTES), MAX_BYTES)
    if len(members) > MAX_FILES or size > limit:
        raise InputError(
            f"{archive.label} unpacks to {len(members):,} files of {size / 1e9:.1f} GB, and its limit is {MAX_FILES:,} "
            f"files of {limit / 1e9:.1f} GB. Unpack what you need of it, and name the folder"
        )
    try:
        require_writable(folder, size)
    except InputError as error:
        raise InputError(f"{archive.label} can't be unpacked, as {error}. Unpack it, and name the folder") from error
