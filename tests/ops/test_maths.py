"""The plain-torch twins against outside facts and their own properties."""

import math

import nerfacc
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hardmine_nerf.mining.rules import PaperRule
from hardmine_nerf.ops.formulas import harmonics, stratum_mark
from hardmine_nerf.ops.interface import FieldParams, RowGradient, Samples
from hardmine_nerf.ops.layout import FieldLayout, Level
from hardmine_nerf.ops.noise import random_bits, uniform
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.compositing import Compositing
from hardmine_nerf.ops.reference.field import corners, encode
from hardmine_nerf.ops.reference.marching import contract, uncontract
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.optimizer import BETAS, EPSILON, SparseAdam

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def even_samples(seed, rays=5, each=9, step=0.1):
    spacings = (torch.arange(each) * step).repeat(rays)
    packed_info = torch.stack([torch.arange(rays) * each, torch.full((rays,), each)], 1)
    indices, deltas = torch.arange(rays).repeat_interleave(each), torch.full_like(spacings, step)
    return Samples(packed_info, indices, 2 * normal(seed, rays * each, 4), spacings + 1, spacings, deltas, 0, None)


def test_layout_is_tiny_cuda_nns():
    layout = FieldLayout(16, 19, 16, 2048, 64, 2)
    assert [level.side for level in layout.levels] == [16, 23, 31, 43, 59] + [0] * 11
    assert [level.rows for level in layout.levels[:6]] == [4096, 12168, 29792, 79512, 205384, 2**19]
    assert 2 * layout.table_rows == 12_196_240
    eight = FieldLayout(8, 19, 16, 2048, 64, 2)
    assert (eight.density_mlp.size, eight.colour_mlp.size) == (3072, 7168)


def test_corner_rows_follow_the_published_rules():
    position = torch.tensor([[0.26, 0.51, 0.99]])
    assert corners(Level(99.0, 0, 1024, 7), position)[0][0, 0] == 7 + (26 ^ 50 * 2654435761 ^ 98 * 805459861) % 1024
    assert corners(Level(3.0, 4, 64, 0), position)[0][0, 7] == (2 + 3 * 4 + 4 * 16) % 64


@given(seeds)
def test_encoding_a_constant_table_gives_the_constant(seed):
    layout = FieldLayout(4, 8, 4, 64, 16, 1)
    field = FieldParams(layout, torch.full((layout.table_rows, 4), 3.0), torch.empty(0), 3)
    features = encode(field, normal(seed, 20, 3).sigmoid())
    torch.testing.assert_close(features, torch.tensor([3.0] * 12 + [0.0] * 4).expand(20, 16))


def test_harmonics_are_orthonormal():
    index = torch.arange(20_000, dtype=torch.float64)
    z, angle = 1 - (2 * index + 1) / len(index), index * math.pi * (3 - 5**0.5)
    basis = torch.stack(harmonics((1 - z * z).sqrt() * angle.cos(), (1 - z * z).sqrt() * angle.sin(), z))
    torch.testing.assert_close(basis @ basis.T * 4 * math.pi / len(z), torch.eye(16).double(), atol=1e-3, rtol=0)


@given(seeds, st.floats(0.01, 50))
def test_uncontract_undoes_contract(seed, scale):
    points = normal(seed, 30, 3).double() * scale
    assert contract(points).abs().max() < 2
    torch.testing.assert_close(uncontract(contract(points)), points)


@given(seeds)
def test_compositing_is_nerfaccs(seed):
    samples = even_samples(seed)
    starts, logits = samples.distances.view(5, 9), samples.logits.view(5, 9, 4)
    weights = nerfacc.render_weight_from_density(starts, starts + 0.1, logits[..., 3].exp())[0]
    rendering = Compositing().composite(samples)
    torch.testing.assert_close(rendering.colours, nerfacc.accumulate_along_rays(weights, logits[..., :3].sigmoid()))
    torch.testing.assert_close(rendering.opacities, weights.sum(1))
    halfway = (weights.cumsum(1) < weights.sum(1, keepdim=True) / 2).sum(1)
    torch.testing.assert_close(rendering.depths, starts[0, halfway])


@given(seeds)
def test_distortion_is_the_sum_over_pairs(seed):
    samples = even_samples(seed)
    weights = Compositing().sample_weights(samples)
    w, s = weights.view(5, 9), samples.spacings.view(5, 9)
    pairs = (w[:, :, None] * w[:, None] * (s[:, :, None] - s[:, None]).abs()).sum((1, 2))
    torch.testing.assert_close(Compositing().distortion(samples, weights, 0.1), pairs + (w * w).sum(1) * 0.1 / 3)


@given(seeds)
def test_noise_is_even_and_alike_for_integers_and_tensors(seed):
    values = uniform(torch.arange(20_000), seed)
    assert values[123].item() == uniform(123, seed) and values.min() > 0 and values.max() < 1
    assert (values.histc(10, 0, 1) - 2000).abs().max() < 220
    assert abs(torch.corrcoef(torch.stack([values, uniform(torch.arange(20_000), seed + 1)]))[0, 1]) < 0.04


@given(st.integers(1, 2**22), st.integers(1, 2**38), seeds)
def test_strata_stay_in_order_and_in_range(count, total, seed):
    indices = torch.tensor([0, count // 2, count - 1]).unique()
    marks = stratum_mark(indices, count, total, random_bits(indices, seed))
    assert marks.min() >= 0 and marks.max() < total and (marks.diff() >= 0).all()


def test_selection_by_chance_is_unbiased_and_keeps_its_share(cpu):
    scores, totals, rounds = (2 * normal(0, 200)).exp(), torch.zeros(200), 4000
    kept = 0
    for seed in range(rounds):
        selection = cpu.select_by_chance(scores, None, 50, seed)
        totals[selection.indices] += selection.factors / rounds
        kept += len(selection.indices)
    assert kept / rounds == pytest.approx(50, rel=0.01)
    assert ((totals - 1).abs() * scores).sum() < 0.01 * scores.sum()


def test_a_single_draw_follows_the_scores(cpu):
    scores = torch.tensor([0.0, 1, 2, 5])
    drawn = torch.cat([cpu.select_count(scores, 1, seed).indices for seed in range(4000)])
    torch.testing.assert_close(drawn.bincount() / 4000, scores / 8, atol=0.025, rtol=0)


def test_the_papers_tau_and_count():
    rule = PaperRule()
    assert rule.count(1000) == 500
    assert rule.observe(torch.tensor([3.0] * 4 + [0.0] * 96))
    assert rule.tau == pytest.approx(0.99 + 0.01 * 5)
    assert not any(rule.observe(torch.tensor(bad)) for bad in ([], [0.0], [1, torch.nan], [1, torch.inf]))
    assert rule.tau == pytest.approx(1.04)
    for rule.tau, count in ((8, 125), (100, 50)):
        assert rule.count(1000) == count


def test_sparse_adam_on_every_row_is_adam():
    field = HashField(FieldLayout(2, 8, 4, 8, 16, 1), torch.Generator().manual_seed(0))
    twin = field.table.detach().clone().requires_grad_()
    ours, stock = SparseAdam(field, TorchBackend(), 0.01), torch.optim.Adam([twin], 0.01, BETAS, EPSILON)
    for step in range(5):
        twin.grad = normal(step, *twin.shape)
        field.table_gradient, field.weights.grad = RowGradient.of_all_rows(twin.grad), torch.zeros_like(field.weights)
        ours.step()
        stock.step()
    torch.testing.assert_close(field.table, twin)
