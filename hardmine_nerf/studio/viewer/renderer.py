"""The thread that keeps one browser's picture fresh."""

import math
import threading
import time
from typing import Any

import torch
from nerfstudio.viewer.utils import get_camera
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from viser import ClientHandle

from hardmine_nerf.studio.viewer.frames import Outputs, letterboxed, render_frame, rendering, z_depths
from hardmine_nerf.studio.viewer.pacing import MOVING_SECONDS, Pacing

_SETTLING_SECONDS = 0.2
_BAND_SECONDS = 0.15
"""A move waits this long for the picture in hand."""


class Renderer(threading.Thread):
    def __init__(self, viewer: Any, client: ClientHandle) -> None:
        super().__init__(daemon=True)
        self.viewer, self.client, self.pacing = viewer, client, Pacing()
        self.moved = threading.Event()
        """Set it on any change that the user makes."""
        self.running = True

    def run(self) -> None:
        viewer = self.viewer
        viewer.welcome(self.client)
        while self.running:
            if moved := self.moved.wait(_SETTLING_SECONDS):
                self.moved.clear()
            step = viewer.step
            seconds = self.pacing.seconds_allowed(time.monotonic(), moved, step, viewer.share_of_time)
            if seconds is not None and self.running and self._has_canvas():
                self._draw(seconds, step)

    def will_draw(self, step: int) -> bool:
        """Whether a picture of that step is still to come."""
        return self.is_alive() and self._has_canvas() and self.pacing.step != step

    def _has_canvas(self) -> bool:
        """A hidden frame has no width or no height."""
        return 0 < self.client.camera.aspect < math.inf

    def _draw(self, seconds: float, step: int) -> None:
        viewer, controls, pacing = self.viewer, self.viewer.control_panel, self.pacing
        box, names, longest = controls.crop_box(), controls.shown_outputs(), controls.max_res
        state = viewer.get_camera_state(self.client)
        size = pacing.size(seconds, state.aspect, longest)
        camera, band_rays = get_camera(state, *size), int(pacing.rays_per_second * _BAND_SECONDS)
        with viewer.borrowed_model() as model:
            start = time.monotonic()
            # One ray names the outputs, and leaves out of the timing what a changed model has to prepare.
            controls.offer_outputs(model.get_outputs_for_camera(get_camera(state, 1, 1).to(model.device)))
            prepared = time.monotonic()
            with rendering(model, set(names), box and controls.background_color):
                outputs = render_frame(
                    model, camera, box, band_rays, lambda: seconds != MOVING_SECONDS and self._is_stale()
                )
        if outputs is None:
            return
        self._send(outputs, names, camera)
        end = time.monotonic()
        pacing.rays_per_second = math.prod(size) / max(end - prepared, 1e-3)
        pacing.drew(start, end, seconds, step, size == pacing.size(math.inf, state.aspect, longest))

    def _is_stale(self) -> bool:
        return self.moved.is_set() or not self.running

    def _send(self, outputs: Outputs, names: list[str], camera: Any) -> None:
        viewer, controls = self.viewer, self.viewer.control_panel
        image = (controls.picture(outputs, names) * 255).round().clamp(0, 255).to(torch.uint8).numpy()
        image = letterboxed(image, self.client.camera.aspect)
        hides = controls.layer_depth and not viewer.render_tab_state.preview_render
        depths = z_depths(outputs, camera).numpy() * VISER_NERFSTUDIO_SCALE_RATIO if hides else None
        self.client.scene.set_background_image(image, viewer.config.image_format, viewer.config.jpeg_quality, depths)
        controls.warn_of_empty_crop(outputs["accumulation"])
        viewer.show_status(f"{int(camera.width)}x{int(camera.height)}px")
