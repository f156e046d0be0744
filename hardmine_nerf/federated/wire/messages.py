"""The bytes that pass between coordinator and clients. docs/formats.md describes them.

Nothing in a message is trusted: every size comes from the receiver's own model.
"""

import struct
import zlib
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from hardmine_nerf.federated.wire import entropy
from hardmine_nerf.ops.layout import FEATURES

FORMAT_VERSION = 2
_MAGIC = b"HMFU"
_HEADER, _WORD = struct.Struct("<4sBBIII"), struct.Struct("<I")
_LARGEST_VALUE = 1e4
"""Far beyond what Adam can reach, and small enough that sums of such values stay finite."""


class BadMessage(ValueError):
    """Its text completes "the message ..."."""


class Kind(IntEnum):
    DENSE = 0
    WHOLE_MODEL = 1
    """Dense too, but values and not changes."""
    CELLS = 3
    CODED = 4
    """A sparse change, quantised and entropy-coded. Kind 2 is retired."""


class Shape(NamedTuple):
    """Of the federated values: a table in levels, and matrices [out, in] back to back."""

    level_rows: tuple[int, ...]
    matrices: tuple[tuple[int, int], ...]

    @property
    def rows(self) -> int:
        return sum(self.level_rows)

    @property
    def matrix_sizes(self) -> list[int]:
        return [outputs * inputs for outputs, inputs in self.matrices]

    @property
    def dense_bytes(self) -> int:
        """The length of a dense message."""
        return _HEADER.size + 3 * _WORD.size + 4 * (self.rows * FEATURES + sum(self.matrix_sizes))

    def zeros(self) -> "Values":
        return Values(torch.zeros(self.rows, FEATURES), torch.zeros(sum(self.matrix_sizes)))


class Values(NamedTuple):
    table: Float[Tensor, "rows 4"]
    weights: Float[Tensor, " weights"]

    def copy(self) -> "Values":
        """On the CPU."""
        return Values(*(part.detach().to("cpu", copy=True) for part in self))


class Update(NamedTuple):
    kind: Kind
    round: int
    rows: Int[Tensor, " kept"] | None
    """The rows that `values.table` holds; None for all."""
    values: Values

    def add_to(self, target: Values, factor: float = 1) -> None:
        table, weights = (part.to(target.weights.device) for part in self.values)
        if self.rows is None:
            target.table.add_(table, alpha=factor)
        else:
            rows = self.rows.to(table.device)
            target.table.index_copy_(0, rows, target.table.index_select(0, rows).add_(table, alpha=factor))
        target.weights.add_(weights, alpha=factor)

    def count_rows(self, counts: Float[Tensor, " rows"], weight: float) -> None:
        """Adds `weight` at each row that it changes."""
        if self.rows is None:
            counts.add_(self.values.table.any(1), alpha=weight)
        else:
            counts.index_add_(0, self.rows, torch.ones(len(self.rows)), alpha=weight)


def write_dense(values: Values, round: int, kind: Kind = Kind.DENSE) -> bytes:
    return _seal(kind, round, len(values.table), len(values.weights), [_raw(part) for part in values])


def write_coded(shape: Shape, round: int, kept: Bool[Tensor, " rows"], steps: Tensor, multiples: list[Tensor]) -> bytes:
    """Each level's kept rows, and then each matrix, have a quantisation step and its flat multiples."""
    masks = [mask.numpy() for mask in kept.split(shape.level_rows)]
    sections = [_raw(steps), *entropy.encode(masks, [each.numpy() for each in multiples])]
    return _seal(Kind.CODED, round, shape.rows, sum(shape.matrix_sizes), sections)


def read(message: bytes, shape: Shape) -> Update:
    weights = sum(shape.matrix_sizes)
    # Coding a small model's values can't save what the sections' headers cost.
    kind, round, sections = _unseal(message, shape.rows, weights, shape.dense_bytes + 4096)
    if kind in (Kind.DENSE, Kind.WHOLE_MODEL) and len(sections) == 2:
        table = _numbers(sections[0], shape.rows * FEATURES).view(-1, FEATURES)
        update = Update(kind, round, None, Values(table, _numbers(sections[1], weights)))
    elif kind == Kind.CODED and len(sections) == 3:
        update = Update(kind, round, *_decoded(shape, *sections))
    else:
        raise BadMessage("is not an update")
    if not all(-_LARGEST_VALUE < end < _LARGEST_VALUE for part in update.values if len(part) for end in part.aminmax()):
        raise BadMessage("holds values that are huge or not finite")
    return update


