"""The stages of a scan. Each is passed over if the folder's record says that it is finished."""

import shutil
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.interrupts import Interrupted
from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.posing.job import Job
from hardmine_nerf.posing.layout import WORK
from hardmine_nerf.posing.request import Lens
from hardmine_nerf.progress import Bar
from hardmine_nerf.scanning.folder import ScanFolder, default_folder, opened
from hardmine_nerf.scanning.record import Record
from hardmine_nerf.scanning.report import Report
from hardmine_nerf.scanning.schedule import DEFAULT_MINUTES, Schedule, seconds_left
from hardmine_nerf.scanning.sources import Origin, count_photos, read_origin
from hardmine_nerf.scanning.warming import warming_up
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.app_converters import convert_export

_SUBJECT_SECONDS = 20
_SLOW_IMPORTS = (
    "torchvision",
    "torchmetrics",
    "nerfstudio.cameras.cameras",
    "hardmine_nerf.studio.runs.training",
    "hardmine_nerf.studio.runs.opening",
    "hardmine_nerf.cli.scan_results",
)
"""In pieces, so that an error or a Ctrl-C only waits for one."""


class PosingFlags(NamedTuple):
    frames: int | None = None
    longest_side: int = 1600
    lens: Lens = "auto"


class Request(NamedTuple):
    sources: list[Path]
    output_dir: Path | None
    minutes: float | None
    posing: PosingFlags
    scene: SceneOptions
    overwrite: bool
    began: float

    def seconds_gone(self) -> float:
        """With those that cutting out the subject will take."""
        return time.monotonic() - self.began + _SUBJECT_SECONDS * self.scene.subject


def run_scan(request: Request) -> None:
    path, origin = _locate(request)
    with opened(path, origin, request.overwrite) as folder:
        report, record = Report(folder), folder.record
        minutes = request.minutes or record.minutes or DEFAULT_MINUTES
        if record.made_with and record.schedule:  # Less time than it has had undoes nothing.
            minutes = max(minutes, record.schedule.minutes)
        if _is_finished(folder, minutes, request.scene):
            print(f"The scan in {path} is already finished.")
        else:
            folder.require_replaceable()
            folder.note(minutes=minutes, made_with=None)
            report.begin(minutes)
            try:
                _take_stages(folder, request, minutes, report)
            except Interrupted:
                print("Stopped. Repeat the command to go on.")
                raise
        report.end()


def _locate(request: Request) -> tuple[Path, Origin | None]:
    first = request.sources[0]
    if len(request.sources) == 1 and (record := Record.read(first)):
        if request.output_dir not in (None, first) or request.posing != PosingFlags():
            raise InputError(f"{first} is a scan, which stays where it is and keeps its poses. Name its source instead")
        if not ScanFolder(first, record, False).has_poses:
            raise InputError(f"The scan in {first} has no poses yet. Repeat its first command, which names the source")
        return first, None
    origin = read_origin(request.sources, tuple(request.posing))
    if origin.capture and request.posing != PosingFlags():
        raise InputError(f"{first} has poses already, so the flags for finding them don't apply")
    path = request.output_dir or default_folder(origin, request.overwrite)
    if any(each.is_dir() and each.resolve() == path.resolve() for each in request.sources):
        raise InputError(f"--output-dir {path} is the source. Name another folder, such as {path / 'scan'}")
    return path, origin


def _is_finished(folder: ScanFolder, minutes: float, scene: SceneOptions) -> bool:
    record = folder.record
    is_same = record.schedule and record.schedule.minutes == minutes and record.made_with == repr(scene)
    return bool(is_same and _has_field(folder) and folder.has_results())


def _has_field(folder: ScanFolder) -> bool:
    schedule, trained, capture = folder.record.schedule, folder.record.trained, folder.record.given_capture
    return bool(schedule and trained == (schedule.field_seconds, capture) and folder.has_checkpoint)


def _convert(wait_until_warm: Callable[[], None], *arguments: Any) -> Path:
    wait_until_warm()  # Two threads can't import Nerfstudio at once, as its modules import each other.
    return convert_export(*arguments)


def _take_stages(folder: ScanFolder, request: Request, minutes: float, report: Report) -> None:
    with warming_up(_SLOW_IMPORTS) as wait_until_warm:
        if not folder.has_poses:
            folder.note(schedule=None, trained=None, timestamp=None)  # A field belongs to its poses.
            with report.stage("poses", "Found where the photos were taken"):
                flags = {"overwrite": request.overwrite, **request.posing._asdict()}
                job = Job(request.sources, folder.capture, convert=partial(_convert, wait_until_warm), **flags)
                job._replace(note_offered=lambda count: folder.note(offered=count)).run()
        wait_until_warm()
    from hardmine_nerf.cli.scan_results import make_results
    from hardmine_nerf.studio.runs.training import train_run

    if folder.record.own_capture:
        shutil.rmtree(folder.capture / WORK, ignore_errors=True)  # What a kill at the very end has left.
    schedule, photos, threads = folder.record.schedule, count_photos(folder.capture), default_threads()
    is_new = schedule is None or not folder.has_checkpoint
    if is_new or schedule is None:
        schedule = Schedule.first(minutes, request.seconds_gone(), photos, threads)
        folder.note(trained=None, timestamp=folder.record.timestamp or datetime.now().strftime("%Y-%m-%d_%H%M%S"))
    elif minutes != schedule.minutes:
        reached = folder.record.trained and folder.record.trained[0] == schedule.field_seconds
        schedule = schedule.changed_to(minutes, bool(reached), threads)
    folder.note(schedule=schedule)
    if not _has_field(folder):
        with report.stage("field", "Learned the scene's shape"), Bar("Learning the scene's shape") as bar:
            bar.show(None, "reading the photos")
            train_run(folder.capture, folder.run, schedule.field_seconds, bar.show)
        if is_new:
            schedule = schedule.fitted(seconds_left(minutes, request.seconds_gone(), photos))
        folder.note(trained=(schedule.field_seconds, folder.record.given_capture), schedule=schedule)
    with report.stage("splats", "Sharpened it, and wrote the files"):
        evidence = make_results(folder, schedule, request.scene)
    folder.note(made_with=repr(request.scene), evidence=evidence._replace(**report.findings()))
