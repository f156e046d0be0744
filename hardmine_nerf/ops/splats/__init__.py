"""The differentiable splat rasteriser: CPU kernels and their plain-torch twin."""
