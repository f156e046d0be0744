"""Depths from sparse points, the scene's box, and the prior that they give."""

import dataclasses

import bare
import halls
import numpy as np
import pytest
import torch

from hardmine_nerf.geometry.cameras import circles_a_subject, stray_cameras
from hardmine_nerf.geometry.depth_maps import PatchDepths, estimate_depths, patch_depths
from hardmine_nerf.geometry.pixel_table import Lens, lattice_pixels, patch_rays
from hardmine_nerf.geometry.points import PointCloud, SeenPoints
from hardmine_nerf.geometry.space import fit_space, locate_scene
from hardmine_nerf.geometry.stereo import find_points
from hardmine_nerf.geometry.visibility import carve
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Samples
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.depth_prior import DepthPrior
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.parts import Parts

SHOTS = [halls.room, halls.forward_facing, halls.survey, halls.drive]


def depth_errors(hall, depths):
    return (depths.distances / hall.distances(*patch_rays(hall.table, slice(None)))).log()


def learner_for(hall, backend, points, **settings):
    space, depths = locate_scene(hall.table, points)
    scene = Scene(dataclasses.replace(bare.SMALL, **settings), space, backend, 1)
    return Learner(Parts.around(scene, len(hall.poses)), hall.table, MiningSettings(samples_per_step=4000), 1, depths)


@pytest.mark.parametrize("tracks", [True, False])
@pytest.mark.parametrize("shoot", SHOTS)
def test_patches_get_the_depth_of_their_wall(shoot, tracks):
    hall = shoot()
    assert depth_errors(hall, patch_depths(hall.table, hall.points(tracks=tracks))).abs().median() < 0.15


def test_tracks_hide_the_points_of_the_next_room():
    hall = halls.forward_facing()
    behind = torch.cartesian_prod(torch.linspace(-9, 9, 40), torch.tensor([12.0]), torch.linspace(-6, 9, 40))
    with_tracks, without = (patch_depths(hall.table, hall.points(20, each, behind)) for each in (True, False))
    assert (depth_errors(hall, with_tracks) > 0.3).float().mean() < 0.25 * (
        depth_errors(hall, without) > 0.3
    ).float().mean()


@pytest.mark.parametrize("fault", [{"track_lengths": (5, 2)}, {"errors": (0.5, 4.0)}])
def test_points_of_few_views_or_large_errors_are_dropped(fault):
    hall = halls.forward_facing()
    positions = hall.points()[0].cloud.positions
    floaters = positions[::3] * torch.tensor([0.3, 0.3, 1])
    marks = {name: torch.tensor([good] * len(positions) + [bad] * len(floaters)) for name, (good, bad) in fault.items()}
    points = [SeenPoints(PointCloud(torch.cat([positions, floaters]), **marks))] * len(hall.poses)
    assert depth_errors(hall, patch_depths(hall.table, points)).abs().max() < 0.15


def test_a_panorama_gets_depths_all_round():
    hall, (y, x) = halls.room(), lattice_pixels(320, 160).unbind(-1)
    across, down = (x / 160 - 1) * np.pi, y / 160 * np.pi
    directions = torch.stack([down.sin() * across.sin(), down.cos(), -down.sin() * across.cos()], -1)
    points = hall.points(200, tracks=False)[:2]
    hall.table = bare.table_of(
        hall.poses[:2], Lens(320, 160, 0 * directions, directions), [np.full((160, 320, 4), 255, np.uint8)] * 2
    )
    level = hall.table.corners[:, 2] == 80  # The points lie in a band around the horizon.
    assert depth_errors(hall, patch_depths(hall.table, points))[level].abs().quantile(0.8) < 0.2


@pytest.mark.parametrize("shoot", [lambda: halls.room(views=40), *SHOTS[1:]])
def test_triangulated_points_lie_on_the_walls(shoot):
    hall = shoot()
    positions = find_points(hall.table)[0].cloud.positions
    off_the_walls = (positions - hall.walls[:, None]).abs().amin((0, 2))
    assert (off_the_walls / torch.cdist(positions, hall.poses[:, :, 3]).amin(1)).quantile(0.8) < 0.1


