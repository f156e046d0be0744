"""The stages from a video or photos to a capture. All happens in a hidden folder, from which a second try goes on."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import filelock

from hardmine_nerf.captures.record import some
from hardmine_nerf.files import unwritable, write_files
from hardmine_nerf.posing import pairs
from hardmine_nerf.posing.mapping import find_model
from hardmine_nerf.posing.photos import Shot, list_photos, save_photos
from hardmine_nerf.posing.video import save_frames
from hardmine_nerf.posing.writing import MODEL, POINTS, TRANSFORMS, write_capture
from hardmine_nerf.settings import InputError

_WORK, _RESULTS = ".capture-in-progress", ("images", MODEL, POINTS, TRANSFORMS)
_FEWEST_PHOTOS, _FAILED_SHARE, _POOR_SHARE = 3, 0.25, 0.7
_HOW_TO_SHOOT = (
    "To shoot it again: walk slowly around the subject, and don't just turn on the spot; let each view overlap the "
    "last by two thirds; use even, bright light and no zoom; and keep something textured and still in view"
)


class Job(NamedTuple):
    source: Path
    folder: Path
    frames: int | None
    longest_side: int

    def run(self) -> None:
        if not self.source.exists():
            raise InputError(f"{self.source} does not exist. Name a video, or a folder of photos")
        work = self.folder / _WORK
        if not (work / "finished").exists():
            self._refuse_to_overwrite()
        try:
            work.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(work / "lock", blocking=False):
                if not (work / "finished").exists():
                    self._find_poses(work)
                    self._refuse_to_overwrite()
                    (work / "finished").touch()
                for name in _RESULTS:
                    if (work / name).exists():
                        (work / name).rename(self.folder / name)
        except filelock.Timeout as error:
            raise InputError(f"Another `hardmine-nerf capture` is writing to {self.folder}") from error
        except OSError as error:
            raise InputError(f"--output-dir {unwritable(self.folder, error)}") from error
        except InputError:  # A second try would only end the same way.
            self._clear(work)
            raise
        self._clear(work)

    def _clear(self, work: Path) -> None:
        shutil.rmtree(work, ignore_errors=True)
        if not os.listdir(self.folder):
            self.folder.rmdir()

    def _refuse_to_overwrite(self) -> None:
        if taken := [name for name in _RESULTS if os.path.lexists(self.folder / name)]:
            raise InputError(f"--output-dir {self.folder} already holds {some(taken)}. Choose another folder")

    def _find_poses(self, work: Path) -> None:
        shots = self._shots(work)
        is_video = self.source.is_file()
        kind = "frames" if is_video else "photos"
        if len(shots) < _FEWEST_PHOTOS:
            raise InputError(f"{self.source} has {len(shots)} {kind} that can be read. A scene needs 30 or more")
        print(f"Finding the poses of {len(shots)} {kind}.", flush=True)
        model = find_model(
            work, shots, pairs.pairs_in_sequence(len(shots)) if is_video else pairs.pairs_of_photos(shots)
        )
        placed = {model.images[number].name for number in model.reg_image_ids()} if model else set()
        count = f"{len(placed)} of the {len(shots)} {kind} could be placed"
        if len(placed) < max(_FAILED_SHARE * len(shots), _FEWEST_PHOTOS):
            raise InputError(f"Only {count}. {_HOW_TO_SHOOT}")
        write_capture(work, model, shots)
        print(f"{count}, with {model.num_points3D():,} points.")
        if left_out := [shot for shot in shots if shot.name not in placed]:
            print(f"Left out: {', '.join(shot.origin for shot in left_out)}.")
        if len(placed) < _POOR_SHARE * len(shots):
            print(f"Warning: the scene will have gaps. {_HOW_TO_SHOOT}.")
        (work / "shots.json").unlink()  # The images no longer fit it.
        for shot in left_out:
            (work / "images" / shot.name).unlink()

    def _shots(self, work: Path) -> list[Shot]:
        files = [self.source] if self.source.is_file() else list_photos(self.source)
        stamps = [[str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns] for path in files]
        inputs, record = [self.frames, self.longest_side, stamps], work / "shots.json"
        if record.exists() and (saved := json.loads(record.read_bytes()))["inputs"] == inputs:
            print("Going on from the last try.")
            return [Shot(*shot) for shot in saved["shots"]]
        for stale in (record, *work.glob("database.db*")):
            stale.unlink(missing_ok=True)
        shutil.rmtree(work / "images", ignore_errors=True)
        (work / "images").mkdir()
        if self.source.is_file():
            frames = save_frames(self.source, work / "images", self.frames, self.longest_side)
            shots = [Shot(name, f"the frame at {seconds:.2f} s") for name, seconds in frames.items()]
        else:
            shots = save_photos(self.source, files, work / "images", self.longest_side)
        write_files(work, {record.name: json.dumps({"inputs": inputs, "shots": shots}).encode()})
        return shots
