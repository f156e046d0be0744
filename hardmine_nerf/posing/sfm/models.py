"""Builds COLMAP's databases and models from the view graph."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pycolmap

from hardmine_nerf.posing.sfm.features import shrinking
from hardmine_nerf.posing.sfm.graph import Cameras, ViewGraph

Model: TypeAlias = pycolmap.Reconstruction


def placed(model: Model | None) -> set[int]:
    return set(model.reg_image_ids()) if model else set()


def cameras_of(model: Model, others: Cameras) -> Cameras:
    """Copies of the model's, and `others` for the images whose camera it lacks."""
    numbers = [model.images[i].camera_id if model.exists_image(i) else each.camera_id for i, each in enumerate(others)]
    return [
        renumbered(model.cameras[number] if model.exists_camera(number) else other, number)
        for number, other in zip(numbers, others, strict=True)
    ]


def renumbered(camera: pycolmap.Camera, number: int) -> pycolmap.Camera:
    twin = camera.__copy__()
    twin.camera_id = number
    return twin


def rebuilt(graph: ViewGraph, model: Model, cameras: Cameras, points: Iterable[int] | None = None) -> Model:
    """With the same poses, these cameras, and all of its points or those given."""
    twin, keypoints = Model(), graph.keypoints()
    for image in sorted(placed(model)):
        number = cameras[image].camera_id
        if not twin.exists_camera(number):
            twin.add_camera_with_trivial_rig(cameras[image])
        view = pycolmap.Image(graph.shots[image].name, keypoints[image], number, image)
        twin.add_image_with_trivial_frame(view, model.images[image].cam_from_world())
    for point in map(model.point3D, sorted(model.point3D_ids()) if points is None else points):
        twin.add_point3D(point.xyz, point.track)
    return twin


def at_full_size(graph: ViewGraph, model: Model) -> Model:
    """In the pixels of the saved images, numbered from 1 as COLMAP's are, and with only the keypoints of its points."""
    whole, tracks = Model(), defaultdict(list)
    numbers: dict[int, int] = {}
    for index in sorted(placed(model)):
        image, size = model.images[index], graph.full_sizes[index]
        number = numbers.setdefault(image.camera_id, len(numbers) + 1)
        if not whole.exists_camera(number):
            camera = renumbered(image.camera, number)
            camera.width, camera.height = size
            lengths = size if camera.is_spherical() else camera.params[:3] * shrinking(size)
            camera.params = [*lengths, *camera.params[3:]]
            whole.add_camera_with_trivial_rig(camera)
        seen = image.get_observation_points2D()
        pixels = np.array([each.xy for each in seen]).reshape(-1, 2) * shrinking(size)
        whole.add_image_with_trivial_frame(
            pycolmap.Image(image.name, pixels, number, index + 1), image.cam_from_world()
        )
        for keypoint, each in enumerate(seen):
            tracks[each.point3D_id].append(pycolmap.TrackElement(index + 1, keypoint))
    for point, track in tracks.items():
        whole.add_point3D(model.point3D(point).xyz, pycolmap.Track(track))
    whole.update_point_3d_errors()
    return whole


def database_of(graph: ViewGraph, cameras: Cameras, images: set[int]) -> pycolmap.Database:
    """In memory, with a rig for each camera and a frame for each image, numbered as `rebuilt` numbers them."""
    database, keypoints = pycolmap.Database.open(":memory:"), graph.keypoints()
    for index in sorted(images):
        camera = cameras[index]
        if not database.exists_camera(camera.camera_id):
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        image = pycolmap.Image(name=graph.shots[index].name, camera_id=camera.camera_id, image_id=index)
        database.write_image(image, use_image_id=True)
        frame = pycolmap.Frame(frame_id=index, rig_id=camera.camera_id)
        frame.add_data_id(image.data_id)
        database.write_frame(frame, use_frame_id=True)
        database.write_keypoints(index, keypoints[index].astype(np.float32))
    config = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
    for pair, link in graph.links.items():
        if images.issuperset(pair):
            geometry = pycolmap.TwoViewGeometry(config=config, inlier_matches=link.matches)
            database.write_two_view_geometry(*pair, geometry)
    return database
