"""A machine whose GPU can't be used is told why, and a run that asked for the CPU gets it."""

from types import SimpleNamespace

import pytest
import torch

from hardmine_nerf.federated.transport.ray_transport import gpu_share
from hardmine_nerf.ops import gpu_needs


@pytest.mark.parametrize(
    ("driver", "build", "advice"),
    [
        (12040, "13.0", "needs a driver for CUDA 13.0, and the NVIDIA driver is for 12.4. Upgrade the driver, or"),
        (13000, None, "a build without CUDA. Install a torch for CUDA 13"),
        (12020, "12.8", None),
        (0, "13.0", None),
    ],
)
def test_a_driver_that_torch_cannot_use_has_a_remedy(monkeypatch, driver, build, advice):
    def answer(version):
        version._obj.value = driver

    monkeypatch.setattr(gpu_needs.ctypes, "CDLL", lambda name: SimpleNamespace(cuDriverGetVersion=answer))
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert (gpu_needs.unused_gpu() is None) == (advice is None)
    assert (advice or "nvidia-smi") in gpu_needs.triton_lacks()[0]


def test_a_triton_too_old_for_the_kernels_is_named(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("triton"), "__version__", "3.2.0")
    assert any("or later (pip install 'torch>=" in each for each in gpu_needs.triton_lacks())


@pytest.mark.parametrize(
    ("free", "clients", "share"), [(0, 2, 0), (1, 3, 0.333), (2, 3, 0.5), (1.5, 2, 0.5), (0.5, 2, 0.25)]
)
def test_clients_share_only_the_free_gpus(free, clients, share):
    assert gpu_share(free, clients) == share
