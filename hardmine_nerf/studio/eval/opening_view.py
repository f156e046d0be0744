"""Where the viewer's camera starts."""

import math
from typing import Any

from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.viewer.viewer_elements import ViewerControl

from hardmine_nerf.geometry.cameras import find_focus
from hardmine_nerf.geometry.staging import Stage

_NARROWEST, _WIDEST = math.radians(40), math.radians(75)


class OpeningView(ViewerControl):
    """Upright at a usual camera, with the cameras' thumbnails hidden. The stock one is inside most objects."""

    def __init__(self, dataset: InputDataset) -> None:
        self._dataset = dataset

    def _setup(self, viewer: Any) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)
        init_scene = viewer.init_scene

        def init_without_thumbnails(*arguments: Any, **named: Any) -> None:
            init_scene(*arguments, **named)
            viewer.set_camera_visibility(False)
            viewer.hide_images.visible, viewer.show_images.visible = False, True

        def place(client: Any) -> None:
            cameras = self._dataset.cameras
            stage = Stage.of(cameras.camera_to_worlds)
            distance = (find_focus(stage.poses)[0] - stage.opening_camera()[:, 3]).norm()
            position, target = (
                each.numpy() * VISER_NERFSTUDIO_SCALE_RATIO for each in stage.opening_view(float(distance))
            )
            angle = 2 * math.atan(float((cameras.height / cameras.fy).median()) / 2)
            with client.atomic():
                client.camera.position, client.camera.look_at = position, target
                client.camera.up_direction = stage.up.numpy()
                client.camera.fov = min(max(angle, _NARROWEST), _WIDEST)

        viewer.init_scene = init_without_thumbnails
        viewer.viser_server.on_client_connect(place)
