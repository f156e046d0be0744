"""The coordinator's field, which is a hardmine-ngp model that brings its own cameras."""

from typing import Any

from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.studio.model import HardmineModel
from hardmine_nerf.training.parts import Parts


class DistilledModel(HardmineModel):
    def populate_modules(self) -> None:
        super().populate_modules()
        self.trained_views: list[str] = []
        """The eval views that some client has trained on."""
        self.uploaded_cameras: TrainingCameras | None = None
        """Those of the clients' files, once the field trains on their pictures."""

    def hold(self, parts: Parts) -> None:
        with self.lock:
            super().hold(parts)

    def get_extra_state(self) -> dict[str, Any]:
        cameras = self.uploaded_cameras and self.uploaded_cameras.record()
        corrects = self.corrections.poses.mode, self.corrections.exposures.enabled
        return {"trained_views": self.trained_views, "uploaded_cameras": cameras, "corrects": corrects}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Torch calls this before it loads the corrections."""
        self.trained_views, cameras = state["trained_views"], state["uploaded_cameras"]
        self.uploaded_cameras = cameras and TrainingCameras.from_record(cameras)
        self.hold(Parts.around(self.scene, len(cameras["poses"]) if cameras else 0, *state["corrects"]))
