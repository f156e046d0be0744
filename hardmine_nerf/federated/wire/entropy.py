"""Entropy coding of the row masks and the quantised values, in one ANS stream (Duda 2013, arXiv:1311.2540)."""

import numpy as np
from constriction import stream

LARGEST = 31
"""Of the quantised values' magnitudes."""
_LENGTH_UNITS_PER_BIT = 8
_MAGNITUDES = np.abs(np.arange(-LARGEST, LARGEST + 1))


def encode(masks: list[np.ndarray], groups: list[np.ndarray]) -> tuple[bytes, bytes]:
    """The models, and the stream. A mask's model is its count, and a group's each magnitude's code length."""
    counts = np.array([np.count_nonzero(mask) for mask in masks], "<u4")
    code_lengths = np.array([_code_lengths(group) for group in groups], np.uint8)
    coder = stream.stack.AnsCoder()
    for group, own in zip(groups[::-1], code_lengths[::-1], strict=True):  # It is a stack.
        coder.encode_reverse(group.astype(np.int32) + LARGEST, _group_model(own))
    for mask, count in zip(masks[::-1], counts[::-1].tolist(), strict=True):
        if count:
            coder.encode_reverse(mask.astype(np.int32), _mask_model(count, len(mask)))
    return counts.tobytes() + code_lengths.tobytes(), coder.get_compressed().astype("<u4").tobytes()


def decode(
    models: bytes, coded: bytes, mask_lengths: tuple[int, ...], per_row: int, other_lengths: list[int]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each mask is followed up by a group with `per_row` numbers for each kept row. Raises `ValueError`."""
    counts = np.frombuffer(models, "<u4", len(mask_lengths)).tolist()
    lengths = [per_row * count for count in counts] + other_lengths
    code_lengths = np.frombuffer(models, np.uint8, offset=4 * len(counts)).reshape(len(lengths), LARGEST + 1)
    coder, masks = stream.stack.AnsCoder(np.frombuffer(coded, "<u4").astype(np.uint32)), []
    for count, length in zip(counts, mask_lengths, strict=True):
        if count > length:
            raise ValueError("too many rows")
        masks.append(coder.decode(_mask_model(count, length), length) > 0 if count else np.zeros(length, bool))
        if np.count_nonzero(masks[-1]) != count:
            raise ValueError("other rows than it counts")
    groups = [
        coder.decode(_group_model(own), length) - LARGEST for own, length in zip(code_lengths, lengths, strict=True)
    ]
    if not coder.is_empty():
        raise ValueError("more than its rows need")
    return masks, groups


def _code_lengths(group: np.ndarray) -> np.ndarray:
    counts = np.bincount(np.abs(group).astype(np.int64), minlength=LARGEST + 1) + 1e-3
    counts[0] *= 2  # The other magnitudes have two signs.
    return np.minimum(np.round(_LENGTH_UNITS_PER_BIT * np.log2(counts.max() / counts)), 255)


def _group_model(code_lengths: np.ndarray) -> stream.model.Categorical:
    """Every machine must find the very same probabilities, so they are made without a power function."""
    bits, rest = np.divmod(code_lengths[_MAGNITUDES].astype(np.int32), _LENGTH_UNITS_PER_BIT)
    return stream.model.Categorical(np.ldexp(2.0 * _LENGTH_UNITS_PER_BIT - rest, -bits), perfect=False)


def _mask_model(count: int, length: int) -> stream.model.Categorical:
    return stream.model.Categorical(np.array([length - count, count], np.float64), perfect=False)
