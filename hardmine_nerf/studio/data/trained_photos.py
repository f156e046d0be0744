"""Which of a capture's photos a checkpoint was trained on, so that pose and exposure corrections go with them."""

from typing import NamedTuple

from hardmine_nerf.geometry.pixel_table import build_pixel_table
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.dataset import CaptureDataset


class TrainedPhotos(NamedTuple):
    fingerprint: Fingerprint | None = None
    """Without one, only the run's own capture can be matched."""
    own_capture: bool = True
    """Whether the datasets come from the run's own folder."""

    def rows(self, count: int, train: CaptureDataset, evaluated: CaptureDataset) -> list[int | None]:
        """For each train view and then each eval view, its row among the `count` corrections, if it has one."""
        saved, poses = self.fingerprint, train.cameras.camera_to_worlds.cpu().flatten(1)
        if self.own_capture and count == len(train) and (saved is None or saved.has_poses(poses).all()):
            by_path = {path: row for row, path in reversed(list(enumerate(train.image_filenames)))}
            return [*range(count), *map(by_path.get, evaluated.image_filenames)]
        if saved is None:
            return [None] * (len(train) + len(evaluated))
        return [row for dataset in (train, evaluated) for row in _recognised(dataset, saved)]


def _recognised(dataset: CaptureDataset, saved: Fingerprint) -> list[int | None]:
    """By pose and by looks: two photos may be taken from one place."""
    rows: list[int | None] = [None] * len(dataset)
    for view, (pose, lens) in enumerate(zip(dataset.cameras.camera_to_worlds.cpu(), dataset.lenses(), strict=True)):
        if saved.has_poses(pose.view(1, -1)).any():
            try:
                rows[view] = saved.find(Fingerprint.of(build_pixel_table(pose[None], [lens], [dataset.photo(view)])))
            except InputError:  # Some tools need no photos.
                continue
    return rows
