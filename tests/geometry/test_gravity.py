"""Up, however the photos are stored. The scenes are a ball before a plane, drawn exactly."""

import math
from pathlib import Path

import pytest
import torch
from splat_samples import TILTED, Z, orbit

from hardmine_nerf.captures.record import Capture, Frame
from hardmine_nerf.export.real_size import scene_span
from hardmine_nerf.geometry.gravity import turned
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import looking_at
from hardmine_nerf.geometry.surfaces import Surfaces
from hardmine_nerf.geometry.training_cameras import TrainingCameras, pinhole_rays

X, Y, _ = torch.eye(3, dtype=torch.float64)


def ball_before(normal):
    def render(pose, intrinsics, width, height):
        origins, rays = (each.double() for each in pinhole_rays(pose, torch.tensor(intrinsics), width, range(height)))
        along, squares = -(origins * rays).sum(1), rays.square().sum(1)
        ball = (along - (along**2 - squares * (origins.square().sum(1) - 0.5)).sqrt()) / squares
        plane = -(origins @ normal + 0.7) / (rays @ normal)
        depths = torch.fmin(ball, plane.where(plane > 0, torch.inf)).view(height, width)
        return torch.full((height, width, 3), 0.5), depths.clamp(max=20), (depths < 20).float()

    return render


def stage_of(poses, plane=Z, **known):
    cameras = TrainingCameras(poses, torch.full((len(poses), 2), 0.5), torch.ones(3), Similarity())
    return cameras._replace(**known).stage(None, ball_before(plane))


def degrees_off(stage, up=Z):
    return math.degrees(math.acos(min(float(stage.up @ up), 1)))


def survey():
    places = torch.cartesian_prod(torch.arange(5.0), torch.arange(4.0), torch.tensor([3.0])).double()
    return torch.stack([looking_at(at, at - Z + 0.02 * (-1) ** int(at[1]) * X, Z) for at in places])


@pytest.mark.parametrize("side", range(4))
@pytest.mark.parametrize("poses", [orbit(0, 6, 0.4, 12), orbit(0, 6, 0, 12), orbit(0, 0.8, 0.4, 8), survey()])
def test_up_is_found_however_the_photos_are_stored(poses, side):
    stage = stage_of(turned(poses, side))
    assert degrees_off(stage) < 0.5


def test_photos_may_be_stored_in_several_ways():
    stage = stage_of(turned(orbit(0, 6, 0.4, 16), torch.arange(16) * 7 // 5 % 4))
    assert degrees_off(stage) < 0.5 and stage.ground == pytest.approx(-0.7, abs=0.01)


@pytest.mark.parametrize("elevations", [(0, 0), (-0.3, -0.3), (-0.4, 0.4)])
def test_a_wall_is_not_taken_for_the_ground(elevations):
    assert degrees_off(stage_of(torch.cat([orbit(-0.8, 0.8, each, 6) for each in elevations]), X)) < 1


@pytest.mark.parametrize(("poses", "top"), [(survey(), 3), (orbit(0, 6, 0.4, 12), 0.7)])
def test_a_real_height_is_a_surveys_altitude_or_else_the_span_of_the_surfaces(poses, top):
    surfaces = Surfaces.seen(poses, torch.full((len(poses), 2), 0.5), ball_before(Z))
    assert scene_span(surfaces, stage_of(poses))[:2] == pytest.approx((-0.7, top), abs=0.08)


def test_a_camera_that_only_rises_stays_upright():
    poses = torch.stack([looking_at(3 * X + height * Z, height * Z, Z) for height in torch.linspace(-1, 1, 8)])
    assert degrees_off(stage_of(poses, X)) < 1


def test_stated_gravity_settles_what_the_scene_leaves_open_and_is_kept_on_a_slope():
    poses = turned(orbit(-0.8, 0.8, 0, 8), 2)
    assert degrees_off(stage_of(poses, X)) > 170 and degrees_off(stage_of(poses, X, stated_up="z")) == 0
    slope = (Z + 0.1 * X) / 1.01**0.5
    assert degrees_off(stage_of(orbit(0, 6, 0.4, 12), slope, stated_up="z")) == 0
    assert degrees_off(stage_of(orbit(0, 6, -0.5, 12), -Z, stated_up="z")) == 0  # A lamp under a ceiling.


def test_a_side_that_the_axes_suggest_gives_way_to_a_floor():
    assert degrees_off(stage_of(orbit(0, 6, 0.3, 12), stated_up="bottom")) < 0.5
    assert degrees_off(stage_of(turned(orbit(-0.8, 0.8, 0, 8), 2), X, stated_up="bottom")) < 0.5


def test_a_stated_frame_in_which_no_camera_is_level_is_not_believed():
    assert degrees_off(stage_of(orbit(0, 6, 0.4, 12), stated_up="z", placement=TILTED)) < 0.5


@pytest.mark.parametrize(("flag", "up"), [("left", Z), ("right", -Z), ("minus-y", -Y), ("camera", X)])
def test_the_flag_has_the_last_word(flag, up):
    poses = turned(orbit(-0.3, 0.3, 0, 7), 1)  # The sky is now on the left.
    assert poses[0, :, 0] @ Z == pytest.approx(-1)
    assert degrees_off(stage_of(poses, X, up=flag, stated_up="z"), up) < 0.5


@pytest.mark.parametrize(
    ("layout", "side", "frame", "orientation", "stated"),
    [
        ("Nerfstudio", 1, Similarity(), "none", "z"),
        ("Blender", 1, Similarity(), None, "z"),
        ("Blender", 0, TILTED, None, None),
        ("Instant-NGP", 0, Similarity(), None, None),
        ("Instant-NGP", 1, Similarity(), None, "left"),
        ("Nerfstudio", 2, Similarity(), None, None),
        ("COLMAP", 1, TILTED, None, None),
    ],
)
def test_what_a_capture_states(layout, side, frame, orientation, stated):
    frames = [Frame("a", pose, None, {}) for pose in frame.poses(turned(orbit(0, 6.1), side).numpy())]
    assert Capture(Path(), layout, frames, orientation=orientation).stated_up == stated
