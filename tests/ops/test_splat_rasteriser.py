"""The splat kernels against their plain-torch twin, and both against gsplat's own pictures."""

import pytest
import torch
from generated_splats import CAMERA, random_splats
from safetensors.torch import load_file

from hardmine_nerf.ops.splats import reference
from hardmine_nerf.ops.splats.blocks import pack, unpack
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.ops.splats.render import render_splats, splat_renderer


def values_and_gradients(render, splats, camera):
    leaves = Splats(*(part.clone().requires_grad_() for part in splats))
    image = render(leaves, camera)
    generator = torch.Generator().manual_seed(1)
    sum((part * torch.randn(part.shape, generator=generator)).sum() for part in image[:2]).backward()
    return image, [leaf.grad for leaf in leaves]


@pytest.mark.parametrize(("count", "degree", "size"), [(1, 0, 0.5), (61, 1, 0.03), (203, 2, 0.1), (90, 3, 0.6)])
def test_the_kernels_agree_with_the_twin(count, degree, size):
    splats = random_splats(count, degree, size)
    image, gradients = values_and_gradients(render_splats, splats, CAMERA)
    expected, expected_gradients = values_and_gradients(reference.render_splats, splats, CAMERA)
    assert expected.opacities.max() > 0.2
    for ours, theirs in zip(image, expected, strict=True):
        # Rounding decides a few pixels that lie at an alpha of just 1/255.
        assert ((ours - theirs).abs() > 3e-4 * theirs.max()).float().mean() < 2e-3
    for name, ours, theirs in zip(Splats._fields, gradients, expected_gradients, strict=True):
        assert (ours - theirs).norm() < 3e-3 * theirs.norm(), name


@pytest.mark.parametrize("render", [render_splats, reference.render_splats])
@pytest.mark.parametrize("case", ["tiny_case", "basic_case"])
def test_it_draws_what_gsplat_draws(shared_data, case, render):
    stored = load_file(shared_data / "splats" / f"{case}.safetensors")
    splats = Splats(*(stored[name] for name in ("means", "scales", "quats", "opacities", "coeffs")))
    pose = torch.tensor([[1, 0, 0, 0.123], [0, -1, 0, 0.456], [0, 0, -1, -8]])
    image = render(splats, PinholeCamera(pose, 61.5, 61.5, 61.5, 41, 123, 82))
    ours = torch.cat([image.colours, image.opacities[..., None]], 2)
    torch.testing.assert_close(ours, stored["out_img"], atol=1e-5, rtol=0)


def test_the_result_is_the_same_on_any_number_of_threads():
    blocks, upstream = pack(random_splats(3000, 2, 0.05)), torch.randn(CAMERA.height, CAMERA.width, 3).numpy()
    results = [
        (*each.draw(blocks, CAMERA), each.gradients(blocks, CAMERA, upstream, upstream[..., 0].copy()))
        for each in map(Rasteriser, (1, 3))
    ]
    for one, other in zip(*results, strict=True):
        assert (one == other).all()


def test_buffers_carry_nothing_from_one_picture_to_the_next():
    splats = random_splats(500, 1, 0.1)
    draw = splat_renderer(splats)
    draw(CAMERA._replace(width=130, height=90))
    assert all(map(torch.equal, draw(CAMERA), render_splats(splats, CAMERA)))


def test_splats_that_are_not_numbers_are_not_drawn():
    splats = random_splats(40, 1, 0.2)
    splats.means[0], splats.means[1, 0], splats.log_scales[2], splats.quats[3] = torch.nan, torch.inf, torch.nan, 0
    splats.opacity_logits[4] = torch.nan
    assert all(map(torch.equal, render_splats(splats, CAMERA), render_splats(splats.take(slice(5, None)), CAMERA)))


def test_no_splats_give_an_empty_picture():
    assert not any(part.any() for part in render_splats(random_splats(0, 2, 0.1), CAMERA))


def test_blocks_hold_the_splats_unchanged():
    splats = random_splats(13, 3, 0.1)
    assert all(map(torch.equal, unpack(pack(splats), 13), splats))


def test_a_wrong_shape_is_named():
    splats = random_splats(5, 1, 0.1)
    with pytest.raises(ValueError, match=r"quats must have the shape \[5, 4\]"):
        render_splats(splats._replace(quats=splats.quats[:4]), CAMERA)
