"""The stages from a video or photos to a capture. Each leaves its result in the work folder, for a second try."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hardmine_nerf.captures.colmap.files import read_model
from hardmine_nerf.caveats import tell
from hardmine_nerf.files import write_files
from hardmine_nerf.posing.layout import DEPTHS
from hardmine_nerf.posing.mapping import find_model
from hardmine_nerf.posing.output import RESUME_STATE, OutputFolder
from hardmine_nerf.posing.pairs import suggested_pairs
from hardmine_nerf.posing.request import IMAGES, Lens
from hardmine_nerf.posing.shot import Shot, kind_of
from hardmine_nerf.posing.sources.app_capture import Converter, convert_capture
from hardmine_nerf.posing.sources.listing import Listing, list_sources, unpacked
from hardmine_nerf.posing.sources.saving import save_shots
from hardmine_nerf.posing.verdict import FEWEST_SHOTS, refusal, remarks
from hardmine_nerf.posing.writing import write_capture
from hardmine_nerf.settings import InputError


class Job(NamedTuple):
    sources: Sequence[Path]
    folder: Path
    frames: int | None
    longest_side: int
    overwrite: bool = False
    convert: Converter | None = None
    """For an app's export. Without one, its poses are found again."""
    lens: Lens = "auto"
    note_offered: Callable[[int], None] | None = None
    """Is told for how many images poses were looked for, once some are found."""

    def run(self) -> None:
        try:
            listing = list_sources(self.sources)
            fingerprint = self._fingerprint(listing.files)
        except OSError as error:
            raise InputError(f"{error.filename or self.sources[0]} can't be read ({error.strerror})") from error
        output = OutputFolder(self.folder, self.overwrite)
        output.require_apart_from(listing.files)
        with output.working(fingerprint) as work:
            if (work / RESUME_STATE).exists():
                print("Going on from the last try.")
            else:
                self._read_sources(output, work, listing)
            if not output.is_finished(work):
                self._find_poses(work)
            output.publish(work)

    def _fingerprint(self, files: list[Path]) -> str:
        """A hash, as the output folder may be passed on, and must not tell where the files were."""
        stamps = [(os.path.realpath(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(json.dumps([self.frames, self.longest_side, self.lens, stamps]).encode()).hexdigest()[:16]

    def _read_sources(self, output: OutputFolder, work: Path, listing: Listing) -> None:
        for name in (IMAGES, DEPTHS):
            shutil.rmtree(work / name, ignore_errors=True)
        (work / IMAGES).mkdir()
        with unpacked(listing) as listing:
            convert = self.convert if listing.exports else None
            if convert and convert_capture(listing, work, convert, self.frames, self.longest_side):
                output.finish(work)
                write_files(work, {RESUME_STATE: b"{}"})
            else:
                self._save_images(work, listing)

    def _save_images(self, work: Path, listing: Listing) -> None:
        """Pairs are suggested here too, so that no GPS position has to be stored."""
        shots = save_shots(listing, work / IMAGES, self.frames, self.longest_side)
        if len(shots) < FEWEST_SHOTS:
            named = ", ".join(map(str, self.sources))
            raise InputError(f"{named} has {len(shots)} {kind_of(shots)} that can be read. A scene needs 30 or more")
        state = {"shots": [shot._replace(gps=None) for shot in shots], "pairs": suggested_pairs(shots)}
        write_files(work, {RESUME_STATE: json.dumps(state).encode()})

    def _find_poses(self, work: Path) -> None:
        state = json.loads((work / RESUME_STATE).read_bytes())
        shots = [Shot(*shot) for shot in state["shots"]]
        print(f"Finding the poses of {len(shots)} {kind_of(shots)}.", flush=True)
        model, findings = find_model(work, shots, state["pairs"], self.lens)
        placed = {image.name for image in read_model(model).images} if model else set()
        if reason := refusal(findings, shots, len(placed), self.lens):
            (work / RESUME_STATE).unlink()  # A second try would only end the same way, so the work is not kept.
            raise InputError(reason)
        assert model is not None
        if self.note_offered:
            self.note_offered(len(shots))
        tell(*remarks(findings, shots, len(placed), write_capture(work, model, shots), self.lens))
        for name in {shot.name for shot in shots} - placed:
            (work / IMAGES / name).unlink(missing_ok=True)
