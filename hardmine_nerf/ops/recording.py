"""Records a step on the CPU with the limits of a CUDA graph: its numbers are baked in, and its tensors stay put."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_ATEN = torch.ops.aten


class Recording(TorchDispatchMode):
    """Notes each of torch's operations while it is entered. Kernels, which torch doesn't see, go through `launch`."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Callable[..., Any], tuple, dict[str, Any], Any]] = []
        self._in_kernel = False

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if not self._in_kernel and _needs_host(operation, args):
            raise RuntimeError(f"{operation} would wait for the host")
        outputs = operation(*args, **kwargs or {})
        if not (self._in_kernel or operation.is_view):
            self._calls.append((operation, args, kwargs or {}, outputs))
        return outputs

    def launch(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        self._in_kernel = True
        try:
            outputs = kernel(*arguments)
        finally:
            self._in_kernel = False
        self._calls.append((kernel, arguments, {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self) -> None:
        for function, arguments, named, outputs in self._calls:
            for recorded, fresh in zip(_tensors(outputs), _tensors(function(*arguments, **named)), strict=True):
                if recorded.data_ptr() != fresh.data_ptr():
                    recorded.copy_(fresh)


def _needs_host(operation: Any, arguments: tuple) -> bool:
    if operation is _ATEN.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    reads = torch.Tag.data_dependent_output in operation.tags or torch.Tag.dynamic_output_shape in operation.tags
    return reads or operation is _ATEN.lift_fresh.default


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _tensors(each)
