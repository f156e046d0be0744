"""One of the original NeRF's MLPs on a flat list of samples, in chunks that stay in the cache."""

import math
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad, softplus

_POSITION_OCTAVES, _DIRECTION_OCTAVES = 10, 4
POSITION_INPUTS, DIRECTION_INPUTS = 3 + 6 * _POSITION_OCTAVES, 3 + 6 * _DIRECTION_OCTAVES
_DENSITY_UNIT = 10.0
"""Per scene radius. The paper's scenes are several radii across, in units that make its densities small."""
_EMPTY_LOGIT = -9.0
_NEGLIGIBLE = 0.01
"""Of the samples' mean gradient. So those below it add up to less than this part of all."""
_CPU_CHUNK = 2048
"""Every chunk is this long, as oneDNN compiles a kernel for each shape that it meets."""

Layers = list[tuple[Tensor, Tensor]]
"""Matrix and bias of the trunk's layers, and then of the density, feature, view and colour layer."""


def fastest_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, as elsewhere it is slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


def densities(layers: Layers, points: Float[Tensor, "samples 3"], dtype: torch.dtype) -> Float[Tensor, " samples"]:
    *trunk, last = ((matrix.to(dtype), bias.to(dtype)) for matrix, bias in layers[:-3])
    logits = [_layer(_trunk(trunk, chunk), *last) for chunk in _chunks(points)]
    return _density(torch.cat(logits)[: len(points), 0].float())


def radiance(
    layers: Layers,
    points: Float[Tensor, "samples 3"],
    directions: Float[Tensor, "rays 3"],
    ray_indices: Int[Tensor, " samples"],
    dtype: torch.dtype,
) -> tuple[Float[Tensor, " samples"], Float[Tensor, "3 samples"]]:
    """The feature layer has no activation, so it is folded into the view layer."""
    density, (features, feature_bias), (view, view_bias), colour = layers[-4:]
    by_features, by_direction = view.split([len(features), DIRECTION_INPUTS], 1)
    folded = by_features @ features, view_bias + by_features @ feature_bias
    parameters = [part for layer in (*layers[:-4], density, folded, colour) for part in layer]
    per_ray = _positional_encoding(directions, _DIRECTION_OCTAVES, torch.float32) @ by_direction.T
    logits = _Logits.apply(points, ray_indices, dtype, per_ray, *parameters)
    return _density(logits[0]), logits[1:].sigmoid()


class _Logits(torch.autograd.Function):
    """Keeps no activations. The backward pass makes them again, but not for occluded or empty samples."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, ray_indices: Tensor, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        per_ray, *parameters = ctx.inputs = [each.detach().to(dtype) for each in inputs]
        ctx.samples = points, ray_indices
        chunks = zip(_chunks(points), _chunks(ray_indices), strict=True)
        logits = [_logits(chunk, per_ray.index_select(0, rays), parameters) for chunk, rays in chunks]
        return torch.cat(logits, 1)[:, : len(points)].float()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        sizes = upstream[0].abs().sum(0)
        kept = (sizes >= _NEGLIGIBLE * sizes.mean()).nonzero()[:, 0]
        per_ray, *parameters = ctx.inputs
        sums = [torch.zeros_like(each, dtype=torch.float32) for each in ctx.inputs]
        parts = (_chunks(each.index_select(0, kept)) for each in (*ctx.samples, upstream[0].T))
        for points, rays, grad_logits in zip(*parts, strict=True):
            leaves = [each.detach().requires_grad_() for each in (per_ray.index_select(0, rays), *parameters)]
            with torch.enable_grad():
                logits = _logits(points, leaves[0], leaves[1:])
            grad_views, *gradients = torch.autograd.grad(logits, leaves, grad_logits.T.to(logits.dtype))
            sums[0].index_add_(0, rays, grad_views.float())
            for total, gradient in zip(sums[1:], gradients, strict=True):
                total += gradient
        return None, None, None, *sums


def _logits(points: Tensor, by_direction: Tensor, parameters: list[Tensor]) -> Float[Tensor, "4 samples"]:
    *trunk, density, view, colour = zip(parameters[::2], parameters[1::2], strict=True)
    hidden = _trunk(trunk, points)
    seen = _layer(hidden, *view).add_(by_direction).relu_()
    return torch.cat([_layer(hidden, *density).T, _layer(seen, *colour).T])


def _chunks(values: Tensor) -> tuple[Tensor, ...]:
    if values.device.type != "cpu":
        return (values,)
    return pad(values, (0, 0) * (values.ndim - 1) + (0, -len(values) % _CPU_CHUNK)).split(_CPU_CHUNK)


def _layer(inputs: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    """Faster than `linear`, which first fills its output with the bias."""
    return (inputs @ matrix.T).add_(bias)


def _trunk(trunk: Layers, points: Tensor) -> Tensor:
    hidden = _positional_encoding(points * (math.pi / 2), _POSITION_OCTAVES, trunk[0][0].dtype)
    for layer in trunk:
        hidden = _layer(hidden, *layer).relu_()
    return hidden


def _positional_encoding(vectors: Tensor, octaves: int, dtype: torch.dtype) -> Tensor:
    """Positional encoding (Mildenhall et al. 2020, eq. 4), made column by column, which vectorises."""
    columns = vectors.T.contiguous()
    angles = (columns * 2.0 ** torch.arange(octaves, device=vectors.device)[:, None, None]).flatten(0, 1)
    return torch.cat([columns, angles.sin(), angles.cos()]).to(dtype).T


def _density(logits: Tensor) -> Tensor:
    """A softplus where the paper has a ReLU, which at its learning rate can die for good."""
    logits = logits - 2
    if logits.requires_grad:
        # Space that is already empty is pushed no further, or a thin object would sink with it and never return.
        empty = logits < _EMPTY_LOGIT
        logits.register_hook(lambda gradient: gradient.masked_fill(empty & (gradient > 0), 0))
    return _DENSITY_UNIT * softplus(logits + (_EMPTY_LOGIT - logits).relu().detach())
