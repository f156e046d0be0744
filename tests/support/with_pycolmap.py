"""pycolmap as the tests' oracle, in a process of its own: on macOS it can't share one with torch."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, wraps

import numpy as np


@cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _call(name, *arguments):
    import pycolmap

    return globals()[name].__wrapped__(pycolmap, *arguments)


def _in_its_process(function):
    return wraps(function)(lambda *arguments: _process().submit(_call, function.__name__, *arguments).result())


@_in_its_process
def camera_models(pycolmap):
    """Each one's parameters, in the order of their ids."""
    models = sorted((int(each), name) for name, each in pycolmap.CameraModelId.__members__.items() if int(each) >= 0)
    cameras = {name: pycolmap.Camera.create_from_model_name(1, name, 1.0, 1, 1) for _, name in models}
    return {name: camera.params_info.replace(" ", "").split(",") for name, camera in cameras.items()}


@_in_its_process
def colmap_rays(pycolmap, model, params, pixels):
    """In OpenGL's camera axes."""
    return pycolmap.Camera(model=model, width=40, height=40, params=params).cam_ray_from_img(pixels) * (1, -1, -1)


@_in_its_process
def count_registered(pycolmap, folder):
    return pycolmap.Reconstruction(folder).num_reg_images()


@_in_its_process
def write_model(pycolmap, folder, text, camera, frames, points):
    """Image i sees the points whose index is not i modulo 3. A frame's "moved" is added to its pose afterwards."""
    model, camera = pycolmap.Reconstruction(), pycolmap.Camera(camera_id=1, **camera)
    model.add_camera_with_trivial_rig(camera)
    for index, frame in enumerate(frames):
        to_camera = np.linalg.inv(np.array(frame["transform_matrix"]) * (1, -1, -1, 1))[:3]
        pixels = camera.img_from_cam(points @ to_camera[:, :3].T + to_camera[:, 3])
        to_camera[:, 3] += frame.get("moved", 0)
        name = frame["file_path"].removeprefix("images/")
        image = pycolmap.Image(name=name, keypoints=pixels, camera_id=1, image_id=index + 1)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(to_camera))
    for index, position in enumerate(points):
        track = [pycolmap.TrackElement(view + 1, index) for view in range(len(frames)) if view % 3 != index % 3]
        model.point3D(model.add_point3D(position, pycolmap.Track(track))).error = index / 100
    (model.write_text if text else model.write_binary)(folder)
