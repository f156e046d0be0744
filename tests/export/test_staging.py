"""Where a scene stands, and the video's path through it."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hardmine_nerf.export.camera_paths import camera_path
from hardmine_nerf.geometry.staging import Stage, looking_at

Z = torch.tensor([0, 0, 1.0], dtype=torch.float64)


def orbit(first, last, elevation=0.5, count=30):
    angles = torch.linspace(first, last, count, dtype=torch.float64)
    places = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, math.tan(elevation))], 1)
    return torch.stack([looking_at(3 * each, 0 * Z, Z) for each in places])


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
    path = camera_path(Stage.of(orbit(first, first + 2.2)), 60)
    angles = (torch.atan2(path[:, 1, 3], path[:, 0, 3]) - first) % (2 * math.pi)
    assert angles.max() < 2.2 and angles.max() - angles.min() > 1.7 and angles.diff().abs().max() < 0.15
    assert path[:, 2, 0].abs().max() < 0.02 and path[:, 2, 1].min() > 0.5


def test_close_ups_do_not_lead_an_orbit_behind_its_subject():
    close_ups = orbit(2, 3.5, count=8) * torch.tensor([1, 1, 1, 0.4])
    path = camera_path(Stage.of(torch.cat([orbit(0, 2), close_ups])), 60)
    assert torch.atan2(path[:, 1, 3], path[:, 0, 3]).abs().max() < 2


@pytest.mark.parametrize("looks", [[(0, 1, -0.2)] * 3, [(1e-3, 0, -1), (-1e-3, 0, -1), (1e-3, 0, -1)]])
def test_a_walk_or_a_survey_gives_a_smooth_path_near_its_cameras(looks):
    """A survey flies its rows there and back."""
    places = torch.cartesian_prod(torch.arange(8.0), torch.arange(3.0), torch.ones(1)).double()
    poses = torch.stack([looking_at(each, each + torch.tensor(looks[int(each[1])]), Z) for each in places])
    stage = Stage.of(poses[torch.randperm(24, generator=torch.Generator().manual_seed(0))])
    path = camera_path(stage, 100)
    assert stage.subject is None and stage.up[2] > 0.95 and torch.cdist(path[..., 3], places).amin(1).max() < 0.75
    assert path.diff(dim=0).abs().max() < 0.2 and (path[:, :, 3] - path[0, :, 3]).norm(dim=1).max() > 1.5
