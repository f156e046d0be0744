"""While the poses are being found, a thread imports modules and loads the kernels, or other processes compile them."""

import importlib
import os
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numba
import torch

from hardmine_nerf import ops
from hardmine_nerf.ops.cpu.runtime.jit import cache_folder
from hardmine_nerf.progress import Bar

_KINDS = ("cpu", "splats")
_SWITCH_SECONDS = 2e-4
"""With Python's 5 ms, the importing thread would hold up each of the main thread's short calls into OpenCV."""


@contextmanager
def warming_up(modules: Sequence[str]) -> Iterator[Callable[[], None]]:
    """Gives a function that waits for it. Whatever fails here fails again, and is explained, where it is needed."""
    with ExitStack() as stack:
        children = [stack.enter_context(_compiling(kind)) for kind in _KINDS if not _mark(kind).exists()]
        importer = ThreadPoolExecutor(1)
        stack.callback(importer.shutdown, cancel_futures=True)
        stack.callback(sys.setswitchinterval, usual := sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        tasks: list[Future] = [importer.submit(importlib.import_module, name) for name in modules]
        if not children and not torch.cuda.is_available():  # Compiling in the thread would hold up a Ctrl-C.
            tasks += [importer.submit(_run_kernels, kind) for kind in _KINDS]

        def finish() -> None:
            with Bar("Getting ready") as bar:
                bar.show(None, "only the first scan takes this long" if children else "")
                wait(tasks)
                sys.setswitchinterval(usual)
                for child in children:
                    child.wait()

        yield finish


def _mark(kind: str) -> Path:
    """Numba compiles anew for each install, and each version of itself."""
    source = Path(ops.__file__)
    install = repr((source, source.stat().st_mtime, numba.__version__))
    return cache_folder(source.parent / kind) / f"compiled-{zlib.crc32(install.encode()):08x}"


@contextmanager
def _compiling(kind: str) -> Iterator[subprocess.Popen]:
    path = [os.path.abspath(each) for each in sys.path]  # `python -m` would put the current folder first.
    code = f"import sys; sys.path[:] = {path!a}; from {__name__} import compile_kernels; compile_kernels({kind!a})"
    words = [sys.executable, *["-B"] * sys.dont_write_bytecode, "-c", code]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.kill()


def _run_kernels(kind: str) -> None:
    from hardmine_nerf.ops.backends import choose_backend
    from hardmine_nerf.ops.splats.rasteriser import Rasteriser
    from hardmine_nerf.splats import refining

    if kind == "cpu":
        choose_backend("auto", say=lambda _: None)
    else:
        refining.compile_kernels(Rasteriser())


def compile_kernels(kind: str) -> None:
    """In a child, which ends when its input does: that is, with its parent."""
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    _run_kernels(kind)
    with suppress(OSError):
        _mark(kind).parent.mkdir(parents=True, exist_ok=True)
        _mark(kind).touch()
    os._exit(0)
