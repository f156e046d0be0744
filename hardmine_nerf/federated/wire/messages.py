"""The bytes that pass between coordinator and clients. docs/formats.md describes them.

Nothing in a message is trusted: every size comes from the receiver's own model.
"""

import itertools
import struct
import zlib
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from hardmine_nerf.federated.wire import entropy
from hardmine_nerf.ops.layout import FEATURES

FORMAT_VERSION = 3
_MAGIC = b"HMFU"
_HEADER, _WORD = struct.Struct("<4sBBIII"), struct.Struct("<I")
_LARGEST_VALUE = 1e4
"""Far beyond what Adam can reach, and small enough that sums of such values stay finite."""
_USUAL_GRADE = 16


class BadMessage(ValueError):
    """Its text completes "the message ..."."""


class Kind(IntEnum):
    DENSE = 0
    WHOLE_MODEL = 1
    """Dense too, but values and not changes."""
    CELLS = 3
    MASKED = 4
    """As CODED, with a symbol for every row of the table. Stored runs hold some. Kind 2 is retired."""
    CODED = 5
    """A sparse change, quantised and entropy-coded."""
    GRADED = 6
    """The same, with the sender's importance of each row."""


class Shape(NamedTuple):
    """Of the federated values: a table in levels, and matrices [out, in] back to back."""

    level_rows: tuple[int, ...]
    matrices: tuple[tuple[int, int], ...]

    @property
    def rows(self) -> int:
        return sum(self.level_rows)

    @property
    def first_rows(self) -> list[int]:
        return [0, *itertools.accumulate(self.level_rows)][:-1]

    def rows_by_level(self, rows: Int[Tensor, " kept"]) -> list[int]:
        """How many of these, which ascend, each level has."""
        return torch.searchsorted(rows, torch.tensor([*self.first_rows, self.rows])).diff().tolist()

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

    def minus(self, other: "Values") -> "Values":
        return Values(self.table - other.table, self.weights - other.weights)


class Update(NamedTuple):
    kind: Kind
    exchange: int
    rows: Int[Tensor, " kept"] | None
    """The rows that `values.table` holds; None for all."""
    values: Values
    grades: UInt8[Tensor, " kept"] | None = None

    def add_to(self, target: Values, factor: float = 1) -> None:
        table, weights = (part.to(target.weights.device) for part in self.values)
        if self.rows is None:
            target.table.add_(table, alpha=factor)
        else:
            rows = self.rows.to(table.device)
            target.table.index_copy_(0, rows, target.table.index_select(0, rows).add_(table, alpha=factor))
        target.weights.add_(weights, alpha=factor)

    def changed_rows(self) -> tuple[Int[Tensor, " kept"], Float[Tensor, "kept 4"]]:
        if self.rows is not None:
            return self.rows, self.values.table
        rows = self.values.table.any(1).nonzero()[:, 0]
        return rows, self.values.table.index_select(0, rows)

    def grades_or_usual(self, count: int) -> UInt8[Tensor, " kept"]:
        return torch.full((count,), _USUAL_GRADE, dtype=torch.uint8) if self.grades is None else self.grades


def grades_of(importance: Tensor) -> Tensor:
    """The nearest power of 4, which takes about two bits once it is coded. The sender's mean row has importance 1."""
    return (importance.log2() / 2).round().add(_USUAL_GRADE).clamp(0, entropy.LARGEST).byte()


def importance_of(grades: Tensor) -> Tensor:
    return (2 * (grades.float() - _USUAL_GRADE)).exp2()


def as_tensor(message: bytes) -> Tensor:
    """Checkpoints hold tensors, where pickle would spell bytes out as text."""
    return torch.from_numpy(np.frombuffer(message, np.uint8).copy())


def as_bytes(stored: Tensor) -> bytes:
    return stored.cpu().numpy().tobytes()


def write_dense(values: Values, exchange: int, kind: Kind = Kind.DENSE) -> bytes:
    return _seal(kind, exchange, len(values.table), len(values.weights), [_raw(part) for part in values])


def write_coded(
    shape: Shape, exchange: int, rows: Tensor, grades: Tensor | None, steps: Tensor, multiples: list[Tensor]
) -> bytes:
    """Each level's kept rows, and then each matrix, have a quantisation step and its flat multiples."""
    levels = zip(rows.split(shape.rows_by_level(rows)), shape.first_rows, strict=True)
    symbols = entropy.Symbols(
        [own.numpy() - first for own, first in levels],
        None if grades is None else grades.numpy(),
        [each.numpy() for each in multiples],
    )
    kind = Kind.CODED if grades is None else Kind.GRADED
    return _seal(kind, exchange, shape.rows, sum(shape.matrix_sizes), [_raw(steps), *entropy.encode(symbols)])


def read(message: bytes, shape: Shape) -> Update:
    weights = sum(shape.matrix_sizes)
    # Coding a small model's values can't save what the sections' headers cost.
    kind, exchange, sections = _unseal(message, shape.rows, weights, shape.dense_bytes + 4096)
    if kind in (Kind.DENSE, Kind.WHOLE_MODEL) and len(sections) == 2:
        table = _numbers(sections[0], shape.rows * FEATURES).view(-1, FEATURES)
        update = Update(kind, exchange, None, Values(table, _numbers(sections[1], weights)))
    elif kind in (Kind.MASKED, Kind.CODED, Kind.GRADED) and len(sections) == 3:
        update = Update(kind, exchange, *_decoded(kind, shape, *sections))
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


def _decoded(kind: Kind, shape: Shape, steps: bytes, *coded: bytes) -> tuple[Tensor, Values, Tensor | None]:
    given = coded[0], coded[1], shape.level_rows, FEATURES, shape.matrix_sizes
    try:
        found = entropy.decode_masked(*given) if kind == Kind.MASKED else entropy.decode(*given, kind == Kind.GRADED)
    except ValueError as error:
        raise BadMessage(f"has a section that can't be unpacked ({error})") from error
    units = _numbers(steps, len(found.groups))
    values = torch.cat([torch.from_numpy(group) * unit for group, unit in zip(found.groups, units, strict=True)])
    levels = [own + first for own, first in zip(found.rows, shape.first_rows, strict=True)]
    rows = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *levels]))
    grades = None if found.grades is None else torch.from_numpy(found.grades).byte()
    return rows, Values(values[: FEATURES * len(rows)].view(-1, FEATURES), values[FEATURES * len(rows) :]), grades


def _seal(kind: Kind, exchange: int, rows: int, weights: int, sections: list[bytes]) -> bytes:
    parts = [_HEADER.pack(_MAGIC, FORMAT_VERSION, kind, exchange, rows, weights)]
    for section in sections:
        parts += [_WORD.pack(len(section)), section]
    body = b"".join(parts)
    return body + _WORD.pack(zlib.crc32(body))


def _unseal(message: Any, rows: int, weights: int, longest: int) -> tuple[Kind, int, list[bytes]]:
    if not isinstance(message, bytes) or len(message) < _HEADER.size + _WORD.size or message[:4] != _MAGIC:
        raise BadMessage("is not one of ours")
    if len(message) > longest:
        raise BadMessage(f"has {len(message):,} bytes, and none needs more than {longest:,}")
    _, version, kind, exchange, *sizes = _HEADER.unpack_from(message)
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
    return Kind(kind), exchange, sections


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
