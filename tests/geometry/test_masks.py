"""Masks that training ignores: what no training ray reaches is empty, and nothing else is."""

import bare
import numpy as np
import pytest
import torch

from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.object_masks import object_hull
from hardmine_nerf.geometry.pixel_table import Photo, build_pixel_table
from hardmine_nerf.geometry.space import fit_space, locate_scene
from hardmine_nerf.geometry.visibility import seen_cells
from hardmine_nerf.radiance.renderer import render

ROWS, COLUMNS = np.mgrid[:40, :40]
RIM = np.hypot(ROWS - 19.5, COLUMNS - 19.5) < 18


def masked_table(scene, mask_of):
    poses, lens, images = bare.load(scene)
    opaque = (np.dstack([image[..., :3], np.full_like(image[..., 3], 255)]) for image in images)
    return build_pixel_table(poses, [lens] * len(poses), map(Photo, opaque, map(mask_of, images, range(len(poses)))))


def hull_of(table, distance=None):
    space, depths = fit_space(table), None
    if distance:
        far = torch.full((len(table.corners),), distance)
        depths = PatchDepths(far, far, 0 * far, len(far))
    return object_hull(space.table_to_scene(table), space, torch.ones((32,) * 3, dtype=torch.bool), depths)


def test_no_fog_surrounds_an_object_that_the_masks_hold(cpu, tmp_path):
    write_scene(scene := tmp_path / "scene", size=96, train_views=16, test_views=2)
    learner = bare.train(bare.make_learner(masked_table(scene, lambda image, _: image[..., 3] > 0), cpu), 250)
    poses, lens, images = bare.load(scene, "test")
    for view, image in enumerate(images):
        opaque = render(learner.parts.scene, *bare.view_rays(bare.table_of(poses, lens, images), view)).opacities > 0.5
        alpha = torch.from_numpy(image[..., 3].flatten())
        assert opaque[alpha == 0].float().mean() < 0.3 and opaque[alpha == 255].float().mean() > 0.98


def test_an_objects_masks_are_recognised_despite_the_errors_of_stereo(tmp_path):
    write_scene(scene := tmp_path / "scene", size=96, train_views=16, test_views=1)
    table = masked_table(scene, lambda image, _: image[..., 3] > 0)
    space, depths = locate_scene(table, None)
    everywhere = torch.ones((64,) * 3, dtype=torch.bool)
    assert depths is not None and object_hull(space.table_to_scene(table), space, everywhere, depths) is not None


@pytest.mark.parametrize(
    ("mask_of", "distance"),
    [
        (lambda _, view: abs(COLUMNS - 2 * view) > 4, None),
        (lambda *_: ROWS > 18, None),
        (lambda *_: RIM, None),
        (lambda _, view: RIM & (abs(COLUMNS - 2 * view) > 2), 100.0),
    ],
    ids=["passer-by", "sky", "rim", "rim and passer-by"],
)
def test_other_masks_leave_the_surroundings(open_scene, mask_of, distance):
    assert hull_of(masked_table(open_scene, mask_of), distance) is None


def test_a_hand_before_the_object_cuts_nothing_off(object_scene):
    whole = hull_of(masked_table(object_scene, lambda image, _: image[..., 3] > 0))
    hand = masked_table(object_scene, lambda image, view: (image[..., 3] > 0) & ((view != 3) | (COLUMNS > 24)))
    assert whole.any() and (hull_of(hand) & whole).sum() > 0.9 * whole.sum()


def test_cells_that_only_masked_pixels_see_are_unseen():
    rgba, lower_half = np.full((128, 128, 4), 255, np.uint8), np.mgrid[:128, :128][0] >= 64
    tables = (
        build_pixel_table(torch.eye(4)[None, :3], [bare.pinhole_lens(128, 128, 64)], [Photo(rgba, usable)])
        for usable in (None, lower_half)
    )
    plain, masked = (seen_cells(table, False, 64) for table in tables)
    assert plain[4, 52, 32] and not masked[:16, 44:].any() and torch.equal(masked[:32, :32], plain[:32, :32])
