"""Triton kernels. Each has a twin in `ops.reference`."""
