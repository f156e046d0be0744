"""Where the viewer's camera starts: upright at a usual camera. The stock one is inside most objects."""

import math

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from viser import ClientHandle

from hardmine_nerf.geometry.cameras import find_focus
from hardmine_nerf.geometry.gravity import upright_turns
from hardmine_nerf.geometry.staging import Stage

_NARROWEST, _WIDEST = math.radians(40), math.radians(75)
_PAST_THUMBNAIL = 0.4
"""In viser's units. That camera's own photo would cover the view once the cameras are shown."""


def place_camera(client: ClientHandle, stage: Stage, fov: float) -> None:
    distance = (find_focus(stage.poses)[0] - stage.opening_camera()[:, 3]).norm()
    position, target = (each.numpy() * VISER_NERFSTUDIO_SCALE_RATIO for each in stage.opening_view(float(distance)))
    position += (target - position) * min(_PAST_THUMBNAIL / math.dist(position, target), 0.1)
    with client.atomic():
        client.camera.position, client.camera.look_at = position, target
        client.camera.up_direction = stage.up.numpy()
        client.camera.fov = fov


def opening_fov(cameras: Cameras, stage: Stage, aspect: float) -> float:
    """The vertical angle of a usual photo, once it is turned upright. A narrow canvas gets more."""
    cameras = cameras.to("cpu")
    on_side = upright_turns(cameras.camera_to_worlds.double(), stage.up)[:, None] % 2 == 1
    span = float(torch.where(on_side, cameras.width / cameras.fx, cameras.height / cameras.fy).median())
    span = max(span, 2 * stage.tan_half_fov / (aspect or 1))
    return min(max(2 * math.atan(span / 2), _NARROWEST), _WIDEST)
