"""Compares a backend with the `torch` one, operation by operation, on a small seeded problem."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from hardmine_nerf.ops.interface import (
    PATCH,
    AdamStep,
    Backend,
    FieldGradient,
    FieldParams,
    Keep,
    Marching,
    PixelTable,
    Probing,
    Rays,
    Regularisers,
    Samples,
    Selection,
)
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.compositing import sum_by_ray

SMALL_LAYOUT = FieldLayout(num_levels=5, log2_hashmap_size=10, base_res=4, max_res=32, hidden_dim=32, colour_layers=2)
_TWIN = TorchBackend()


class Disagreement(RuntimeError):
    """A backend's result differs from its twin's by more than rounding."""


class Problem(NamedTuple):
    field: FieldParams
    densities: Tensor
    """An occupancy grid, to be cut at 1."""
    table: PixelTable
    marching: Marching
    rays: int
    seed: int


def make_problem(
    contracted: bool,
    rays: int = 77,
    layout: FieldLayout = SMALL_LAYOUT,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Problem:
    """A rough field in a patchy grid, seen by two cameras: some rays turn opaque, some don't, and some are empty."""
    generator = torch.Generator().manual_seed(seed)

    def spread(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator) * 2 - 1

    def random_bytes(*shape: int) -> Tensor:
        return torch.randint(256, shape, generator=generator, dtype=torch.uint8)

    mlp_params = spread(layout.num_mlp_params) * 2 / layout.hidden_dim**0.5
    field = FieldParams(
        layout, spread(layout.table_rows, FEATURES).to(device) * 20, mlp_params.to(device), layout.num_levels
    )
    blobs = torch.nn.functional.interpolate(spread(1, 1, 4, 4, 4), size=64)[0, 0] > 0
    lattice = torch.tensor([0, 0, 0, 0, 0, 0, -1, 0]) + spread(12, 8) * torch.tensor([0.1] * 4 + [0.8, 0.8, 0, 0])
    table = PixelTable(
        pixels=random_bytes(4, PATCH * PATCH, 4),
        usable=random_bytes(4, PATCH * PATCH // 8) | 0xEE,
        corners=torch.tensor([[0, 0, 0], [0, PATCH, 0], [1, 0, 0], [1, 0, PATCH]], dtype=torch.int32),
        poses=torch.tensor(
            [[[1, 0, 0, 0.1], [0, 1, 0, 0], [0, 0, 1, 2]], [[0, 0, 1, 0.7], [1, 0, 0, 0], [0, 1, 0, 0]]]
        ),
        lenses=torch.tensor([[0, 2, 1, 2 * PATCH, PATCH], [6, 1, 2, PATCH, 2 * PATCH]]),
        lattice=lattice,
    )
    densities = spread(64, 64, 64) * 0.9 + 0.7 + blobs * 2 - 1
    return Problem(field, densities.to(device), table.to(device), Marching(contracted, 0.017, 0.3, 0.01), rays, seed)


def check_all(backend: Backend, problem: Problem) -> None:
    """Raises `Disagreement`. It runs every kernel, and so also compiles them all."""
    for check in CHECKS:
        check(backend, problem)


def check_rays(backend: Backend, problem: Problem) -> None:
    for cumulative in (None, torch.tensor([5, 5, 900, 1000], device=backend.device)):
        ours, twins = (
            b.draw_rays(problem.table, cumulative, problem.rays, 0.05, problem.seed) for b in (backend, _TWIN)
        )
        _agree("drawing rays", *((*batch.rays, *batch.targets[:3], *batch[2:]) for batch in (ours, twins)))


def check_occupancy(backend: Backend, problem: Problem) -> None:
    ours, twins = (b.pack_occupancy(problem.densities, 1.0) for b in (backend, _TWIN))
    _agree("packing the occupancy grid", ours[1:], twins[1:])
    probing, faded = Probing(1.0, (128, 512), problem.seed, 2.0, 0.9), [problem.densities.clone() for _ in range(2)]
    probes, twin_probes = backend.probe_cells(faded[0], probing), _TWIN.probe_cells(faded[1], probing)
    _agree("probing cells", (*probes, faded[0]), (*twin_probes, faded[1]))
    densities = ((b.log_density(problem.field, twin_probes[1]),) for b in (backend, _TWIN))
    _agree("the density", *densities, tolerance=1e-2 if backend.half_precision else 1e-4)


def check_trace(backend: Backend, problem: Problem) -> None:
    ours, twins = trace_both(backend, problem, Keep.NOTHING)
    _agree(
        "marching and the field",
        ours.without_padding()[:6],
        twins[:6],
        tolerance=2e-2 if backend.half_precision else 2e-3,
    )


def check_compositing(backend: Backend, problem: Problem) -> None:
    samples = trace_both(backend, problem, Keep.NOTHING)[0]
    _agree("compositing", backend.composite(samples), _TWIN.composite(samples))
    targets = _TWIN.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed).targets
    # Of both signs, and about as strong as the pixel's loss.
    for gains, costs in product(
        (None, 0.5 + targets.backgrounds.flip(0)), (None, 0.03 * (7 * samples.distances).sin())
    ):
        inputs = (samples, targets._replace(gains=gains), problem.marching.step_size, Regularisers(0.05, 1.5, costs))
        _agree("the loss and its gradient", backend.score(*inputs), _TWIN.score(*inputs), tolerance=1e-3)


