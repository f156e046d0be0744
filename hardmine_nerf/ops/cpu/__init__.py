"""Numba kernels with explicit vectors. Each has a twin in `ops.reference`."""
