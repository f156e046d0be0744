"""Picks the backend: the fastest one that agrees with plain torch on this machine."""

from collections.abc import Callable
from typing import Literal

from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.settings import InputError

BackendName = Literal["auto", "cpu", "torch"]


def choose_backend(name: BackendName, say: Callable[[str], None] = print) -> Backend:
    """Checking a backend also compiles it, so that no later call, from whatever thread, meets the compiler."""
    from hardmine_nerf.ops.reference.backend import TorchBackend

    if name == "torch":
        say("Backend: torch (plain PyTorch), as asked.")
        return TorchBackend()
    try:
        return _checked_cpu_backend(say)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if name == "cpu":
            raise InputError(
                f"--pipeline.model.backend cpu can't run here ({cause}). "
                "Try `pip install --upgrade numba`, or use --pipeline.model.backend torch, which is much slower."
            ) from error
        say(f"Warning: using the torch backend, which is much slower, because the cpu backend failed ({cause}).")
        return TorchBackend()


def _checked_cpu_backend(say: Callable[[str], None]) -> Backend:
    from numba.core import event

    from hardmine_nerf.ops import parity
    from hardmine_nerf.ops.cpu.backend import CpuBackend
    from hardmine_nerf.ops.cpu.jit import cache_folder

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.announced:
                self.announced = True
                say(f"Compiling the CPU kernels. This takes under a minute, once; they are kept in {cache_folder()}.")

        def on_end(self, _: event.Event) -> None:
            pass

    backend = CpuBackend()
    with event.install_listener("numba:compile", Announcer()):
        parity.check_all(backend, parity.make_problem(contracted=True, rays=24))
    say(f"Backend: cpu (vectorised kernels on {backend.threads} threads); it agrees with plain PyTorch here.")
    return backend
