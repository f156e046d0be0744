"""Where a scene stands, and the video's path through it."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from splat_samples import Z, orbit

from hardmine_nerf.export.camera_paths import camera_path
from hardmine_nerf.geometry.staging import Stage, looking_at


@given(st.integers(0, 1000), st.floats(1.5, 6.0), st.floats(0, 1.0))
def test_up_is_found_on_part_of_a_tilted_orbit(seed, arc, elevation):
    turn = torch.linalg.matrix_exp((skew := torch.randn(3, 3, generator=torch.Generator().manual_seed(seed))) - skew.T)
    assert Stage.of(turn.double() @ orbit(0, arc, elevation)).up @ turn[:, 2].double() > math.cos(math.radians(3))


@pytest.mark.parametrize(("slope", "left"), [(0.07, 0), (0.4, 0.4)])
def test_a_floor_is_levelled_and_a_hillside_is_not(slope, left):
    x, y, clutter = 2 * torch.rand(3, 1500, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 1
    floor = torch.stack([x, y, slope * x - 0.5], 1)
    stage = Stage.of(orbit(0, 6)).standing_on(torch.cat([floor[:500], torch.stack([x, y, clutter], 1)[500:]]))
    upright = stage.moved(move := stage.to_upright())
    points = torch.from_numpy(move.points(floor.numpy()))
    plane = torch.linalg.lstsq(points.index_fill(1, torch.tensor(1), 1), points[:, 1:2]).solution[:, 0]
    assert plane[::2].norm() == pytest.approx(left, abs=2e-3) and upright.up.tolist() == pytest.approx([0, 1, 0])
    assert upright.ground == (None if left else pytest.approx(float(plane[1]), abs=2e-3))


def test_a_whole_orbit_opens_where_its_filming_began():
    assert Stage.of(orbit(1, 7.2)).opening_camera()[:2, 3] / 3 @ torch.tensor([math.cos(1), math.sin(1)]).double() > 0.9


@pytest.mark.parametrize("first", [0.0, 2.0])
def test_an_orbit_stays_upright_within_the_arc_that_was_filmed(first):
    path = camera_path(Stage.of(orbit(first, first + 2.2)), 2.5)
    angles = (torch.atan2(path[:, 1, 3], path[:, 0, 3]) - first) % (2 * math.pi)
    assert angles.max() < 2.2 and angles.max() - angles.min() > 1.7 and angles.diff().abs().max() < 0.15
    assert path[:, 2, 0].abs().max() < 0.02 and path[:, 2, 1].min() > 0.5


def test_close_ups_do_not_lead_an_orbit_behind_its_subject():
    close_ups = orbit(2, 3.5, count=8) * torch.tensor([1, 1, 1, 0.4])
    path = camera_path(Stage.of(torch.cat([orbit(0, 2), close_ups])), 2.5)
    assert torch.atan2(path[:, 1, 3], path[:, 0, 3]).abs().max() < 2


@pytest.mark.parametrize("looks", [[(0, 1, -0.2)] * 3, [(1e-3, 0, -1), (-1e-3, 0, -1), (1e-3, 0, -1)]])
def test_a_walk_or_a_survey_gives_a_smooth_path_near_its_cameras(looks):
    """A survey flies its rows there and back."""
    places = torch.cartesian_prod(torch.arange(8.0), torch.arange(3.0), torch.ones(1)).double()
    poses = torch.stack([looking_at(each, each + torch.tensor(looks[int(each[1])]), Z) for each in places])
    stage = Stage.of(poses[torch.randperm(24, generator=torch.Generator().manual_seed(0))])
    path = camera_path(stage, 4)
    assert stage.subject is None and stage.up[2] > 0.95 and torch.cdist(path[..., 3], places).amin(1).max() < 0.75
    assert path.diff(dim=0).abs().max() < 0.2 and (path[:, :, 3] - path[0, :, 3]).norm(dim=1).max() > 1.5


def test_an_orbit_follows_the_filmed_distance_and_keeps_off_a_wall():
    """The wall is x = -2.8, so those who filmed came nearer on that side. Their last stretch left a gap."""
    places = orbit(-2.75, 2.8, count=60)[:, :, 3] * 1.3
    places[:, :2] *= (-2.79 / places[:, :1]).where(places[:, :1] < -2.79, 1)
    path = camera_path(Stage.of(torch.stack([looking_at(each, 0 * Z, Z) for each in places])), None)
    assert len(path) == 144 and -2.8 < path[:, 0, 3].min() < -2.6 and path[:, 0, 3].max() > 3.6
    assert path.diff(dim=0, append=path[:1]).abs().max() < 0.25


def test_an_orbit_turns_back_at_a_pillar():
    def depth_seen(pose):
        return 0.2 if pose[0, 3] < -2.9 else 3.0

    assert camera_path(Stage.of(orbit(0, 6.2)), 6)[:, 0, 3].min() < -2.9
    path = camera_path(Stage.of(orbit(0, 6.2)), 6, depth_seen)
    assert -2.9 < path[:, 0, 3].min() < -2 and path[:, 1, 3].min() < -2.9 and path[:, 1, 3].max() > 2.9


def test_a_tour_of_a_room_shows_every_wall_and_goes_round_its_corner():
    """The room is an L, without the part where x and y are both over 1. Each end was filmed all round."""
    steps = torch.linspace(0, 1, 25, dtype=torch.float64)[:, None]
    x, y = torch.eye(3, dtype=torch.float64)[:2]
    places = torch.cat([(3 * x).expand(25, 3), 3 * x * (1 - steps), 3 * y * steps, (3 * y).expand(25, 3)]) / 2
    yaws = torch.cat(
        [math.pi * (2 * steps - 1), math.pi + 0 * steps, math.pi * (1 - steps / 2), math.pi * (0.5 - 2 * steps)]
    )
    poses = torch.stack(
        [looking_at(at, at + x * yaw.cos() + y * yaw.sin(), Z) for at, yaw in zip(places, yaws, strict=True)]
    )
    path = camera_path(Stage.of(poses), None)
    assert (path[:, :2, 3].amin(1) < 0.25).all() and (path[:, :2, 3].amax(0) > 1.2).all()
    assert (poses[:, :, 2] @ path[:, :, 2].T).amax(1).min() > math.cos(0.6)
    assert 144 < len(path) <= 480 and path[:, :, 2].diff(dim=0).norm(dim=1).max() < 0.05 and path[:, 2, 1].min() > 0.99