def check_span_costs(backend: Backend, problem: Problem) -> None:
    rays = torch.arange(problem.rays, dtype=torch.int32, device=backend.device)
    distances = torch.linspace(0, 9, 3 * len(rays), device=backend.device)
    packed_info, owners = torch.stack([3 * rays, 0 * rays + 3], 1), rays.repeat_interleave(3)
    samples = Samples(packed_info, owners, distances[:, None].expand(-1, 4), distances, distances, distances, 0, None)
    spans = torch.tensor([[-0.5, 0.2, 1], [0.6, 0.7, 5], [-50, 50, 0], [1, 50, 0]], device=backend.device)
    _agree("the depth prior", *(b.span_costs(spans, rays.long() * 3 % 4, samples) for b in (backend, _TWIN)))


def check_marking(backend: Backend, problem: Problem) -> None:
    samples = trace_both(backend, problem, Keep.NOTHING)[1]
    rays = _TWIN.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed).rays
    ours, twins = (problem.densities.clamp(max=0.5) for _ in range(2))
    for each, densities in ((backend, ours), (_TWIN, twins)):
        each.mark_cells(densities, problem.marching.contracted, rays, samples, _TWIN.composite(samples).weights)
    # Rounding can put a sample on either side of a cell's wall.
    if (differ := int((~torch.isclose(ours, twins, rtol=1e-4)).sum())) > 2 + problem.rays // 50:
        raise Disagreement(f"marking cells: {differ} differ from plain torch's")


