"""Where the viewer's camera starts."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.viewer.viewer_elements import ViewerControl

from hardmine_nerf.geometry.cameras import find_focus
from hardmine_nerf.geometry.gravity import upright_turns
from hardmine_nerf.geometry.staging import Stage

_NARROWEST, _WIDEST = math.radians(40), math.radians(75)


class OpeningView(ViewerControl):
    """Upright at a usual camera, with the cameras' thumbnails hidden. The stock one is inside most objects."""

    def __init__(self, cameras: Callable[[], Cameras], stage: Callable[[], Stage]) -> None:
        self._cameras, self._stage = cameras, stage

    def _setup(self, viewer: Any) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)
        init_scene = viewer.init_scene

        def init_without_thumbnails(*arguments: Any, **named: Any) -> None:
            init_scene(*arguments, **named)
            viewer.set_camera_visibility(False)
            viewer.hide_images.visible, viewer.show_images.visible = False, True

        def place(client: Any) -> None:
            with viewer.train_lock or nullcontext():
                stage = self._stage()
            distance = (find_focus(stage.poses)[0] - stage.opening_camera()[:, 3]).norm()
            position, target = (
                each.numpy() * VISER_NERFSTUDIO_SCALE_RATIO for each in stage.opening_view(float(distance))
            )
            with client.atomic():
                client.camera.position, client.camera.look_at = position, target
                client.camera.up_direction = stage.up.numpy()
                client.camera.fov = min(max(upright_fov(self._cameras(), stage), _NARROWEST), _WIDEST)

        viewer.init_scene = init_without_thumbnails
        viewer.viser_server.on_client_connect(place)


def upright_fov(cameras: Cameras, stage: Stage) -> float:
    """The vertical angle of a usual photo, once it is turned upright."""
    cameras = cameras.to("cpu")
    on_side = upright_turns(cameras.camera_to_worlds.double(), stage.up)[:, None] % 2 == 1
    return 2 * math.atan(
        float(torch.where(on_side, cameras.width / cameras.fx, cameras.height / cameras.fy).median()) / 2
    )
