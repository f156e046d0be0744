"""Loads a transforms file, within limits of size and nesting."""

import json
import re
from pathlib import Path
from typing import Any

from hardmine_nerf.captures.record import check_frame_count
from hardmine_nerf.settings import InputError

MAX_BYTES = 64_000_000
MAX_NESTING = 32
_HINT = re.compile(r"[\[,:\s]-?(nan|inf)\b")
_C_NOT_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*"?)|-?\b(?:nan(?:\(ind\))?|inf\b)')
"""As printf writes them, outside strings."""


def load_transforms(file: Path) -> dict[str, Any]:
    """The file's contents, which have a list of frames."""
    too_deep = InputError(f"{file} nests brackets more than {MAX_NESTING} deep, which is the limit")
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file} can't be read: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{file} has more than {MAX_BYTES // 10**6} MB, which is the limit for a transforms file")
    try:
        encoding: str = json.detect_encoding(raw)
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            encoding = "cp1252"  # What Windows editors save accents in.
            text = raw.decode(encoding)
        meta = json.loads(_C_NOT_NUMBER.sub(lambda found: found[1] or "NaN", text) if _HINT.search(text) else text)
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error
    except RecursionError as error:
        raise too_deep from error
    frames = meta.get("frames") if isinstance(meta, dict) else None
    if not isinstance(frames, list):
        raise InputError(f'{file} has no list of "frames"')
    check_frame_count(file, len(frames))
    level = [meta]
    for _ in range(MAX_NESTING):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [member for group in members for member in group if isinstance(member, dict | list)]
    if level:
        raise too_deep
    return meta
