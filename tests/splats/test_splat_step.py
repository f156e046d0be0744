"""The fused training step against plain torch, and the properties of relocation."""

import math

import numpy as np
import pytest
import torch
from generated_splats import CAMERA, random_splats

from hardmine_nerf.ops.splats import adam, reference, reference_step
from hardmine_nerf.ops.splats.blocks import from_blocks
from hardmine_nerf.ops.splats.interface import HARMONIC_0, Splats
from hardmine_nerf.ops.splats.loss import IGNORED, TileLoss
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.splats.refining import FULL_RATES
from hardmine_nerf.splats.relocation import Population, halves, relocate

STILL = adam.SplatStep(*[0.0] * 8, min_pixels=1e-6, max_pixels=1e6, max_stretch=1e6)


def random_photo():
    rgba = np.random.default_rng(0).integers(0, 256, (CAMERA.height, CAMERA.width, 4), np.uint8)
    rgba[:20, :, 3], rgba[:6, :30] = 255, 255
    words = np.minimum(rgba, rgba[..., 3:]).view(np.int32)[..., 0].copy()
    words[10:23, 40:51] = IGNORED
    return words


def stepped(splats, loss, step=STILL, corner=(0, 0), steps=1):
    population, rasteriser = Population.of(splats), Rasteriser(2)
    for _ in range(steps):
        losses = rasteriser.learn(population.blocks, population.state, CAMERA, random_photo(), corner, loss, step)
    return population, losses


def gradients_of(population):
    """After one step, Adam's first moments are a share of them."""
    return from_blocks(population.state, population.size)[:, : adam.SECOND_MOMENTS] / (1 - adam.BETA1)


def faint_splats():
    """So that no tile goes dark, which the twin knows nothing of."""
    splats = random_splats(120, 2, 0.15)
    return splats._replace(opacity_logits=splats.opacity_logits.clamp(max=0) - 0.5, harmonics=splats.harmonics * 0.6)


@pytest.mark.parametrize("corner", [(0, 0), (3, 1)])
def test_the_fused_loss_and_its_gradients_agree_with_the_twin(corner):
    loss = TileLoss((0.9, 1.0, 1.2), 0.05, 0.7, seed=5)
    population, (mean_loss, _) = stepped(faint_splats(), loss, corner=corner)
    leaves = Splats(*(part.requires_grad_() for part in Population.of(faint_splats()).splats()))
    losses = reference_step.tile_losses(
        reference.render_splats(leaves, CAMERA), torch.from_numpy(random_photo()), corner, loss
    )
    losses.sum().backward()
    assert mean_loss == pytest.approx(losses.mean().item(), rel=1e-4)
    ours = gradients_of(population)
    for columns, theirs in (
        (ours[:, :3], leaves.means.grad),
        (ours[:, 3:6], leaves.log_scales.grad),
        (ours[:, 10], leaves.opacity_logits.grad),
        (ours[:, 11:], leaves.harmonics.grad[:, 0] / HARMONIC_0),
    ):
        assert (columns - theirs).norm() < 5e-3 * theirs.norm()


def test_adams_step_agrees_with_the_twin():
    population, _ = stepped(faint_splats(), TileLoss(), FULL_RATES, steps=2)
    before, state = population.splats(), from_blocks(population.state, population.size)
    gradients = gradients_of(stepped(before, TileLoss())[0])
    order = torch.cdist(before.means, Population.of(before).splats().means).argmin(1)
    Rasteriser(2).learn(population.blocks, population.state, CAMERA, random_photo(), (0, 0), TileLoss(), FULL_RATES)
    moved = gradients[order].any(1)
    expected = reference_step.adam_step(before, state, gradients[order], CAMERA, FULL_RATES)
    assert 30 < moved.sum() < len(moved)
    for ours, theirs, old in zip(population.splats(), expected, before, strict=True):
        torch.testing.assert_close(ours[moved], theirs[moved], atol=2e-4, rtol=1e-4)
        assert torch.equal(ours[~moved], old[~moved])


def test_mining_tiles_leaves_the_expected_gradient_unchanged():
    photo, splats = random_photo(), faint_splats()
    photo[photo != IGNORED] |= np.int32(-1 << 24)
    splats = splats._replace(log_scales=splats.log_scales + 1)

    def mean_gradient(easy_loss):
        total = 0
        for seed in range(150):
            population, loss = Population.of(splats), TileLoss(easy_loss=easy_loss, seed=seed)
            Rasteriser(1).learn(population.blocks, population.state, CAMERA, photo, (0, 0), loss, STILL)
            total = total + gradients_of(population)[:, 10:]
        return total

    whole, mined = mean_gradient(0.0), mean_gradient(0.8)
    assert 0 < (mined - whole).norm() < 0.05 * whole.norm()


def test_no_step_leaves_a_needle():
    splats = random_splats(100, 1, 0.05)
    splats.log_scales[:, 0] += 4
    population, _ = stepped(splats, TileLoss(), FULL_RATES)
    _, middle, largest = population.splats().log_scales[gradients_of(population).any(1)].sort(1).values.T
    assert len(middle) > 30 and (largest - middle).max() <= math.log(FULL_RATES.max_stretch) + 1e-5


def test_halves_lie_to_either_side_along_the_longest_axis():
    splats = random_splats(50, 1, 0.1)
    one, other = halves(splats)
    torch.testing.assert_close((one.means + other.means) / 2, splats.means)
    own = ((one.means - splats.means)[:, None] @ reference.rotation_matrices(splats.quats))[:, 0].abs()
    assert torch.equal(own.argmax(1), splats.log_scales.argmax(1)) and own.median(1).values.max() < 1e-5
    assert (one.log_scales < splats.log_scales).all()


@pytest.mark.parametrize("wanted", [60, 100, 120])
def test_relocation_drops_the_unused_and_splits_the_blamed(wanted):
    splats, state = random_splats(100, 1, 0.1), torch.ones(100, adam.STATE_ROWS)
    state[:, adam.PIXELS_PER_UNIT], state[:, adam.TOTAL_WEIGHT] = 1000, torch.arange(100) + 1
    state[:, adam.TOTAL_BLAME] = torch.arange(100) + 1
    after = relocate(Population.of(splats, state), wanted, saw_every_view=True).splats()
    stays = (splats.means[:, None] == after.means).all(2).any(1)
    assert after.size == wanted and not stays[0] and stays[50] and stays[99] == (wanted == 60)


def test_a_splat_that_no_view_has_had_the_chance_to_show_is_kept():
    splats = random_splats(100, 1, 0.1)
    assert relocate(Population.of(splats), 100, saw_every_view=False).size == 100