def test_points_out_of_view_give_way_to_triangulated_ones_and_blank_photos_to_none():
    hall = halls.forward_facing()
    behind = [SeenPoints(PointCloud(-hall.points()[0].cloud.positions))] * len(hall.poses)
    assert estimate_depths(hall.table, behind).triangulated
    assert not estimate_depths(hall.table, hall.points()).triangulated
    assert estimate_depths(halls.forward_facing(contrast=0).table, None) is None


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("shoot", SHOTS[1:])
def test_the_box_holds_what_is_seen_and_the_near_limit_none_of_it(shoot, given):
    hall = shoot()
    space = locate_scene(hall.table, hall.points() if given else None)[0]
    origins, directions = patch_rays(hall.table, slice(None))
    distances = hall.distances(origins, directions)
    reaches = space.to_scene(origins + distances[:, None] * directions).abs().amax(1)
    assert 0.6 < reaches.quantile(0.75) < 1.5
    assert 0.02 * distances.median() < space.clearance * space.radius < distances.min()


@pytest.mark.parametrize("shoot", SHOTS)
def test_the_near_limit_is_safe_with_poses_alone(shoot):
    hall = shoot(contrast=0)
    space, depths = locate_scene(hall.table, None)
    assert depths is None and not circles_a_subject(hall.poses.double())
    assert space.clearance * space.radius < hall.distances(*patch_rays(hall.table, slice(None))).min()


def test_a_few_wild_points_leave_the_box_alone():
    hall = halls.room()
    wild = torch.randn(20, 3, generator=torch.Generator().manual_seed(0)) * 1e4
    clean, spoilt = (locate_scene(hall.table, hall.points(tracks=False, more=more))[0] for more in ((), wild))
    assert spoilt.radius == pytest.approx(clean.radius, rel=0.05)


@pytest.mark.parametrize("scene", ["object_scene", "open_scene"])
def test_a_stray_camera_moves_neither_the_box_nor_the_outline(request, scene):
    poses, lens, images = bare.load(request.getfixturevalue(scene))
    strayed = poses.clone()
    strayed[0, :, 3] *= 100
    assert stray_cameras(strayed).nonzero().tolist() == [[0]] and not stray_cameras(poses).any()
    tables = bare.table_of(poses[1:], lens, images[1:]), bare.table_of(strayed, lens, images)
    assert fit_space(tables[0]) == fit_space(tables[1])
    cells = torch.ones((32,) * 3, dtype=torch.bool)
    assert torch.equal(*(carve(fit_space(each).table_to_scene(each), cells) for each in tables))


def costs_at(prior, patch, distances):
    """And that of a ray that never terminates."""
    along = torch.tensor(distances)
    samples = Samples(torch.tensor([[0, len(along)]]), (0 * along).int(), None, along, *[None] * 4)
    misses, costs = prior.costs(TorchBackend(), torch.tensor([patch]), None, samples)
    return (costs + misses).tolist(), float(misses)


def test_light_is_free_near_the_depth_and_freer_far_from_any_point():
    depths = PatchDepths(*[torch.tensor([4.0, 4.0, torch.nan])] * 2, torch.tensor([0.0, 4.0, torch.nan]), 1)
    prior, distances = DepthPrior.of(halls.room().table, depths, unit=2.0), [0.0, 1.0, 1.8, 2.0, 2.3, 999]
    (sure, sure_miss), (unsure, _), unknown = (costs_at(prior, patch, distances) for patch in range(3))
    assert sure[0] == sure_miss == sure[5] == 1 > sure[1] > sure[2] > sure[3] == 0 < sure[4]
    assert unsure[2:5] == [0, 0, 0] and 0 < unsure[1] < sure[1]
    assert unknown == ([0] * 6, 0)


def test_the_background_beside_an_outline_is_not_pulled_forward():
    hall = halls.forward_facing()
    post = torch.cartesian_prod(torch.linspace(-0.1, 0.1, 5), torch.tensor([2.0]), torch.linspace(0, 3, 99))
    depths = patch_depths(hall.table, hall.points(4, tracks=False, more=post))
    walls = hall.distances(*patch_rays(hall.table, slice(None))).log()
    bled = (depths.distances.log() < walls - 0.2) & (depths.gaps > 0)
    backs = DepthPrior.of(hall.table, depths, unit=1.0).spans[:, 1]
    assert bled.sum() > 20 and (backs > walls)[bled].float().mean() > 0.9