def write_cells(grids: Bool[Tensor, "..."]) -> bytes:
    return _seal(Kind.CELLS, 0, grids.numel(), 0, [zlib.compress(np.packbits(grids.cpu().numpy()).tobytes())])


def read_cells(message: bytes, *shape: int) -> Bool[Tensor, "..."]:
    count = int(np.prod(shape))
    kind, _, sections = _unseal(message, count, 0, count)
    if kind != Kind.CELLS or len(sections) != 1:
        raise BadMessage("is not a grid of cells")
    packed = np.frombuffer(_inflate(sections[0], -(-count // 8)), np.uint8)
    return torch.from_numpy(np.unpackbits(packed, count=count).view(bool)).view(shape)


def _decoded(shape: Shape, steps: bytes, models: bytes, coded: bytes) -> tuple[Tensor, Values]:
    try:
        masks, groups = entropy.decode(models, coded, shape.level_rows, FEATURES, shape.matrix_sizes)
    except ValueError as error:
        raise BadMessage(f"has a section that can't be unpacked ({error})") from error
    units = _numbers(steps, len(groups))
    values = torch.cat([torch.from_numpy(group) * unit for group, unit in zip(groups, units, strict=True)])
    rows = torch.from_numpy(np.flatnonzero(np.concatenate(masks)))
    return rows, Values(values[: FEATURES * len(rows)].view(-1, FEATURES), values[FEATURES * len(rows) :])


def _seal(kind: Kind, round: int, rows: int, weights: int, sections: list[bytes]) -> bytes:
    parts = [_HEADER.pack(_MAGIC, FORMAT_VERSION, kind, round, rows, weights)]
    for section in sections:
        parts += [_WORD.pack(len(section)), section]
    body = b"".join(parts)
    return body + _WORD.pack(zlib.crc32(body))


def _unseal(message: Any, rows: int, weights: int, longest: int) -> tuple[Kind, int, list[bytes]]:
    if not isinstance(message, bytes) or len(message) < _HEADER.size + _WORD.size or message[:4] != _MAGIC:
        raise BadMessage("is not one of ours")
    if len(message) > longest:
        raise BadMessage(f"has {len(message):,} bytes, and none needs more than {longest:,}")
    _, version, kind, round, *sizes = _HEADER.unpack_from(message)
    if not 1 <= version <= FORMAT_VERSION:
        raise BadMessage(f"has format {version}, and this release reads up to {FORMAT_VERSION}")
    end = len(message) - _WORD.size
    if zlib.crc32(memoryview(message)[:end]) != _WORD.unpack_from(message, end)[0]:
        raise BadMessage("is truncated or damaged")
    if sizes != [rows, weights] or kind not in set(Kind):
        raise BadMessage("is for another model")
    sections, at = list[bytes](), _HEADER.size
    while at + _WORD.size <= end and len(sections) < 3:
        (length,), at = _WORD.unpack_from(message, at), at + _WORD.size
        sections.append(message[at : at + length])
        at += length
    if at != end:
        raise BadMessage("has sections that don't add up")
    return Kind(kind), round, sections


def _raw(values: Tensor) -> bytes:
    return values.detach().cpu().numpy().astype("<f4", copy=False).tobytes()


def _numbers(raw: bytes, count: int) -> Tensor:
    if len(raw) != 4 * count:
        raise BadMessage("has a section of the wrong length")
    return torch.from_numpy(np.frombuffer(raw, "<f4").astype(np.float32))


def _inflate(section: bytes, length: int) -> bytes:
    """Stops at the expected length, however much a section would unpack to."""
    decoder = zlib.decompressobj()
    try:
        raw = decoder.decompress(section, length + 1)
    except zlib.error as error:
        raise BadMessage("has a section that can't be unpacked") from error
    if len(raw) != length or not decoder.eof:
        raise BadMessage("has a section of the wrong length")
    return raw
