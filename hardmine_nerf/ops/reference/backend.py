"""The `torch` backend."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.formulas import LAST_POSITION, SEEN_WEIGHT, THRESHOLD_ROUNDS, harmonics
from hardmine_nerf.ops.interface import (
    AdamStep,
    Batch,
    FieldGradient,
    FieldParams,
    Keep,
    Marching,
    Occupancy,
    PixelTable,
    Probing,
    Rays,
    RowGradient,
    Samples,
    Selection,
)
from hardmine_nerf.ops.layout import Mlp
from hardmine_nerf.ops.noise import random_bits, uniform
from hardmine_nerf.ops.reference import pixels
from hardmine_nerf.ops.reference.compositing import Compositing, density
from hardmine_nerf.ops.reference.field import encode, run_mlp
from hardmine_nerf.ops.reference.marching import Candidates, march, ranks, to_unit_cube
from hardmine_nerf.ops.reference.occupancy import fade_and_rank, nearby_cells
from hardmine_nerf.ops.shapes import checks_shapes

_FIRST_WAVE = 8


class _Saved(NamedTuple):
    positions: Tensor
    directions: Tensor


@checks_shapes
class TorchBackend(Compositing):
    """See `interface.Backend`. It keeps no activations: the gradient pass always runs the field again."""

    name, half_precision, points_per_chunk = "torch", False, 1 << 15

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def defer(self, chore: Callable[[], object]) -> None:
        chore()

    def draw_rays(self, table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
        return pixels.draw_rays(table, cumulative, count, near, seed)

    def march(self, occupancy: Occupancy, marching: Marching, rays: Rays) -> Candidates:
        return march(occupancy, marching, rays)

    def encode(self, field: FieldParams, positions: Tensor) -> Tensor:
        return encode(field, positions)

    def run_mlp(self, mlp: Mlp, mlp_params: Tensor, values: Tensor) -> Tensor:
        return run_mlp(mlp, mlp_params, values)

    def geometry(self, field: FieldParams, positions: Tensor) -> Float[Tensor, "samples 16"]:
        """The density network's outputs, of which the first is the log-density."""
        return self.run_mlp(field.layout.density_mlp, field.mlp_params, self.encode(field, positions))

    def shade(self, field: FieldParams, features: Tensor, directions: Tensor) -> Float[Tensor, "samples 4"]:
        """The logits of samples with the given `geometry`."""
        inputs = torch.cat([features, torch.stack(harmonics(*directions.unbind(1)), 1)], 1)
        return torch.cat([self.run_mlp(field.layout.colour_mlp, field.mlp_params, inputs)[:, :3], features[:, :1]], 1)

    @torch.no_grad()
    def trace(self, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> Samples:
        found = self.march(occupancy, marching, rays)
        places, owners = ranks(found.ray_indices), found.ray_indices
        logits, kept = found.deltas.new_zeros(len(owners), 4), torch.zeros_like(owners, dtype=torch.bool)
        depths = torch.zeros_like(rays.nears)
        waiting, evaluated, wave_end = torch.arange(len(owners), device=owners.device), 0, _FIRST_WAVE
        # In waves of doubling length, so that little behind a surface is evaluated.
        while len(waiting):
            for wave in waiting[places[waiting] < wave_end].split(self.points_per_chunk):
                features = self.geometry(field, found.positions[wave])
                densities = density(features[:, 0])
                dense = ~(densities < marching.min_density)
                thickness = densities * found.deltas[wave] * dense
                in_front = depths[owners[wave]] + self.sum_in_front(thickness, owners[wave])
                seen = dense & ~((-in_front).exp() < marching.min_transmittance)
                kept[wave] = seen
                logits[wave[seen]] = self.shade(field, features[seen], rays.directions[owners[wave[seen]]])
                depths.index_add_(0, owners[wave], thickness)
                evaluated += len(wave)
            alive = (-depths).exp() >= marching.min_transmittance
            waiting, wave_end = waiting[(places[waiting] >= wave_end) & alive[owners[waiting]]], 2 * wave_end
        found = Candidates(*(part[kept] for part in found))
        counts = torch.bincount(found.ray_indices, minlength=len(depths))
        packed_info = torch.stack([counts.cumsum(0) - counts, counts], 1).int()
        saved = _Saved(found.positions, rays.directions[found.ray_indices])
        along = (found.distances, found.spacings, found.deltas)
        return Samples(packed_info, found.ray_indices.int(), logits[kept], *along, evaluated, saved)

    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        """Poisson sampling, with chances min(1, score / threshold). Dividing by them keeps the gradient unbiased."""
        threshold = float("inf")
        for _ in range(THRESHOLD_ROUNDS):
            below = scores < threshold
            total, certain = float(scores[below].sum()), int((~below).sum())
            if total <= 0 or certain >= expected:
                break
            threshold = total / (expected - certain)
        noise = uniform(torch.arange(len(scores), device=scores.device) if keys is None else keys.long(), seed)
        indices = (noise * threshold < scores).nonzero()[:, 0]
        return Selection(indices, (threshold / scores[indices]).clamp(min=1))

    def select_count(self, scores: Tensor, count: int, seed: int) -> Selection:
        """In proportion to the scores, without replacement (Efraimidis and Spirakis 2006). Nothing is reweighted."""
        waits = -uniform(torch.arange(len(scores), device=scores.device), seed).log()
        return Selection((scores / waits).topk(count, sorted=False).indices.sort().values, scores.new_ones(count))

    @torch.enable_grad()
    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        table, mlp_params = field.table.detach().requires_grad_(), field.mlp_params.detach().requires_grad_()
        field, chosen = field._replace(table=table, mlp_params=mlp_params), selection.indices
        positions = samples.saved.positions[chosen].requires_grad_(to_positions)
        logits = self.shade(field, self.geometry(field, positions), samples.saved.directions[chosen])
        logits.backward(gradients[chosen] * selection.factors[:, None])
        assert table.grad is not None and mlp_params.grad is not None
        rows = table.grad.any(1).nonzero()[:, 0]
        grad_rows = RowGradient(rows[None].int(), table.grad[rows][None], rows.new_full((1,), len(rows)))
        return FieldGradient(grad_rows, mlp_params.grad, positions.grad)

    @torch.no_grad()
    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        for listed, sums, count in zip(gradient.rows, gradient.values, gradient.counts.tolist(), strict=True):
            rows, g = listed[:count].long(), sums[:count]
            moves = (g != 0) & (g * g).isfinite()
            old_mean, old_square = moments[rows].chunk(2, 1)
            mean, square = old_mean.lerp(g, 1 - step.beta1), old_square.lerp(g * g, 1 - step.beta2)
            moments[rows] = torch.cat([mean.where(moves, old_mean), square.where(moves, old_square)], 1)
            values[rows] -= (step.rate * mean / (square.sqrt() + step.epsilon)).where(moves, 0)

    @torch.no_grad()
    def log_density(self, field: FieldParams, positions: Tensor) -> Tensor:
        chunks = positions.nan_to_num(0).clamp(0, LAST_POSITION).split(self.points_per_chunk)
        return torch.cat([self.geometry(field, chunk)[:, 0] for chunk in chunks])

    def probe_cells(self, densities: Tensor, probing: Probing) -> tuple[Tensor, Tensor]:
        groups, turn = fade_and_rank(densities, probing).view(-1, 8), probing.turn
        side, axes = len(densities), torch.arange(3, device=densities.device)
        phases = random_bits(torch.arange(len(groups), device=densities.device), 0)[:, None] + turn
        due = (phases % torch.where(groups > 0, *probing.periods) == 0) & (groups >= 0)
        cells = due.flatten().nonzero()
        return cells[:, 0], (cells // side**axes % side + uniform(cells * 3 + axes, turn)) / side

    def mark_cells(self, densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
        owners, side, flat = samples.ray_indices, len(densities), densities.view(-1)
        points = rays.origins[owners] + samples.distances[:, None] * rays.directions[owners]
        x, y, z = (to_unit_cube(contracted, points).nan_to_num(0) * side).long().unbind(1)
        cells, found = (z * side + y) * side + x, density(samples.logits[:, 3])
        flat.scatter_reduce_(0, cells, found.where((weights > SEEN_WEIGHT) & (flat[cells] >= 0), -torch.inf), "amax")

    def pack_occupancy(self, densities: Tensor, threshold: float) -> Occupancy:
        occupied = densities >= threshold
        bits = (occupied.view(-1, 8) << torch.arange(8, device=densities.device)).sum(1).to(torch.uint8)
        return Occupancy(len(densities), bits, nearby_cells(occupied))