def check_selection(backend: Backend, problem: Problem) -> None:
    scores = (
        torch.randn(3 * problem.rays, generator=torch.Generator().manual_seed(problem.seed)).relu().to(backend.device)
        ** 3
    )
    for keys in (None, torch.arange(len(scores), dtype=torch.int32, device=backend.device) // 3):
        ours, twins = (b.select_by_chance(scores, keys, len(scores) / 5, problem.seed) for b in (backend, _TWIN))
        _agree("selection", tuple(part[ours.factors > 0] for part in ours), twins)
    _agree("selection", *(b.select_count(scores + 1e-6, len(scores) // 5, problem.seed) for b in (backend, _TWIN)))


def check_learning(backend: Backend, problem: Problem) -> None:
    field, generator = problem.field, torch.Generator().manual_seed(problem.seed)
    for keep in (Keep.ENCODINGS, Keep.ACTIVATIONS):
        ours, twins = trace_both(backend, problem, keep)
        # As small as a real batch's, which half precision can't hold unscaled.
        upstream = torch.randn(twins.logits.shape, generator=generator).to(backend.device) * 1e-7
        chosen = (torch.rand(len(upstream), generator=generator) < 0.7).nonzero()[:, 0]
        selection = Selection(
            chosen.to(backend.device), 1 + torch.rand(len(chosen), generator=generator).to(backend.device)
        )
        expected = _by_part(field.layout, _TWIN.backward(field, twins, upstream, selection, True))
        upstream = torch.nn.functional.pad(upstream, (0, 0, 0, len(ours.logits) - len(upstream)))
        for to_positions in (False, True):
            gradient = backend.backward(field, ours, upstream, selection, to_positions)
            for name, part in _by_part(field.layout, gradient).items():
                # A ReLU input that rounds to the other side of zero changes one sample's gradient outright.
                tolerance = 0.15 if backend.half_precision else 2e-2
                _agree(f"the gradient of {name}", (part,), (expected[name],), tolerance=tolerance)
    moments = torch.rand(len(field.table), 2 * FEATURES, generator=generator).to(backend.device)
    results = [(field.table.clone(), moments.clone()) for _ in range(2)]
    for each, (values, each_moments) in zip((backend, _TWIN), results, strict=True):
        each.adam(
            values,
            each_moments,
            gradient.table._replace(values=gradient.table.values * 1e7),
            AdamStep(0.5, 0.9, 0.99, 1e-15),
        )
    _agree("Adam", *results)


def _by_part(layout: FieldLayout, gradient: FieldGradient) -> dict[str, Tensor]:
    """In one norm, a large level or matrix would hide a small one that is wholly wrong."""
    levels = gradient.table.to_dense(layout.table_rows).split([level.rows for level in layout.levels])
    shapes = layout.density_mlp.shapes + layout.colour_mlp.shapes
    matrices = gradient.mlp_params.split([outputs * inputs for outputs, inputs in shapes])
    return {
        **{f"level {index}": level for index, level in enumerate(levels)},
        **{f"matrix {index}": matrix for index, matrix in enumerate(matrices)},
        **({} if gradient.positions is None else {"the positions": gradient.positions}),
    }


CHECKS = (
    check_rays,
    check_occupancy,
    check_trace,
    check_compositing,
    check_span_costs,
    check_marking,
    check_selection,
    check_learning,
)


def trace_both(backend: Backend, problem: Problem, keep: Keep) -> tuple[Samples, Samples]:
    """Rounding can put a sample on either side of a cell's wall or a threshold, so the odd ray may be left out."""
    rays = _TWIN.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed).rays
    occupancy = _TWIN.pack_occupancy(problem.densities, 1.0)

    def trace(rays: Rays) -> tuple[Samples, Samples]:
        ours, twins = (b.trace(problem.field, occupancy, problem.marching, rays, keep) for b in (backend, _TWIN))
        return ours, twins

    ours, twins = trace(rays)
    # A ray can also lose one sample and gain another, which only their distances show.
    sums = [sum_by_ray(each.distances, each) for each in (ours.without_padding(), twins)]
    differ = (ours.packed_info[:, 1] != twins.packed_info[:, 1]) | (
        (sums[0] - sums[1]).abs() > problem.marching.step_size / 2 + 1e-3 * sums[1].abs() * problem.marching.contracted
    )
    if differ.sum() > (2 + problem.rays // 8 if backend.half_precision else 1 + problem.rays // 100):
        raise Disagreement(
            f"marching gives other samples than plain torch on {int(differ.sum())} of {len(differ)} rays"
        )
    return trace(rays._replace(fars=rays.nears.where(differ, rays.fars))) if differ.any() else (ours, twins)


def _agree(what: str, *ours_and_twins: tuple, tolerance: float = 1e-4) -> None:
    for index, (result, expected) in enumerate(zip(*ours_and_twins, strict=True)):
        if result.shape != expected.shape or result.dtype != expected.dtype:
            raise Disagreement(
                f"{what}: result {index} is {result.dtype} {list(result.shape)}, "
                f"and in plain torch {expected.dtype} {list(expected.shape)}"
            )
        if result.is_floating_point():
            result, expected = (values.nan_to_num(torch.nan, posinf=-1) for values in (result, expected))
            same = (result - expected).norm() <= tolerance * expected.norm()
        else:
            same = (result == expected).all()
        if not same:
            raise Disagreement(
                f"{what}: result {index} differs from plain torch's by up to {(result - expected).abs().max():.3g}"
            )
