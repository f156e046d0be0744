"""The Render and Export tabs, which end in a command to run."""

import math
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hardmine_nerf.files import unwritable
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_model import BaseModel
from hardmine_nerf.studio.patches.render_panel import StockRenderPanel

_VIDEO_SIDE = 1280
_OWN_FORMATS = {"Page": "html", "Splats": "ply", "Mesh": "glb", "Video": "mp4"}
_NOT_IN_NAMES = r'[\x00-\x1f/\\:*?"<>|]'


class RenderTab:
    """The stock panel, with the video framed as the screen is."""

    def __init__(self, viewer: Any, capture: Path) -> None:
        # Nerfstudio keeps paths with the capture, which may be read-only, or gone.
        self._folder = capture if os.access(capture / "camera_paths", os.W_OK) else viewer.config_path.parent
        self._viewer, self._is_framed = viewer, False
        self.panel = StockRenderPanel(viewer.viser_server, viewer.config_path, self._folder, viewer.control_panel)
        self._own_size = self.panel.resolution.value
        self.panel.generate.on_click(_showing(viewer, "Render Command", self._command))

    def fov(self, opening: float) -> float:
        """The slider sets every browser's field of view too, so the two only have to start alike."""
        if not self._is_framed:
            self._is_framed, self.panel.fov.value = True, round(math.degrees(opening), 2)
        return math.radians(self.panel.fov.value)

    def follow_canvas(self, aspect: float) -> None:
        """Until there is a keyframe, or the user has chosen a size."""
        if aspect > 0 and not self.panel.keyframes and self.panel.resolution.value == self._own_size:
            sides = _VIDEO_SIDE * min(aspect, 1), _VIDEO_SIDE / max(aspect, 1)
            size = tuple(max(2 * round(side / 2), 50) for side in sides)  # Most players need even sides.
            if size != self._own_size:
                self._own_size = self.panel.resolution.value = size

    def _command(self) -> list[Any]:
        viewer, name = self._viewer, self.panel.name.value
        if self.panel.keyframes < 2:
            raise InputError("A path needs two keyframes or more. Move the view, and press Add Keyframe")
        if self.panel.frames < 1:
            raise InputError("This path has no frames. Raise Transition or FPS")
        if not name.strip() or re.search(_NOT_IN_NAMES, name):
            raise InputError('Render name must be a file name, without / \\ : * ? " < > or |')
        viewer.refuse_empty_crop()
        path = (self._folder / "camera_paths" / f"{name}.json").absolute()
        try:
            self.panel.write_path()
        except OSError as error:
            raise unwritable(path, error) from error
        flags = ["--camera-path-filename", path, "--output-path", Path("renders", viewer.scene_name, f"{name}.mp4")]
        return ["ns-render", "camera-path", "--load-config", viewer.config_path, *flags]


def add_export_tab(viewer: Any, has_own_exports: bool) -> None:
    gui = viewer.viser_server.gui
    if has_own_exports:
        with gui.add_folder("To Share"):
            kind = gui.add_dropdown("Format", list(_OWN_FORMATS))

            def command() -> list[Any]:
                output = f"{viewer.scene_name}.{_OWN_FORMATS[kind.value]}"
                return ["hardmine-nerf", "export", viewer.config_path.parent, "--output", output]

            gui.add_button("Generate Command").on_click(_showing(viewer, "Export Command", command))
    viewer.control_panel.add_crop_checkbox("Use Crop")
    with gui.add_folder("Point Cloud"):
        world = gui.add_checkbox("Save in world frame", False, hint="In the capture's own coordinates")
        _add_stock_export(viewer, "pointcloud", "exports/pcd", {"--save-world-frame": world})
    with gui.add_folder("Poisson Mesh", expand_by_default=False):
        faces = gui.add_number("# Faces", 50_000, min=1, step=1)
        texture = gui.add_number("Texture Resolution", 2048, min=8, step=1)
        _add_stock_export(
            viewer, "poisson", "exports/mesh", {"--target-num-faces": faces, "--num-pixels-per-side": texture}
        )


def _add_stock_export(viewer: Any, kind: str, folder: str, inputs: dict[str, Any]) -> None:
    gui, has_normals = viewer.viser_server.gui, isinstance(viewer.pipeline.model, BaseModel)
    inputs = inputs | {
        "--num-points": gui.add_number("# Points", 1_000_000, min=1, step=1),
        "--remove-outliers": gui.add_checkbox("Remove outliers", True),
        "--normal-method": gui.add_dropdown("Normals", ["model_output"] * has_normals + ["open3d"]),
        "--output-dir": gui.add_text("Output Directory", folder),
    }

    def command() -> list[Any]:
        viewer.refuse_empty_crop()
        flags = [word for flag, handle in inputs.items() for word in (flag, handle.value)]
        return ["ns-export", kind, "--load-config", viewer.config_path, *flags, *viewer.control_panel.crop_flags()]

    gui.add_button("Generate Command").on_click(_showing(viewer, "Export Command", command))


def _showing(viewer: Any, title: str, command: Callable[[], list[Any]]) -> Callable[[Any], None]:
    """A button's callback, which shows the command, or why there is none."""

    def show(event: Any) -> None:
        try:
            heading, text = "Run this in a terminal:", shlex.join(map(str, command()))
            viewer.ask_for_checkpoint()
        except InputError as error:
            heading, text = "There is no command yet:", f"{error}."
        # The page runs markdown as code, so users' text stays inside a fence that it can't close.
        fence, gui = "`" * (3 + text.count("`")), event.client.gui
        with gui.add_modal(title) as modal:
            gui.add_markdown(f"{heading}\n\n{fence}\n{text}\n{fence}")
            gui.add_button("Close").on_click(lambda _: modal.close())

    return show
