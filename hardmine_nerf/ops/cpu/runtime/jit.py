"""How kernels are compiled, and where they are cached."""

import hashlib
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

from hardmine_nerf.ops import formulas, noise

# Kernels allocate nothing, so they do without Numba's reference counts, which are atomic and slow in inner loops.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_OPS = Path(__file__).parents[2]
_SHARED_SOURCES = ("formulas", "interface", "layout", "material_layout", "noise")

# Registered here and not where they stand, so that the torch backend works without Numba.
for _shared in (formulas.harmonics, formulas.stratum_mark, noise.scramble, noise.random_bits, noise.uniform):
    register_jitable(_shared)


def target_features() -> set[str]:
    chosen = numba.config.CPU_FEATURES
    listed = get_host_cpu_features() if chosen is None else chosen
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


@cache
def cache_folder(kernels: Path = _OPS / "cpu") -> Path:
    """A folder for this very source: Numba alone would miss a change in a file that a kernel only calls into."""
    shared = [*Path(__file__).parent.glob("*.py"), *(_OPS / f"{name}.py" for name in _SHARED_SOURCES)]
    digest = hashlib.sha256()
    for source in sorted([*kernels.glob("*.py"), *shared]):
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("hardmine-nerf")
    return Path(root) / f"kernels-{digest.hexdigest()[:16]}"


class _ExpendableCache(FunctionCache):
    """A damaged entry is compiled again, and one that can't be saved is used all the same."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling a damaged file can raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point from Python: it releases the GIL, and is cached on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    folder = cache_folder(Path(inspect.getfile(function)).parent)
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    with suppress(RuntimeError):  # Numba found no folder that it can write to.
        compiled._cache = _ExpendableCache(function)
    numba.config.CACHE_DIR = previous
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """A part of kernels that works on a whole tile or chunk."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A part of kernels too small to be worth a call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
