"""Finding the subject in exact depths."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from hardmine_nerf.demo import figurine, textures
from hardmine_nerf.demo.raytracer import Box, Cone, Material, Sphere, World, column
from hardmine_nerf.demo.scene import CAMERA_ANGLE
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.subject.finding import find_subject
from hardmine_nerf.geometry.subject.framing import framed
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError

POSES = np.stack(figurine.filmed_poses(13))[:, :3]
TAN, TABLE = float(np.tan(CAMERA_ANGLE / 2)), figurine.TABLE
MOVE = Similarity(Rotation.from_rotvec([0.9, -1.7, 0.4]).as_matrix(), np.array([3.0, -2, 1]), 7.0)
"""To a world in which nothing is level, centred or of unit size."""


def met(world, origin, directions):
    """Unlit colours, distances, and which shapes they are of."""
    rays = directions.T.astype(np.float32)
    distances, shapes = world.cast(np.broadcast_to(column(*origin), rays.shape), rays)
    colours = np.full_like(rays, 0.6)
    for index, shape in enumerate(world.shapes):
        own = shapes == index
        colours[:, own] = shape.material.albedo(column(*origin) + distances[own] * rays[:, own] - shape.centre)
    return colours.T, distances, shapes


def found(world, poses=POSES):
    """In the world's own coordinates, though it is sought in others."""

    def caster(origin, directions):
        colours, distances, _ = met(world, MOVE.inverse().points(origin), directions @ MOVE.rotation)
        return np.column_stack([colours, MOVE.scale * distances.clip(max=50)])

    moved = torch.from_numpy(MOVE.poses(poses))
    cameras = TrainingCameras(moved, torch.full((len(poses), 2), TAN), torch.zeros(3), Similarity())
    return find_subject(caster, cameras, Stage.of(moved, TAN)).moved(MOVE.inverse())


def shares_kept(subject, world):
    """Of each shape's surface, as other cameras see it."""
    kept, shapes = [], []
    for origin in np.stack(figurine.filmed_poses(5))[1:, :3, 3]:
        directions = np.random.default_rng(0).uniform(-2, 2, (30_000, 3)) - origin
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        _, distances, shown = met(world, origin, directions)
        kept.append(subject.contains((origin + distances.clip(max=50)[:, None] * directions)[shown >= 0]))
        shapes.append(shown[shown >= 0])
    return np.bincount(np.concatenate(shapes), np.concatenate(kept)) / np.bincount(np.concatenate(shapes))


@pytest.fixture(scope="module")
def subject():
    return found(figurine.figurine_on_table())


def test_it_is_all_of_the_figurine_and_nothing_else(subject):
    own, table, *others = shares_kept(subject, figurine.figurine_on_table())
    assert own > 0.995 and table < 0.001 and not any(others)
    tip_of_horn, heart, toe, eye_of_handle, between_feet = subject.contains(
        np.array([[0.64, 0, 0.89], [0, 0, 0], [0.3, 0.44, TABLE + 0.01], [-0.62, 0, 0.33], [0, 0.34, TABLE + 0.01]])
    )
    assert tip_of_horn and heart and toe and not eye_of_handle and not between_feet
    assert subject.support.normal[2] > 0.9999 and subject.support.offset == pytest.approx(TABLE, abs=0.003)
    assert np.median(np.abs(figurine.surface_near(subject.shell)[0])) < subject.cell_size


def test_every_camera_of_its_stage_has_all_of_it_and_little_more(subject):
    stage = framed(Stage.of(torch.from_numpy(POSES), TAN), subject)
    local = (torch.from_numpy(subject.shell) - stage.poses[:, None, :, 3]) @ stage.poses[:, :, :3]
    filled = (local[..., :2] / local[..., 2:]).abs().amax((1, 2)) / stage.tan_half_fov
    assert filled.min() > 0.6 and filled.max() < 1 and stage.ground == pytest.approx(TABLE, abs=0.02)


def plain(*colour):
    return Material(textures.plain(column(*colour)))


def tiles(points):
    return np.where((points[:2] % 0.7 < 0.03).any(0), column(0.3, 0.3, 0.3), column(0.6, 0.6, 0.6))


FLOOR = Box(Material(tiles), (0, 0, TABLE - 0.1), (9, 9, 0.1))


def test_plain_parts_are_kept_and_lumps_in_the_colour_of_the_floor_are_not():
    shapes = [
        Cone(plain(0.1, 0.2, 0.7), (0, 0, TABLE + 0.6), (0.3, 0.3, 0.6)),
        Sphere(plain(0.8, 0.1, 0.1), (0.3, -0.7, TABLE + 0.2), (0.2, 0.2, 0.2)),
        Sphere(plain(0.6, 0.6, 0.6), (-0.6, 0.3, TABLE), (0.6, 0.6, 0.3)),
        FLOOR,
    ]
    world = World(shapes, column(0, 0, 1), textures.sky)
    can, ball, lump, floor = shares_kept(found(world), world)
    assert can > 0.99 and ball > 0.97 and lump < 0.05 and floor < 0.001


@pytest.mark.parametrize(
    ("poses", "reason"),
    [(POSES, "nothing stands out"), (POSES * [-1, 1, -1, 1], "don't circle")],
    ids=["bare", "outward"],
)
def test_a_capture_without_an_object_is_refused(poses, reason):
    with pytest.raises(InputError, match=f"--subject needs an object .* {reason}"):
        found(World([FLOOR], column(0, 0, 1), textures.sky), poses)
