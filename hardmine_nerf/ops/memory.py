"""Allocation of the large arrays that kernels read at random."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line. Unlike torch, numpy asks for huge pages, which spare most TLB misses."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def table_zeros(rows: int, columns: int, device: torch.device | str = "cpu") -> Tensor:
    return torch.from_numpy(aligned_empty((rows, columns), np.float32)).zero_().to(device)
