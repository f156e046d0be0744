"""Where the viewer's camera starts."""

from typing import Any

import numpy as np
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.viewer.viewer_elements import ViewerControl

from hardmine_nerf.radiance.cameras import find_focus


class OpeningView(ViewerControl):
    """At the first training camera, orbiting what all look at. The stock one is by the origin, inside most objects."""

    def __init__(self, dataset: InputDataset) -> None:
        self._dataset = dataset

    def _setup(self, viewer: Any) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)

        def place(client: Any) -> None:
            poses = self._dataset.cameras.camera_to_worlds.cpu().double()
            with client.atomic():
                client.camera.position = np.asarray(poses[0, :, 3]) * VISER_NERFSTUDIO_SCALE_RATIO
                client.camera.look_at = np.asarray(find_focus(poses)[0]) * VISER_NERFSTUDIO_SCALE_RATIO

        viewer.viser_server.on_client_connect(place)
