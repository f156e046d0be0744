"""The Control tab: what is shown, and the crop box."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.control_panel import ControlPanel
from torch import Tensor
from viser.transforms import SO3

from hardmine_nerf.studio.viewer.crop import Box, roll_pitch_yaw
from hardmine_nerf.studio.viewer.frames import Outputs, coloured

_TRAINING_SHARE, _HANDLE_PIXELS = 0.9, 80
_EMPTY_VIEW = "**The crop box holds nothing in this view.**"


class Controls(ControlPanel):
    def __init__(self, subject_box: Callable[[], Box], *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._subject_box, self._placing = subject_box, threading.Lock()
        self._placed_box, self._was_cropped = self._box(), False
        self._channels: dict[str, int] = {}
        self._train_util.value = _TRAINING_SHARE
        self.update_output_options(["rgb"])
        # The stock handle has a size in the world, and is a dot on a distant subject.
        self._crop_handle = self.server.scene.add_transform_controls(
            "Crop", scale=_HANDLE_PIXELS, fixed=True, depth_test=False, line_width=4.0
        )
        self._crop_handle.on_update(self._follow_handle)
        self.update_control_panel()

    def _follow_handle(self, handle: Any) -> None:
        self._crop_center.value = tuple((handle.position / self.viser_scale_ratio).tolist())
        self._crop_rot.value = roll_pitch_yaw(SO3(handle.wxyz))

    def add_element(self, e: Any, additional_tags: tuple[str, ...] = ()) -> None:
        super().add_element(e, additional_tags)
        if e is self._crop_viewport:
            self._crop_warning = self.server.gui.add_markdown(_EMPTY_VIEW, visible=False)

    def hide_training_speed(self) -> None:
        self._train_speed.set_hidden(True)
        self._train_util.set_hidden(True)

    def offer_outputs(self, outputs: Outputs) -> None:
        if not self._channels:
            self._channels = {name: values.shape[-1] for name, values in outputs.items()}
            self.update_output_options(list(outputs))
            self._split_output_render.value = "depth"

    def shown_outputs(self) -> list[str]:
        return [self.output_render, self.split_output_render][: 1 + self.split]

    def offer_colormaps(self) -> None:
        """Those that suit the chosen outputs."""
        self.update_colormap_options(self._channels.get(self.output_render, 3), torch.float32)
        self.update_split_colormap_options(self._channels.get(self.split_output_render, 3), torch.float32)

    def picture(self, outputs: Outputs, names: list[str]) -> Tensor:
        image = coloured(outputs, names[0], self.colormap_options)
        if len(names) == 2:
            column = min(int(self.split_percentage * image.shape[1]), image.shape[1] - 1)
            image = torch.cat(
                [image[:, :column], coloured(outputs, names[1], self.split_colormap_options)[:, column:]], 1
            )
            image[:, column] = 0
        return image

    def crop_box(self) -> OrientedBox | None:
        """Each time that it is switched on, it goes around the subject, unless the user has moved it."""
        with self._placing:
            is_cropped = self.crop_viewport
            if is_cropped and not self._was_cropped and self._box() == self._placed_box:
                self._placed_box = self._subject_box()
                self._crop_center.value, self._crop_rot.value, self._crop_scale.value = self._placed_box
            self._was_cropped = is_cropped
            return self.crop_obb if is_cropped else None

    def _box(self) -> Box:
        return Box(self._crop_center.value, self._crop_rot.value, self._crop_scale.value)

    def crop_flags(self) -> list[Any]:
        """For ns-export."""
        if self.crop_box() is None:
            return []
        centre, rotation, scale = ([f"{value:.6f}" for value in part] for part in self._box())
        return ["--obb-center", *centre, "--obb-rotation", *rotation, "--obb-scale", *scale]

    def add_crop_checkbox(self, label: str) -> None:
        """A second one, which stays in step with the first."""
        checkbox, hook = self.server.gui.add_checkbox(label, False), self._crop_viewport.cb_hook

        @checkbox.on_update
        def _(event: Any) -> None:
            if event.client is not None:
                self.crop_viewport = checkbox.value

        def follow(element: Any) -> None:
            checkbox.value = element.value
            hook(element)

        self._crop_viewport.cb_hook = follow

    def warn_of_empty_crop(self, accumulation: Tensor) -> None:
        self._crop_warning.visible = self.crop_viewport and not (accumulation > 0.5).any()
