"""How kernels are declared, and the arithmetic that they share with the other backends."""

import types
from collections.abc import Callable
from typing import Any, TypeAlias

import triton
import triton.language as tl

from hardmine_nerf.ops import formulas, noise

Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor


def kernel(function: Callable[..., None]) -> Any:
    """An entry point. Triton would otherwise compile it anew for a count that is 1 or a multiple of 16."""
    counts = [name for name, kind in function.__annotations__.items() if kind is tl.int32]
    return triton.jit(function, do_not_specialize=counts)


def _shared(function: Callable[..., Any], **calls: Any) -> Any:
    """Triton wants its language, and compiled forms of all that a function calls, among that function's globals."""
    annotations = dict.fromkeys(("Key", "Value", "Whole"), Block)
    names = {"__name__": function.__module__, "tl": tl, **annotations, **calls}
    return triton.jit(types.FunctionType(function.__code__, names))


harmonics = _shared(formulas.harmonics)
stratum_mark = _shared(formulas.stratum_mark)
random_bits = _shared(noise.random_bits, scramble=_shared(noise.scramble))
uniform = _shared(noise.uniform, random_bits=random_bits)

INFINITY = tl.constexpr(float("inf"))
MAX_WAVES = tl.constexpr(8)
_MAX_LOG_DENSITY = tl.constexpr(formulas.MAX_LOG_DENSITY)


@triton.jit
def density_of(log_density: Block) -> Block:
    return tl.exp(tl.where(log_density > _MAX_LOG_DENSITY, _MAX_LOG_DENSITY, log_density))


@triton.jit
def wave_range(wave_sizes: Pointer, wave: Block, capacity: Block) -> tuple[Block, Block]:
    """The tape entries of one wave, given the size of each wave so far."""
    waves = tl.arange(0, MAX_WAVES)
    sizes = tl.load(wave_sizes + waves, waves <= wave, 0)
    return tl.sum(tl.where(waves < wave, sizes, 0)), tl.minimum(tl.sum(sizes), capacity)
