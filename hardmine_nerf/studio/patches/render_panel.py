"""The viewer's Render panel is one function, which keeps its inputs and its path to itself. This finds them.

Nerfstudio also pins splines 0.3.0, which can't join exactly two rotations under NumPy 2.2 or later.
"""

import threading
from pathlib import Path
from typing import Any
from unittest import mock

import splines.quaternion
from nerfstudio.viewer import render_panel

_KochanekBartels = splines.quaternion.KochanekBartels


def _rotation_spline(rotations: list[Any], *, endconditions: Any = "natural", **named: Any) -> Any:
    """Between two, the stock spline is this slerp too."""
    if len(rotations) == 2 and endconditions != "closed":
        return splines.quaternion.PiecewiseSlerp(rotations)
    return _KochanekBartels(rotations, endconditions=endconditions, **named)


class _CameraPath(render_panel.CameraPath):
    show_spline: bool
    _lock = threading.RLock()
    """Each click has a thread, and the first keyframe, which waits for an import, could end up second."""

    def add_camera(self, *arguments: Any, **named: Any) -> None:
        with self._lock:
            super().add_camera(*arguments, **named)

    def update_spline(self) -> None:
        """The stock one fits no spline while it is hidden, so the video would follow an earlier path."""
        with self._lock:
            shown, self.show_spline = self.show_spline, True
            super().update_spline()
            self.show_spline = shown
            if not shown:
                super().update_spline()


class StockRenderPanel:
    """Its `generate` button has no callback left."""

    def __init__(self, server: Any, config_path: Path, folder: Path, controls: Any) -> None:
        def make_path(*arguments: Any) -> _CameraPath:
            self._path = _CameraPath(*arguments)
            return self._path

        splines.quaternion.KochanekBartels = _rotation_spline
        with mock.patch.object(render_panel, "CameraPath", make_path):
            self.state = render_panel.populate_render_tab(server, config_path, folder, controls)
        inputs = {each._impl.label: each for each in server.gui._gui_input_handle_from_id.values()}
        self.fov, self.resolution, self.name = inputs["Default FOV"], inputs["Resolution"], inputs["Render name"]
        self.generate, self._timing = inputs["Generate Command"], (inputs["FPS"], inputs["Duration (sec)"])
        self._write = self.generate._impl.update_cb.pop()

    @property
    def keyframes(self) -> int:
        with self._path._lock:
            return len(self._path._keyframes)

    @property
    def frames(self) -> int:
        return int(self._timing[0].value * self._timing[1].value)

    def write_path(self) -> None:
        """Without showing the stock command, which quotes no path."""
        self._path.update_spline()
        self._write(mock.MagicMock())
