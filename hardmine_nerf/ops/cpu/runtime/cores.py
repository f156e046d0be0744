"""How many threads to work on. It imports no Numba, as finding poses asks too."""

import os

import torch


def default_threads() -> int:
    """Torch's count, which is the physical cores or OMP_NUM_THREADS, within those that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(torch.get_num_threads(), allowed)
