"""A scan's schedule, folder and verdict, without any training."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from hardmine_nerf.captures.judging import judge
from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.captures.record import SparsePoints
from hardmine_nerf.caveats import tell, warning_line
from hardmine_nerf.geometry.staging import Stage, looking_at
from hardmine_nerf.posing.request import Findings
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.verdict import remarks as posing_remarks
from hardmine_nerf.scanning.folder import default_folder, opened
from hardmine_nerf.scanning.record import Record
from hardmine_nerf.scanning.report import Report
from hardmine_nerf.scanning.schedule import Schedule
from hardmine_nerf.scanning.sources import Origin, read_origin
from hardmine_nerf.scanning.verdict import Evidence, StageWarning, headline, remarks
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.runs.run_folder import moved_along

TOY, OTHER = Origin("toy", "1", None, []), Origin("toy", "2", None, [])


def finish(folder, content=b"made"):
    with folder.replacing_results() as drafts:
        for draft in drafts:
            draft.write_bytes(content)


@pytest.mark.parametrize("spent", [10, 70, 130])
def test_the_work_fits_the_minutes(spent):
    schedule = Schedule.first(4, spent, 60, 2)
    assert 200 < spent + schedule.field_seconds + schedule.splat_seconds < 215


def test_slow_poses_leave_a_decent_share_and_long_scans_favour_splats():
    late, long = Schedule.first(4, 900, 300, 2), Schedule.first(12, 70, 60, 2)
    assert min(late.field_seconds, late.splat_seconds) >= 60
    assert long.splat_seconds > 4 * long.field_seconds and long.max_splats == 400_000
    assert Schedule.first(600, 70, 60, 16).max_splats == 500_000


@pytest.mark.parametrize("spent", [70, 900])
@pytest.mark.parametrize("minutes", [4.5, 6, 8, 12, 60])
def test_more_minutes_all_go_into_the_scene_and_never_cost_it_its_splats(spent, minutes):
    old = Schedule.first(4, spent, 60, 2)
    new = old.changed_to(minutes, True, 2)
    goes_on = (new.field_seconds, new.max_splats) == (old.field_seconds, old.max_splats)
    work = new.field_seconds - old.field_seconds + new.splat_seconds - goes_on * old.splat_seconds
    assert work == pytest.approx(60 * (minutes - 4)) and new.max_splats >= old.max_splats
    assert new.field_seconds == old.field_seconds or new.splat_seconds > 3 * old.splat_seconds


def test_a_source_is_known_by_its_content(capture, tmp_path):
    first, copy = read_origin([capture], ()), Path(shutil.copytree(capture, tmp_path / "copy"))
    (copy / "notes.txt").write_text("mine")
    assert read_origin([copy], ()).fingerprint == first.fingerprint and first.capture == capture
    shutil.copy(copy / "train/r_001.png", copy / "train/r_002.png")
    assert read_origin([copy], ()).fingerprint != first.fingerprint


def test_a_scan_among_its_own_photos_is_not_taken_for_more_of_them(capture):
    photos = capture / "train"
    before = read_origin([photos], ())
    with opened(photos / "train-scan", before, False) as folder:
        finish(folder, (photos / "r_001.png").read_bytes())
    assert read_origin([photos], ()) == before and before.capture is None


def test_another_source_gets_another_folder_or_a_refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with opened(path := default_folder(TOY, False), TOY, False) as folder:
        finish(folder)
        with pytest.raises(InputError, match="Another scan is at work"), opened(path, TOY, False):
            pass
    assert [default_folder(each, False).name for each in (TOY, OTHER)] == ["toy-scan", "toy-scan-2"]
    with pytest.raises(InputError, match="another source"), opened(path, OTHER, False):
        pass
    with pytest.raises(InputError, match="holds the source"), opened(path, OTHER._replace(files=folder.results), True):
        pass
    assert folder.has_results() and Record.read(path).fingerprint == "1"
    (path / "toy.png").write_text("retouched")
    with opened(path, OTHER, True) as other:
        assert not other.holds_work and sorted(os.listdir(path)) == [".hardmine-scan", "toy.png"]


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "capture").mkdir()
    (tmp_path / "toy.html").write_text("mine")
    with pytest.raises(InputError, match="html exists"), opened(tmp_path, TOY, False):
        pass
    assert sorted(os.listdir(tmp_path)) == ["capture", "toy.html"]
    (tmp_path / "toy.html").unlink()
    with opened(tmp_path, TOY, False) as folder:
        finish(folder)
        (tmp_path / "toy.png").write_text("retouched")
        with pytest.raises(InputError, match="png exists"):
            finish(folder, b"newer")
    assert folder.capture.name == "capture-2" and (tmp_path / "toy.png").read_text() == "retouched"


def test_results_that_were_half_replaced_are_still_its_own(tmp_path, monkeypatch):
    def stop_at_the_second(draft, target, replace=Path.replace):
        if Path(target).suffix == ".spz":
            raise KeyboardInterrupt
        return replace(draft, target)

    with opened(tmp_path, TOY, False) as folder, monkeypatch.context() as patched:
        finish(folder)
        patched.setattr(Path, "replace", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            finish(folder, b"newer")
    with opened(tmp_path, TOY, False) as folder:
        assert not folder.has_results()
        finish(folder, b"newest")
        assert folder.has_results()


def test_a_failure_with_nothing_made_leaves_nothing_and_a_damaged_record_is_named(tmp_path):
    with pytest.raises(InputError), opened(tmp_path / "a/b", TOY, False):
        raise InputError("no video")
    assert not os.listdir(tmp_path)
    with opened(tmp_path, TOY, False) as folder:
        folder.note(own_capture="../elsewhere")
    with pytest.raises(InputError, match="is damaged"), opened(tmp_path, TOY, True):
        pass


def test_a_moved_scan_keeps_its_own_capture(tmp_path):
    for name in ("old", "new"):
        with opened(tmp_path / name, TOY, False) as folder:
            folder.capture.mkdir()
    run = "runs/toy/hardmine-ngp/1"
    assert moved_along(tmp_path / "old/capture", tmp_path / "old" / run, tmp_path / "new" / run) == folder.capture


@pytest.mark.parametrize(
    ("changes", "grade", "advice"),
    [
        ({}, "good", None),
        ({"orbit_degrees": 141}, "good", "140 degrees"),
        ({"offered": 80}, "fair", "Only 60 of 80"),
        ({"offered": 200}, "poor", "overlaps"),
        ({"photos": 12}, "fair", "Take 50"),
        ({"blur": 0.75}, "poor", "more light"),
        ({"psnr": 17}, "poor", "moved"),
        ({"psnr": 17, "hurried": True}, "poor", "little time"),
        ({"warnings": (StageWarning("a.mp4 is damaged. End the ns-train command with --flag."),)}, "fair", "damaged."),
        ({"warnings": (StageWarning("turntable.jpg is left out.", "none"),)}, "good", "left out"),
    ],
)
def test_the_verdict_follows_the_evidence(changes, grade, advice):
    evidence = Evidence(60, 0.4, 340, 30)._replace(**changes)
    texts = [remark.text for remark in remarks(evidence)]
    assert headline(evidence).startswith(f"Verdict: {grade}.") and "--flag" not in str(texts)
    assert (len(texts) == 1 and advice in texts[0]) if advice else not texts


def test_a_camera_that_hardly_moved_is_poor_however_well_it_matches(open_scene, tmp_path):
    capture = read_capture(open_scene)
    far = SparsePoints(open_scene, np.random.default_rng(0).normal(size=(50, 3)) + 1e4)
    for points, grade in ((far, "poor"), (None, "good")):  # A stage that is taken again starts without warnings.
        with opened(tmp_path, TOY, False) as folder, Report(folder).stage("field", "Done"):
            tell(*map(warning_line, judge(capture, {"train": capture.frames}, points)))
        assert headline(Evidence(60, 0.4, None, 35, **Report(folder).findings())).startswith(f"Verdict: {grade}")


@pytest.mark.parametrize(
    ("fault", "placed", "grade", "advice"),
    [("turntable", 60, "poor", "background"), ("misfit", 60, "fair", "originals"), (None, 40, "fair", "bright light")],
)
def test_the_verdict_passes_on_what_finding_the_poses_has_shown(fault, placed, grade, advice, tmp_path):
    shots = [Shot(f"{number}.jpg", f"IMG {number}.JPG") for number in range(60)]
    findings = Findings(absent={shot.name: "featureless" for shot in shots[placed:]}, fault=fault, lenses=[], zoom=1)
    with opened(tmp_path, TOY, False) as folder, Report(folder).stage("poses", "Done"):
        tell(*posing_remarks(findings, shots, placed, 1000, "auto"))
        folder.note(offered=len(shots))
    with opened(tmp_path, TOY, False) as folder, Report(folder).stage("poses", "Done, after an interruption"):
        evidence = Evidence(placed, 0.4, None, 30, **Report(folder).findings())
    assert headline(evidence).startswith(f"Verdict: {grade}") and evidence.offered == 60
    assert [advice in remark.text for remark in remarks(evidence)] == [True]


def test_the_orbit_is_measured():
    angles = torch.linspace(100, 260, 30).deg2rad()
    places = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, 0.5)], 1)
    poses = torch.stack([looking_at(place, torch.zeros(3), torch.eye(3)[2]) for place in places])
    assert Stage.of(poses).orbit_degrees() == pytest.approx(160, abs=2)


def test_the_worst_scan_still_ends_in_eleven_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    evidence = Evidence(30, 0.6, 90, 23, 45, tuple(StageWarning(f"{number} {'word ' * 80}") for number in range(9)))
    with opened(Path("toy-scan"), TOY, False) as folder:
        finish(folder)
        folder.note(evidence=evidence, schedule=Schedule.first(4, 60, 30, 2))
    Report(folder).end()
    rows = capsys.readouterr().out.splitlines()
    assert len(rows) <= 11 and max(map(len, rows)) < 80 and "--verbose" in rows[-2]
