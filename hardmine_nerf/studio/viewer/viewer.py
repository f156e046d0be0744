"""Nerfstudio's viewer, joined to our renderers, tabs and status."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nerfstudio.viewer.viewer import Viewer
from viser import ClientHandle

from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.patches.viewer_page import offline_page
from hardmine_nerf.studio.patches.viewer_tabs import replaced_tabs
from hardmine_nerf.studio.runs.config_file import WITHOUT_HASH_GRID
from hardmine_nerf.studio.viewer import crop
from hardmine_nerf.studio.viewer.commands import RenderTab, add_export_tab
from hardmine_nerf.studio.viewer.controls import Controls
from hardmine_nerf.studio.viewer.opening_view import opening_fov, place_camera
from hardmine_nerf.studio.viewer.renderer import Renderer
from hardmine_nerf.studio.viewer.status import figures, saved_status

_SECONDS_PER_STATUS, _SECONDS_PER_POLL, _SECONDS_TO_SEND = 0.5, 0.02, 0.3


class HardmineViewer(Viewer):
    """Training's thread calls `update_scene` between steps, and waits there for pictures and while it is paused."""

    control_panel: Controls
    _state: str

    def __init__(
        self, config: Any, log_filename: Path, datapath: Path, pipeline: Any, trainer: Any = None, **named: Any
    ) -> None:
        run = trainer.config if trainer else pipeline.config.stored_run.config
        self.config_path = (log_filename.parent / "config.yml").absolute()
        self.scene_name = run.scene_name()
        self._renderers: dict[int, Renderer] = {}
        self._opened, self._turn, self._showing = threading.Event(), threading.Lock(), threading.Lock()
        self._state, self._position = (trainer.training_state.capitalize(), "") if trainer else saved_status(run)
        self._resolution, self._shown_at, self._wants_checkpoint = "0x0px", 0.0, False
        self._staged: tuple[int, Stage] | None = None
        self.camera_handles: dict[int, Any] = {}
        exports = partial(add_export_tab, self, run.method_name not in WITHOUT_HASH_GRID)
        with offline_page(), replaced_tabs(partial(Controls, self._subject_box), self._add_render_tab, exports):
            super().__init__(config, log_filename, datapath, pipeline, trainer, **named)
        self.viser_server.gui.configure_theme(
            control_layout="collapsible",
            dark_mode=True,
            show_logo=False,
            show_share_button=config.make_share_url,
            brand_color=(255, 211, 105),
        )
        self.toggle_cameravis_button()
        self.show_status()

    def _add_render_tab(self) -> Any:
        self._render_tab = RenderTab(self, self.datapath)
        return self._render_tab.panel.state

    def init_scene(self, train_dataset: Any, train_state: str, eval_dataset: Any = None) -> None:
        """The checkpoint is loaded by now. The photos' thumbnails wait until someone asks to see them."""
        self._photos, self._staged = train_dataset, None
        self._opened.set()

    def set_camera_visibility(self, visible: bool) -> None:
        self._opened.wait()
        with self.borrowed_model():
            if visible and not self.camera_handles:
                super().init_scene(self._photos, self.train_btn_state)
            if visible and self.camera_handles:
                self.update_camera_poses()
        super().set_camera_visibility(visible)

    def handle_new_client(self, client: ClientHandle) -> None:
        self._renderers[client.client_id] = renderer = Renderer(self, client)
        renderer.start()

    def welcome(self, client: ClientHandle) -> None:
        """On its renderer's thread, before the first picture."""
        self._opened.wait()
        with self.borrowed_model():
            stage = self._stage()
            fov = self._render_tab.fov(opening_fov(self._photos.cameras, stage, client.camera.aspect))

        @client.camera.on_update
        def _(camera: Any) -> None:
            self._render_tab.follow_canvas(camera.aspect)
            if renderer := self._renderers.get(client.client_id):
                renderer.moved.set()

        place_camera(client, stage, fov)

    def handle_disconnect(self, client: ClientHandle) -> None:
        self._renderers.pop(client.client_id).running = False

    def _trigger_rerender(self) -> None:
        for renderer in list(self._renderers.values()):
            renderer.moved.set()

    def _output_type_change(self, _: Any) -> None:
        if self.ready:
            self.control_panel.offer_colormaps()

    _output_split_type_change = _output_type_change

    @contextmanager
    def borrowed_model(self) -> Iterator[Any]:
        """Training would take its lock again at once, and a waiting thread might never get it."""
        with self._turn, self.train_lock, torch.no_grad():
            model, trains = self.pipeline.model, self.pipeline.model.training
            try:
                yield model.eval()
            finally:
                model.train(trains)

    @property
    def share_of_time(self) -> float | None:
        """Of each browser, or None if training doesn't need the rest."""
        if self._state != "Training":
            return None
        return (1 - self.control_panel.train_util) / max(len(self._renderers), 1)

    def _stage(self) -> Stage:
        if self._staged is None or self._staged[0] != self.step:
            self._staged = self.step, self.pipeline.stage()
        return self._staged[1]

    def _subject_box(self) -> crop.Box:
        self._opened.wait()
        with self.borrowed_model() as model:
            return crop.subject_box(model, self._stage())

    def refuse_empty_crop(self) -> None:
        if (box := self.control_panel.crop_box()) is None:
            return
        with self.borrowed_model() as model:
            if not crop.holds_surface(model, self._stage(), box):
                raise InputError("The crop box is empty. Move it or enlarge it on the Control tab, or turn it off")

    def ask_for_checkpoint(self) -> None:
        """So that a command finds the scene on screen."""
        self._wants_checkpoint = True

    def update_scene(self, step: int, num_rays_per_batch: int | None = None) -> None:
        self.step = step + 1
        if self.trainer is None:
            return
        if time.monotonic() - self._shown_at > _SECONDS_PER_STATUS or self._state != "Training":
            self.show_status()
        while True:
            with self._turn:
                if self._wants_checkpoint:
                    self._wants_checkpoint = False
                    self.trainer.save_checkpoint(step)
            if self._state != "Paused" or self.trainer.stop_training:
                return
            time.sleep(_SECONDS_PER_POLL)

    def toggle_pause_button(self) -> None:
        """`show_status` sets the buttons."""

    def _toggle_training_state(self, event: Any) -> None:
        if self._state in ("Training", "Paused"):
            self._state = "Paused" if event.target is self.pause_train else "Training"
            if self.trainer.training_state == "paused" and self._state == "Training":  # --start-paused
                self.trainer.training_state = "training"
            self.show_status()

    def training_complete(self) -> None:
        """If the process is about to end, each browser first gets its picture of the final model."""
        trainer, renderers = self.trainer, list(self._renderers.values())
        self._state = "Stopped early" if trainer.interrupted else "Finished"
        self.show_status()
        if not renderers or (trainer.keeps_viewer_open() and not self.config.quit_on_train_completion):
            return
        for renderer in renderers:
            while renderer.will_draw(self.step) and not trainer.interrupted:
                time.sleep(_SECONDS_PER_POLL)
            renderer.running = False
            renderer.join()
        time.sleep(_SECONDS_TO_SEND)

    def show_status(self, resolution: str | None = None) -> None:
        with self._showing:
            self._resolution, self._shown_at = resolution or self._resolution, time.monotonic()
            state, trainer = self._state, self.trainer
            lines = [
                f"**{state}**",
                trainer.position() if trainer else self._position,
                f"Resolution: {self._resolution}",
            ]
            lines += figures(trainer.latest_metrics, state == "Training") if trainer else []
            self.stats_markdown.content = "  \n".join(lines)
            self.pause_train.visible, self.resume_train.visible = state == "Training", state == "Paused"
            if state not in ("Training", "Paused"):
                self.control_panel.hide_training_speed()
