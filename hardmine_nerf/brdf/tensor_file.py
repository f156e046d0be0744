"""Reads the container of the RGL-EPFL material database: named arrays behind a small header."""

import math
import struct
from pathlib import Path

import numpy as np

from hardmine_nerf.settings import InputError

_MAGIC = b"tensor_file\0"
_TYPES = (None, "u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f2", "<f4", "<f8")
_MOST_FIELDS, _MOST_AXES = 256, 8


def read_tensor_file(path: Path) -> dict[str, np.ndarray]:
    """No size in the header is believed before it has been checked against the file's."""
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise InputError(f"{path} is not an RGL .bsdf file: it doesn't start with tensor_file")
            raw, at = _MAGIC + file.read(), len(_MAGIC)
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}") from error

    def take(form: str) -> tuple:
        nonlocal at
        start, at = at, at + struct.calcsize(f"<{form}")
        if at > len(raw):
            raise InputError(f"{path} is truncated: it ends within its header")
        return struct.unpack_from(f"<{form}", raw, start)

    major, minor, count = take("BBI")
    if (major, minor) != (1, 0):
        raise InputError(f"{path} has format {major}.{minor}, and only 1.0 can be read")
    if count > _MOST_FIELDS:
        raise InputError(f"{path} is damaged: its header claims {count} fields")
    fields = {}
    for _ in range(count):
        name = take(f"{take('H')[0]}s")[0].decode("ascii", "replace")
        axes, kind, offset = take("HBQ")
        if axes > _MOST_AXES or not 0 < kind < len(_TYPES):
            raise InputError(f"{path} is damaged: the field {name[:40]!r} has {axes} axes and type {kind}")
        shape, dtype = take(f"{axes}Q"), np.dtype(_TYPES[kind])
        if offset + math.prod(size or 1 for size in shape) * dtype.itemsize > len(raw) + dtype.itemsize * (0 in shape):
            raise InputError(
                f"{path} is truncated or damaged: the field {name[:40]!r} of shape {shape} reaches beyond its end"
            )
        fields[name] = np.frombuffer(raw, dtype, math.prod(shape), min(offset, len(raw))).reshape(shape)
    return fields
