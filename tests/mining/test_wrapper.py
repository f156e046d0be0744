"""SampleMiner around a small network."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from hardmine_nerf.mining.wrapper import SampleMiner

SAMPLES = 200


@pytest.fixture
def field():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4))


@pytest.fixture
def points(field):
    return torch.randn(SAMPLES, 3, requires_grad=True)


@pytest.fixture
def upstream(points):
    return torch.randn(SAMPLES, 4) * torch.rand(SAMPLES, 1) ** 4


def gradients(miner, field, points, upstream):
    field.zero_grad()
    points.grad = None
    (field(points) if miner is None else miner(field, points)).backward(upstream)
    return [part.grad for part in (points, *field.parameters())]


@pytest.mark.parametrize("chunk_size", [None, 33])
@pytest.mark.parametrize("input_learns", [True, False])
def test_full_share_is_exact(field, points, upstream, chunk_size, input_learns):
    points.requires_grad_(input_learns)
    mined = gradients(SampleMiner(1, chunk_size=chunk_size), field, points, upstream)
    torch.testing.assert_close(mined, gradients(None, field, points, upstream))


def test_several_inputs_and_outputs(field, points):
    codes, views = nn.Embedding(5, 4), torch.randint(5, (SAMPLES,))

    def both(points, views):
        values = field(points) * codes(views)
        return values[:, :3], values[:, 3], views + 1

    found = []
    for call in (both, lambda *inputs: SampleMiner(1, chunk_size=64)(both, *inputs)):
        codes.zero_grad()
        _, second, third = call(points, views)
        (second.square() * third).sum().backward()
        found.append(codes.weight.grad)
    torch.testing.assert_close(*found)


def test_paper_rule_keeps_hard_samples_without_reweighting(field, points, upstream):
    miner = SampleMiner()
    miner.rule.tau = 8.0
    mined = gradients(miner, field, points, upstream)
    kept, norms = mined[0].any(1), upstream.norm(dim=1)
    assert int(kept.sum()) == miner.rule.count(SAMPLES) == round(miner.last_share * SAMPLES)
    assert norms[kept].mean() > 2 * norms[~kept].mean()
    torch.testing.assert_close(mined, gradients(None, field, points, upstream * kept[:, None]))


def test_samples_without_a_gradient_are_not_run_again(field, points, upstream):
    upstream[7:] = 0
    gradients(miner := SampleMiner(), field, points, upstream)
    assert miner.last_share == 7 / SAMPLES


def test_fixed_share_is_unbiased(field, points, upstream):
    miner, exact = SampleMiner(0.25), gradients(None, field, points, upstream)[1]
    draws = torch.stack([gradients(miner, field, points, upstream)[1] for _ in range(2000)])
    standard_error = draws.std(0).norm() / len(draws) ** 0.5
    assert (draws.mean(0) - exact).norm() < 2.5 * standard_error < 0.06 * exact.norm()
    assert miner.last_share == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize("share", [None, 0.3])
@pytest.mark.parametrize("samples", [0, SAMPLES])
def test_nothing_to_learn(field, points, share, samples):
    miner = SampleMiner(share, chunk_size=64)
    assert gradients(miner, field, points[:samples].detach(), torch.zeros(samples, 4)) == [None] * 5
    assert miner.rule.tau == 1


@pytest.mark.parametrize("share", [None, 0.3, 1])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_non_finite_score_is_skipped_with_a_warning(field, points, upstream, share, bad):
    upstream[3, 1], miner = bad, SampleMiner(share)
    with pytest.warns(UserWarning, match="not finite"):
        assert gradients(miner, field, points, upstream) == [None] * 5
    assert miner.rule.tau == 1


def test_half_precision_is_repeated_and_shows_its_overflow(field, points, upstream):
    upstream[3, 1], kinds = torch.inf, []
    field.register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    with torch.autocast("cpu", torch.float16):
        outputs = SampleMiner()(field, points)
    outputs.backward(upstream.half())
    assert kinds == [torch.float16] * 2
    assert not field[2].bias.grad.isfinite().all()


def test_passes_through_without_gradients(field, points):
    with torch.no_grad():
        assert SampleMiner(chunk_size=8)(lambda same: same, points) is points


def test_state_resumes_the_selection(field, points, upstream):
    first, second = SampleMiner(seed=5), SampleMiner()
    gradients(first, field, points, upstream)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert second.rule.tau == first.rule.tau > 1
    torch.testing.assert_close(gradients(first, field, points, upstream), gradients(second, field, points, upstream))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda field, points: SampleMiner(0), "share must be above 0"),
        (lambda field, points: SampleMiner(torch.nan), "share must be above 0"),
        (lambda field, points: SampleMiner(chunk_size=0), "chunk_size must be at least 1"),
        (lambda field, points: SampleMiner()(field), "one row for each sample"),
        (lambda field, points: SampleMiner()(field, points, points[:5]), "one row for each sample"),
        (lambda field, points: SampleMiner()(lambda x: x.sum(0), points), r"200 rows, not shape \(3,\)"),
        (lambda field, points: SampleMiner()(lambda x: {"rgb": x}, points), "not dict"),
        (lambda field, points: SampleMiner(score=lambda _, g: g[0])(field, points).sum().backward(), "score must"),
    ],
)
def test_misuse_is_explained(field, points, misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(field, points)


def test_documented_example_learns_without_nerfstudio():
    page = (Path(__file__).parents[2] / "docs" / "mining-api.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    checks = "import sys; assert loss < 0.08 and 'nerfstudio' not in sys.modules, loss"
    subprocess.run([sys.executable, "-c", example + checks], check=True)
