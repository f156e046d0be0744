"""Finding the scene, its visible cells, and the pixels to draw."""

import bare
import numpy as np
import pytest
import torch

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.pixel_table import Photo, build_pixel_table, thumbnail
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.geometry.visibility import carve, seen_cells


def test_alpha_tells_the_kinds_apart(object_scene, open_scene):
    poses, lens, images = bare.load(open_scene)
    no_sky = [image * (np.arange(40) >= 12)[:, None, None].astype(np.uint8) for image in images]
    assert not fit_space(bare.table_of(*bare.load(object_scene))).contracted
    assert fit_space(bare.table_of(poses, lens, images)).contracted
    assert fit_space(bare.table_of(poses, lens, no_sky)).contracted
    assert not fit_space(bare.table_of(poses, lens, images), "bounded").contracted


@pytest.mark.parametrize("scene", ["object_scene", "open_scene"])
def test_the_parsers_scale_and_origin_change_nothing(request, scene):
    poses, lens, images = bare.load(request.getfixturevalue(scene))
    moved = torch.cat([poses[..., :3], poses[..., 3:] * 0.03 + 7], 2)
    tables = [bare.table_of(each, lens, images) for each in (poses, moved)]
    torch.testing.assert_close(*(fit_space(each).table_to_scene(each).poses for each in tables), atol=1e-3, rtol=0)


@pytest.mark.parametrize("fan", [0.0, 0.2])
def test_cameras_that_meet_nowhere_still_get_a_scene_ahead(fan):
    poses = torch.eye(4)[:3].repeat(5, 1, 1)
    poses[:, 0, 3] = torch.linspace(-1, 1, 5)
    poses[:, 0, 2] = -fan * poses[:, 0, 3]
    space = fit_space(bare.table_of(poses, bare.pinhole_lens(16, 16, 16), [np.full((16, 16, 4), 255, np.uint8)] * 5))
    assert space.centre[2] < -2 and space.radius > 1


def test_a_far_background_leaves_the_box_on_the_subject(open_scene):
    table = bare.table_of(*bare.load(open_scene))
    by_poses, far = fit_space(table), torch.full((len(table.corners),), 100.0)
    space = fit_space(table, depths=PatchDepths(far, far, 0 * far, len(far), False))
    assert space.centre == by_poses.centre and space.radius == pytest.approx(1.4 * by_poses.radius)


def test_only_cells_in_view_are_seen():
    pose = torch.eye(4)[None, :3]
    seen = seen_cells(bare.table_of(pose, bare.pinhole_lens(16, 16, 32), [np.zeros((16, 16, 4), np.uint8)]), True, 64)
    assert seen[:32, 32, 32].all() and not seen[40:].any() and not seen[24, 32, 60]


def test_carving_keeps_a_thin_wire_and_little_else(object_scene):
    poses, *_ = bare.load(object_scene)
    poses = torch.cat([poses[..., :3], poses[..., 3:] / 1.5], 2)
    wire = torch.linspace(-0.7, 0.7, 400)[:, None] * torch.tensor([1.0, 0.6, 0.3]) + torch.tensor([0, 0.2, 0])
    images = []
    for pose in poses:
        x, y, z = ((wire - pose[:, 3]) @ pose[:, :3]).T
        images.append(np.zeros((150, 200, 4), np.uint8))
        images[-1][(75 + 170 * y / z).long(), (100 - 170 * x / z).long()] = 30
    kept = carve(
        bare.table_of(poses, bare.pinhole_lens(200, 150, 170), images), torch.ones((64,) * 3, dtype=torch.bool)
    )
    assert kept[tuple(((wire + 1) * 32).long().flip(1).T)].all()
    assert kept.float().mean() < 0.02


def test_draws_are_even_over_usable_pixels_of_mixed_sizes(cpu):
    photos, lenses = [], [bare.pinhole_lens(37, 20, 30), bare.pinhole_lens(9, 33, 30)]
    for view, lens in enumerate(lenses):
        y, x = np.mgrid[: lens.height, : lens.width]
        photos.append(Photo(np.stack([x, y, 0 * x + view, 0 * x], -1).astype(np.uint8), x < 13))
    table = build_pixel_table(torch.eye(4)[:3].repeat(2, 1, 1), lenses, photos)
    batch = cpu.draw_rays(table, None, 400_000, 0.0, 0)
    used = batch.targets.loss_weights > 0
    pixels, counts = batch.targets.pixels[used].unique(dim=0, return_counts=True)
    assert len(table.corners) == 2 + 3 and len(pixels) == 13 * 20 + 9 * 33
    assert counts.max() < 1.5 * counts.min()
    x, y, view, _ = batch.targets.pixels[used].float().T
    expected = torch.stack([x + 0.5 - (18.5 - 14 * view), (10 + 6.5 * view) - y - 0.5, 0 * x - 30], 1)
    torch.testing.assert_close(batch.rays.directions[used], torch.nn.functional.normalize(expected, dim=1))


def test_a_thumbnail_is_every_fourth_pixel(object_scene):
    poses, lens, images = bare.load(object_scene)
    assert torch.equal(thumbnail(bare.table_of(poses, lens, images), 3), torch.from_numpy(images[3][::4, ::4].copy()))