def test_space_that_few_cameras_see_close_up_starts_empty(cpu):
    hall, cells = halls.survey(), {}
    for prior in (True, False):
        learner = learner_for(hall, cpu, hall.points(), geometry_prior=prior)
        learner.prepare(0)
        scene = learner.parts.scene
        places = torch.tensor([[0.0, 0, 28], [0, 0, 0], [-15, -10, 0]])  # Under a corner camera, and on the ground.
        x, y, z = (to_unit_cube(True, scene.space.to_scene(places)) * 64).long().T
        cells[prior] = (scene.grid.densities[z, y, x] >= 0).tolist()
    assert cells == {True: [False, True, True], False: [True, True, True]}


def test_poses_alone_clear_only_the_way_to_a_subject(open_scene):
    prior = DepthPrior.of(bare.table_of(*bare.load(open_scene)), None, unit=1.0)
    (near, subject, far), miss = costs_at(prior, 0, [1.0, 3.5, 99])
    assert near > 0.5 and subject == far == miss == 0
    assert DepthPrior.of(halls.room().table, None, unit=1.0) is None


def test_the_prior_joins_the_mining_score_and_one_setting_turns_it_off(cpu):
    hall = halls.room(contrast=0)
    learner = learner_for(hall, cpu, hall.points())
    learner.prepare(0)
    batch = learner.draw()
    ours = learner.score(batch)
    learner.views = learner_for(hall, cpu, hall.points(), geometry_prior=False).views
    plain = learner.score(batch)
    assert ours.other_losses["depth_prior_loss"] > 0 and list(plain.other_losses) == ["distortion_loss"]
    torch.testing.assert_close(ours.scores.norms, ours.scores.gradients.norm(dim=1))
    added = ours.scores.gradients - plain.scores.gradients
    assert not added[:, :3].any() and added[:, 3].norm() > 0.1 * plain.scores.gradients.norm()


def test_faint_walls_are_put_where_they_are(cpu):
    hall, errors = halls.room(contrast=0.1), []
    rays = patch_rays(hall.table, slice(None))
    for prior in (True, False):
        scene = bare.train(learner_for(hall, cpu, hall.points(), geometry_prior=prior), 300).parts.scene
        errors.append((render(scene, *rays).depths / hall.distances(*rays)).log().abs().quantile(0.9))
    assert errors[0] < 0.25 < errors[1] / 2


def test_photos_that_are_turned_about_their_axes_are_matched_as_well():
    upright = halls.forward_facing()
    quarter_turn = torch.tensor([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    poses = [pose @ quarter_turn.matrix_power(view % 3) for view, pose in enumerate(upright.poses)]
    turned = halls.Hall(poses, *upright.walls.tolist(), tile=0.4)
    plain, found = (find_points(hall.table)[0].cloud.positions for hall in (upright, turned))
    assert len(found) > 0.5 * len(plain) and (found[:, 1] - 6).abs().quantile(0.8) < 0.3


def test_tracked_points_that_the_other_views_see_through_are_dropped():
    hall, in_the_air = halls.forward_facing(), torch.tensor([[x, 2, 1.5] for x in (-0.2, 0, 0.2)])
    points = hall.points(200, more=in_the_air)
    for view in (4, 7):
        indices = torch.cat([points[view].indices, len(points[0].cloud.positions) - 1 - torch.arange(3)])
        points[view] = points[view]._replace(indices=indices)
    assert depth_errors(hall, patch_depths(hall.table, points)).min() > -0.2


def test_resolution_follows_the_photos_and_marching_the_parallax():
    hall = halls.forward_facing()
    space = locate_scene(hall.table, hall.points())[0]
    faint = halls.forward_facing(contrast=0.1)
    assert space.detail_size * space.radius == pytest.approx(6 / 120, rel=0.25)
    assert locate_scene(faint.table, faint.points())[0].detail_size > 4 * space.detail_size
    assert space.parallax == pytest.approx(0.79 / 6, rel=0.15)
    narrow, soft, sharp = (
        SceneSettings().preset(each, on_gpu=False)
        for each in (space, space._replace(parallax=2.0), space._replace(parallax=2.0, detail_size=1e-3))
    )
    assert sharp.max_res == 2 * soft.max_res and narrow.march_steps < soft.march_steps < sharp.march_steps
