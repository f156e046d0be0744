"""Picks the backend: the fastest one that agrees with plain torch on this machine."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from hardmine_nerf.ops import parity
from hardmine_nerf.ops.gpu_needs import triton_lacks
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.ops.layout import FieldLayout
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.settings import InputError

BackendName = Literal["auto", "cpu", "triton", "tcnn", "torch", "rehearsal"]
Say = Callable[[str], None]

_ON_CPU_KERNELS = ("cpu", "rehearsal")
_REMEDIES = {
    "cpu": "Try `pip install --upgrade numba`, or use --pipeline.model.backend torch, which is much slower",
    "triton": "Run `hardmine-nerf doctor` to see what Triton lacks, or leave out the flag",
    "tcnn": "It needs an NVIDIA GPU, tinycudann (conda-forge's tiny-cuda-nn) and nvcc for nerfacc, "
    "which builds only with CUDA 12 and a torch for CUDA 12. Install those, or leave out the flag",
    "rehearsal": "It needs the cpu backend's kernels",
}


def choose_backend(
    name: BackendName,
    say: Say = print,
    device: torch.device | str | None = None,
    like: FieldLayout | None = None,
    trains: bool = True,
) -> Backend:
    """Checking a backend also compiles it, so that no later call, from whatever thread, meets the compiler.

    Args:
        device: The one on offer; by default a GPU if there is one. The backend may still settle for the CPU.
        like: A field whose networks the check should copy, as GPU kernels are compiled for their sizes.
        trains: Without it, only the CPU kernels that render are checked, which starts a second sooner.
    """
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if name == "torch":
        say(f"Backend: torch (plain PyTorch) on {device}, as asked.")
        return TorchBackend(device)
    candidates = ["triton", "cpu"] if device.type == "cuda" else ["cpu"]
    for candidate in candidates if name == "auto" else [name]:
        try:
            if candidate in _ON_CPU_KERNELS:
                return _checked_cpu_backend(candidate, say, trains)
            return _checked_gpu_backend(candidate, say, device, like)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip()[-400:]}"
            if name != "auto":
                raise InputError(
                    f"--pipeline.model.backend {name} can't run here ({cause}). {_REMEDIES[name]}"
                ) from error
            say(f"Warning: using a much slower backend, because the {candidate} backend failed ({cause}).")
    return TorchBackend(device)


@contextmanager
def limited_torch_threads(backend: str) -> Iterator[None]:
    """Keeps torch to one thread beside the CPU kernels: after each operation, its idle threads spin on their cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if backend in _ON_CPU_KERNELS else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def announcing_compilation(say: Say, notice: str) -> Iterator[None]:
    """Says it once, if Numba has to compile anything."""
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.announced:
                self.announced = True
                say(notice)

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


def _checked_gpu_backend(name: str, say: Say, device: torch.device, like: FieldLayout | None) -> Backend:
    if device.type != "cuda":
        raise RuntimeError("there is no NVIDIA GPU in use")
    backend: Backend
    if name == "tcnn":
        from hardmine_nerf.ops.tcnn import TcnnBackend

        backend = TcnnBackend(device)
    else:
        if lacks := triton_lacks():
            raise RuntimeError(f"it lacks {'; '.join(lacks)}")
        from hardmine_nerf.ops.gpu.backend import TritonBackend

        backend = TritonBackend(device, say=say)
    say(f"Checking the {name} backend. The first time, its kernels take a few minutes to compile.")
    small = parity.SMALL_LAYOUT
    if like is not None:
        small = dataclasses.replace(
            small, num_levels=like.num_levels, hidden_dim=like.hidden_dim, colour_layers=like.colour_layers
        )
    for contracted in (False, True):
        parity.check_all(backend, parity.make_problem(contracted, layout=small, device=device))
    say(f"Backend: {name} on {torch.cuda.get_device_name(device)}; it agrees with plain PyTorch here.")
    return backend


def _checked_cpu_backend(name: str, say: Say, trains: bool) -> Backend:
    from hardmine_nerf.ops.cpu.backend import CpuBackend
    from hardmine_nerf.ops.cpu.runtime.cores import default_threads
    from hardmine_nerf.ops.cpu.runtime.jit import cache_folder
    from hardmine_nerf.ops.rehearsal import RehearsalBackend

    backend: Backend = CpuBackend() if name == "cpu" else RehearsalBackend(say)
    notice = f"Compiling the CPU kernels. This takes under a minute, once; they are kept in {cache_folder()}."
    with announcing_compilation(say, notice):
        problem = parity.make_problem(contracted=True, rays=24)
        for check in (parity.check_all,) if trains else (parity.check_trace, parity.check_compositing):
            check(backend, problem)
    say(f"Backend: {name} (vectorised kernels on {default_threads()} threads); it agrees with plain PyTorch here.")
    return backend
