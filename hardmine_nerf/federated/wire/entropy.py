"""Entropy coding of the kept rows and their quantised values, in one ANS stream (Duda 2013, arXiv:1311.2540)."""

from typing import NamedTuple

import numpy as np
from constriction import stream

LARGEST = 31
"""Of the quantised values' magnitudes, and of the grades."""
_LENGTH_UNITS_PER_BIT = 8
_MAGNITUDES = np.abs(np.arange(-LARGEST, LARGEST + 1))
_MOST_LOW_BITS = 23


class Symbols(NamedTuple):
    rows: list[np.ndarray]
    """Each level's kept rows, ascending, counted from its first."""
    grades: np.ndarray | None
    """One for each kept row."""
    groups: list[np.ndarray]
    """Each level's quantised values, and then each matrix's."""


def encode(symbols: Symbols) -> tuple[bytes, bytes]:
    """The models, and the stream. Rows go as gaps, so that the time grows with the message and not with the table.

    A gap is its highest bit's place, which is modelled, and the bits below, which are not (Elias 1975).
    """
    gaps = [np.diff(each, prepend=-1) for each in symbols.rows]
    places = [np.frexp(each)[1] - 1 for each in gaps]
    unsigned = [*places, *([] if symbols.grades is None else [symbols.grades])]
    lists = [(each, False) for each in unsigned] + [(each, True) for each in symbols.groups]
    coder, models = stream.stack.AnsCoder(), list[bytes]()
    if gaps:
        all_gaps, all_places = np.concatenate(gaps), np.concatenate(places)
        low_bits = (all_gaps - (1 << all_places))[all_places > 0]
        coder.encode_reverse(low_bits.astype(np.int32), stream.model.Uniform(), _low_bit_ranges(all_places))
    for values, signed in reversed(lists):  # It is a stack.
        if len(values):
            code_lengths = _code_lengths(values, signed)
            coder.encode_reverse(values.astype(np.int32) + LARGEST * signed, _model(code_lengths, signed))
            models.append(code_lengths.tobytes())
    counts = np.array([len(each) for each in gaps], "<u4")
    return counts.tobytes() + b"".join(reversed(models)), coder.get_compressed().astype("<u4").tobytes()


def decode(
    models: bytes, coded: bytes, level_rows: tuple[int, ...], per_row: int, other_lengths: list[int], graded: bool
) -> Symbols:
    """Raises `ValueError`."""
    counts = _counts(models, level_rows)
    lists = [(count, False) for count in [*counts, *[sum(counts)] * graded]]
    lists += [(length, True) for length in [*(per_row * count for count in counts), *other_lengths]]
    code_lengths = iter(_stored_lengths(models, len(counts), sum(length > 0 for length, _ in lists)))
    coder, nothing = _decoder(coded), np.zeros(0, np.int32)
    found = [
        coder.decode(_model(next(code_lengths), signed), length) - LARGEST * signed if length else nothing
        for length, signed in lists
    ]
    places = np.concatenate([nothing, *found[: len(counts)]])
    gaps = 1 << places.astype(np.int64)
    gaps[places > 0] += coder.decode(stream.model.Uniform(), _low_bit_ranges(places))
    rows = [each.cumsum() - 1 for each in np.split(gaps, np.cumsum(counts, dtype=int))[:-1]]
    if any(len(own) and own[-1] >= length for own, length in zip(rows, level_rows, strict=True)):
        raise ValueError("rows beyond the table")
    if not coder.is_empty():
        raise ValueError("more than its rows need")
    return Symbols(rows, found[len(counts)] if graded else None, found[len(counts) + graded :])


def decode_masked(
    models: bytes, coded: bytes, level_rows: tuple[int, ...], per_row: int, other_lengths: list[int]
) -> Symbols:
    """A stream with a symbol for every row of the table, in place of gaps. Raises `ValueError`."""
    counts, coder, rows = _counts(models, level_rows), _decoder(coded), []
    for count, length in zip(counts, level_rows, strict=True):
        model = stream.model.Categorical(np.array([length - count, count], np.float64), perfect=False)
        rows.append(np.flatnonzero(coder.decode(model, length if count else 0)))
        if len(rows[-1]) != count:
            raise ValueError("other rows than it counts")
    lengths = [per_row * count for count in counts] + other_lengths
    stored = zip(_stored_lengths(models, len(counts), len(lengths)), lengths, strict=True)
    groups = [coder.decode(_model(own, signed=True), length) - LARGEST for own, length in stored]
    if not coder.is_empty():
        raise ValueError("more than its rows need")
    return Symbols(rows, None, groups)


def _decoder(coded: bytes) -> stream.stack.AnsCoder:
    return stream.stack.AnsCoder(np.frombuffer(coded, "<u4").astype(np.uint32))


def _counts(models: bytes, level_rows: tuple[int, ...]) -> list[int]:
    counts = np.frombuffer(models, "<u4", len(level_rows)).tolist()
    if any(count > length for count, length in zip(counts, level_rows, strict=True)):
        raise ValueError("too many rows")
    return counts


def _stored_lengths(models: bytes, levels: int, count: int) -> np.ndarray:
    return np.frombuffer(models, np.uint8, offset=4 * levels).reshape(count, LARGEST + 1)


def _low_bit_ranges(places: np.ndarray) -> np.ndarray:
    """The only gap with more low bits is that to the last of 2^24 rows, and they are all 0."""
    return (1 << places[places > 0].clip(max=_MOST_LOW_BITS)).astype(np.int32)


def _code_lengths(values: np.ndarray, signed: bool) -> np.ndarray:
    counts = np.bincount(np.abs(values).astype(np.int64), minlength=LARGEST + 1) + 1e-3
    counts[0] *= 1 + signed  # The other magnitudes have two signs.
    return np.minimum(np.round(_LENGTH_UNITS_PER_BIT * np.log2(counts.max() / counts)), 255).astype(np.uint8)


def _model(code_lengths: np.ndarray, signed: bool) -> stream.model.Categorical:
    """Every machine must find the very same probabilities, so they are made without a power function."""
    lengths = code_lengths[_MAGNITUDES] if signed else code_lengths
    bits, rest = np.divmod(lengths.astype(np.int32), _LENGTH_UNITS_PER_BIT)
    return stream.model.Categorical(np.ldexp(2.0 * _LENGTH_UNITS_PER_BIT - rest, -bits), perfect=False)
