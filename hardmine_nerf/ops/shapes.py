"""Checks of the shapes that operations are given. A kernel would read past the end of a short tensor, in silence."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from torch import Tensor

from hardmine_nerf.ops.interface import (
    COARSE_CELLS,
    PATCH,
    AdamStep,
    FieldParams,
    Keep,
    Marching,
    Occupancy,
    PixelTable,
    Probing,
    Rays,
    Regularisers,
    RowGradient,
    Samples,
    Selection,
    Targets,
)
from hardmine_nerf.ops.layout import FEATURES

BackendClass = TypeVar("BackendClass", bound=type)


def checks_shapes(backend: BackendClass) -> BackendClass:
    """Makes each operation raise a ValueError that names the tensor."""
    for check in _CHECKS:
        name = check.__name__.removeprefix("_")
        setattr(backend, name, _after(check, getattr(backend, name)))
    return backend


def _after(check: Callable[..., None], operation: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(operation)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        check(*arguments, **named)
        return operation(self, *arguments, **named)

    return checked


def expect(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}")


def _field(field: FieldParams) -> None:
    expect("table", field.table, field.layout.table_rows, FEATURES)
    expect("mlp_params", field.mlp_params, field.layout.num_mlp_params)


def _draw_rays(table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> None:
    patches = table.corners.shape[0]
    expect("pixels", table.pixels, patches, PATCH * PATCH, 4)
    expect("usable", table.usable, patches, PATCH * PATCH // 8)
    expect("poses", table.poses, table.lenses.shape[0], 3, 4)
    expect("cumulative", cumulative, patches)


def _trace(field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> None:
    _field(field)
    expect("bits", occupancy.bits, occupancy.resolution**3 // 8)
    expect("nearby", occupancy.nearby, *(COARSE_CELLS,) * 3)
    count = rays.origins.shape[0]
    for name in ("origins", "directions"):
        expect(name, getattr(rays, name), count, 3)
    for name in ("nears", "fars", "offsets"):
        expect(name, getattr(rays, name), count)


def _composite(samples: Samples) -> None:
    count = samples.ray_indices.shape[0]
    expect("packed_info", samples.packed_info, samples.packed_info.shape[0], 2)
    expect("logits", samples.logits, count, 4)
    for name in ("distances", "spacings", "deltas"):
        expect(name, getattr(samples, name), count)


def _span_costs(spans: Tensor, rows: Tensor, samples: Samples) -> None:
    expect("spans", spans, spans.shape[0], 3)
    expect("rows", rows, samples.packed_info.shape[0])
    expect("distances", samples.distances, samples.ray_indices.shape[0])


def _score(samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> None:
    _composite(samples)
    rays = samples.packed_info.shape[0]
    expect("pixels", targets.pixels, rays, 4)
    expect("backgrounds", targets.backgrounds, rays, 3)
    expect("loss_weights", targets.loss_weights, rays)
    expect("gains", targets.gains, rays, 3)
    expect("costs", regularisers.costs, *samples.deltas.shape)


def _select_by_chance(scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> None:
    expect("scores", scores, scores.numel())
    expect("keys", keys, scores.numel())


def _select_count(scores: Tensor, count: int, seed: int) -> None:
    expect("scores", scores, scores.numel())


def _backward(
    field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
) -> None:
    _field(field)
    expect("gradients", gradients, *samples.logits.shape)
    expect("factors", selection.factors, selection.indices.numel())


def _adam(values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
    expect("values", values, values.shape[0], FEATURES)
    expect("moments", moments, values.shape[0], 2 * FEATURES)
    expect("the gradient's values", gradient.values, *gradient.rows.shape, FEATURES)
    expect("counts", gradient.counts, gradient.rows.shape[0])


def _log_density(field: FieldParams, positions: Tensor) -> None:
    _field(field)
    expect("positions", positions, positions.shape[0], 3)


def _probe_cells(densities: Tensor, probing: Probing) -> None:
    _pack_occupancy(densities, probing.threshold)


def _mark_cells(densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
    _pack_occupancy(densities, 0)
    _composite(samples)
    for name in ("origins", "directions"):
        expect(name, getattr(rays, name), samples.packed_info.shape[0], 3)
    expect("weights", weights, *samples.deltas.shape)


def _pack_occupancy(densities: Tensor, threshold: float) -> None:
    expect("densities", densities, *densities.shape[:1] * 3)


_CHECKS: tuple[Callable[..., None], ...] = (
    *(_draw_rays, _trace, _composite, _span_costs, _score, _select_by_chance, _select_count),
    *(_backward, _adam, _log_density, _probe_cells, _mark_cells, _pack_occupancy),
)
