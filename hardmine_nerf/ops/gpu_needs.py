"""What a machine lacks for the GPU backends, each with its remedy."""

import ctypes
import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

OLDEST_TRITON, ITS_TORCH = (3, 3), "2.7"
"""An older one can't index a tuple in a kernel."""


def triton_lacks() -> list[str]:
    lacks = []
    if not torch.cuda.is_available():
        lacks.append(f"an NVIDIA GPU that torch can use ({unused_gpu() or 'see that nvidia-smi works'})")
    elif torch.cuda.get_device_capability() < (7, 5):
        lacks.append("a GPU of compute capability 7.5 or later")
    if importlib.util.find_spec("triton") is None:
        lacks.append("the triton package (torch's CUDA builds bring it on Linux; on Windows, use WSL 2)")
    elif tuple(map(int, importlib.import_module("triton").__version__.split(".")[:2])) < OLDEST_TRITON:
        lacks.append(f"Triton {'.'.join(map(str, OLDEST_TRITON))} or later (pip install 'torch>={ITS_TORCH}')")
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        lacks.append("a C compiler for its launcher (apt-get install gcc)")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        lacks.append("Python's headers (apt-get install python3-dev)")
    return lacks


def unused_gpu() -> str | None:
    """Why this build of torch can't use the machine's NVIDIA driver, if there is one."""
    if not (driver := _driver_version()):
        return None
    major, minor = driver // 1000, driver % 1000 // 10
    remedy = f"a torch for CUDA {major} from https://pytorch.org/get-started/locally"
    if torch.version.cuda is None:
        return f"this torch is a build without CUDA. Install {remedy}"
    if int(torch.version.cuda.partition(".")[0]) > major:
        return (
            f"this torch needs a driver for CUDA {torch.version.cuda}, and the NVIDIA driver is for {major}.{minor}. "
            f"Upgrade the driver, or install {remedy}"
        )
    return None


def _driver_version() -> int:
    """The newest CUDA that it serves, as 1000 * major + 10 * minor. 0 without a driver."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value
