"""Buffers that outlive a call, so that a step touches no fresh pages."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from hardmine_nerf.ops.memory import aligned_empty


class Workspace:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._buffers: dict[str, np.ndarray] = {}
        self._views: dict[str, np.ndarray] = {}

    def take(self, name: str, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        """The buffer of that name, with whatever it last held, or zeros."""
        if (view := self._views.get(name)) is not None and view.shape == shape:
            return view
        size = math.prod(shape)
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            buffer = self._buffers[name] = aligned_empty((size + size // 4,), dtype)
            buffer.fill(0)
        view = self._views[name] = buffer[:size].reshape(shape)
        return view

    def clear(self, name: str) -> None:
        self._buffers[name].fill(0)


def as_array(tensor: Tensor) -> np.ndarray:
    """The tensor's memory as kernels need it."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
