"""The captures behind the stored runs: one scene in each layout, in a frame that every parser changes its own way."""

import json
import shutil

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from hardmine_nerf.demo.scene import write_scene

SIZE, VIEWS = 32, 20
_TILT, _SCALE, _SHIFT = Rotation.from_rotvec([0.5, -0.8, 0.3]).as_matrix(), 2.5, np.array([7.0, -3.0, 4.0])


def _moved(points):
    return _SCALE * points @ _TILT.T + _SHIFT


def _photograph(folder):
    """The intrinsics, and each view's name, photo and pose. The names are not in the frames' order."""
    write_scene(folder, size=SIZE, train_views=VIEWS - 2, test_views=2, backdrop=True)
    camera, views = json.loads((folder / "transforms.json").read_text()), []
    for index, frame in enumerate(camera.pop("frames")):
        pose = np.array(frame["transform_matrix"])
        pose[:3, :3], pose[:3, 3] = _TILT @ pose[:3, :3], _moved(pose[:3, 3])
        views.append((f"{7 * index % VIEWS:02d}.png", Image.open(folder / frame["file_path"]).copy(), pose))
    shutil.rmtree(folder)
    return camera, views


def _write_photos(folder, views, zoom=1):
    folder.mkdir(parents=True, exist_ok=True)
    for name, photo, _ in views:
        photo.resize((SIZE * zoom,) * 2, Image.Resampling.NEAREST).save(folder / name)


def _write_transforms(folder, top, views, zoom=1, file="transforms.json"):
    _write_photos(folder / "images", views, zoom)
    frames = [{"file_path": f"images/{name}", "transform_matrix": pose.tolist()} for name, _, pose in views]
    (folder / file).write_text(json.dumps({**top, "frames": frames}))


def _line(*values):
    return " ".join(map(str, values)) + "\n"


def _write_colmap(folder, camera, views):
    """The points lie on the rim of the plinth's top."""
    _write_photos(folder / "images", views)
    turns = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    points = _moved(np.stack([np.cos(turns), np.sin(turns), np.full_like(turns, -0.2)], 1))
    images, tracks = "", [[] for _ in points]
    for number, (name, _, pose) in enumerate(views, 1):
        to_camera = np.linalg.inv(pose @ np.diag([1, -1, -1, 1]))
        x, y, z, w = Rotation.from_matrix(to_camera[:3, :3]).as_quat()
        local, seen = points @ to_camera[:3, :3].T + to_camera[:3, 3], []
        for index, pixel in enumerate(camera["fl_x"] * local[:, :2] / local[:, 2:] + SIZE / 2):
            if ((pixel > 0) & (pixel < SIZE)).all():
                tracks[index] += [number, len(seen) // 3]
                seen += [*pixel.round(2), index + 1]
        images += _line(number, w, x, y, z, *to_camera[:3, 3], 1, name) + _line(*seen)
    model = folder / "sparse/0"
    model.mkdir(parents=True)
    (model / "cameras.txt").write_text(_line(1, "PINHOLE", *map(camera.get, ("w", "h", "fl_x", "fl_y", "cx", "cy"))))
    (model / "images.txt").write_text(images)
    lines = (_line(index + 1, *point, 120, 110, 130, 0.3, *tracks[index]) for index, point in enumerate(points))
    (model / "points3D.txt").write_text("".join(lines))


def _exposed(views):
    gains = np.exp(np.random.default_rng(0).normal(0, [0.15, 0.1, 0.15], (len(views), 3)))
    for (name, photo, pose), gain in zip(views, gains, strict=True):
        yield name, Image.fromarray((np.asarray(photo) * gain).clip(0, 255).astype(np.uint8)), pose


def write_captures(folder):
    camera, views = _photograph(folder / "source")
    angle = 2 * np.arctan(SIZE / 2 / camera["fl_x"])
    _write_transforms(folder / "plain", camera, views)
    _write_transforms(folder / "flickering", camera, list(_exposed(views)))
    _write_transforms(folder / "ngp", {**camera, "aabb_scale": 4}, views)
    _write_colmap(folder / "colmap", camera, views)
    for name, part in (("left", views[:-2:2]), ("right", views[1:-2:2]), ("held-out", views[-2:])):
        _write_transforms(folder / name, camera, part)
    for split, part in (("train", views[2:-2]), ("val", views[:2]), ("test", views[-2:])):
        _write_transforms(folder / "blender", {"camera_angle_x": angle}, part, file=f"transforms_{split}.json")
    zoom = 52  # Past the 1,600 pixels at which the stock parser turns to images_2 by itself.
    _write_transforms(folder / "large", {key: zoom * value for key, value in camera.items()}, views, zoom)
    _write_photos(folder / "large/images_2", views, zoom // 2)
    name, _, pose = views[-1]
    shot = {"camera_to_world": pose.ravel().tolist(), "fov": np.degrees(angle), "aspect": 1}
    path = {"render_height": SIZE, "render_width": SIZE, "camera_path": [shot], "seconds": 1}
    (folder / "path.json").write_text(json.dumps(path))
    shutil.copy(folder / "held-out/images" / name, folder / "path.png")
