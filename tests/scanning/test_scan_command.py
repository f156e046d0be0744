"""`hardmine-nerf scan`, as typed."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
import room_video
from commands import Command, refusal, run

from hardmine_nerf.scanning.record import Record
from hardmine_nerf.splats import store


def stamps(folder, *patterns):
    return {path.relative_to(folder): path.stat().st_mtime_ns for each in patterns for path in folder.rglob(each)}


def test_a_capture_becomes_three_files_in_a_few_lines_and_a_repeat_does_nothing(cpu, object_scene, tmp_path):
    words, folder = ["hardmine-nerf", "scan", object_scene], tmp_path / "object-scan"
    said = run(*words, "--minutes", 0.05, cwd=tmp_path)
    assert len(said.splitlines()) <= 15 and "Verdict: " in said and "your 22 photos" in said
    assert not any(word in said for word in ("Warning", "Backend", "tau", "PSNR", "NeRF"))
    assert sorted(os.listdir(folder)) == [".hardmine-scan", "object.html", "object.png", "object.spz", "runs"]
    assert not any(str(tmp_path.parent).encode() in each.read_bytes() for each in folder.glob("object.*"))
    before = stamps(folder, "object.*", "*.ckpt", "*.safetensors")
    assert "already finished" in run(*words, cwd=tmp_path)
    assert stamps(folder, "object.*", "*.ckpt", "*.safetensors") == before and len(before) == 5


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "my room.mp4"
    subprocess.run([sys.executable, room_video.__file__, path], check=True)
    return path


def scan_words(video, minutes=0.1):
    return "hardmine-nerf", "scan", video, "--frames", 12, "--output-dir", "scan", "--minutes", minutes


@pytest.mark.slow
def test_a_scan_is_stopped_moved_improved_and_opened(cpu, video, tmp_path):
    with Command(*scan_words(video, 0.3), cwd=tmp_path) as first:
        log = tmp_path / "scan/.hardmine-scan/field.log"
        first.wait_until(lambda: log.exists() and "step" in log.read_text(), 400)
        assert "Another scan is at work" in refusal(*scan_words(video), cwd=tmp_path)
        os.kill(first.process.pid, signal.SIGINT)
        assert first.finish() == 130 and "Repeat the command" in first.output and "Traceback" not in first.output
    said = run(*scan_words(video, 0.3), cwd=tmp_path)
    assert "Going on" in said and "Found where" not in said and len(said.splitlines()) <= 15
    short = Record.read(tmp_path / "scan").evidence
    assert (short.photos, short.offered) == (12, 12)

    moved = (tmp_path / "scan").rename(tmp_path / "moved")
    run("hardmine-nerf", "scan", moved, "--minutes", 1.5)
    assert Record.read(moved).evidence.psnr > short.psnr
    assert "own renders" not in (moved / ".hardmine-scan/splats.log").read_text()
    assert "Using the run's" in run("hardmine-nerf", "export", moved, "--output", "a.ply")
    (config,) = moved.rglob("config.yml")
    run("ns-export", "cameras", "--load-config", config, "--output-dir", tmp_path / "cameras")
    assert (tmp_path / "cameras/transforms_train.json").exists()


@pytest.mark.slow
def test_bad_input_gets_one_error_and_leaves_nothing(object_scene, tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    for words, cause in (
        (["a.mp4"], "a.mp4"),
        (["b.mp4"], "does not exist"),
        (["a.mp4", "--minutes", 0], "--minutes must be"),
        ([object_scene, "--frames", 50], "has poses already"),
    ):
        assert cause in refusal("hardmine-nerf", "scan", *words, cwd=tmp_path)
        assert os.listdir(tmp_path) == ["a.mp4"]


def finished_work(folder):
    """The files of each stage that is complete."""
    record, patterns = Record.read(folder), ["transforms.json"]
    patterns += ["*.ckpt"] * bool(record and record.trained)
    patterns += [
        each.name for each in folder.rglob("runs/*/*/*/*.safetensors") if store.load(each).budget.progress == 1
    ]
    patterns += ["my room.*"] * bool(record and record.made_with)
    return {path: stamp for path, stamp in stamps(folder, *patterns).items() if "/." not in path.as_posix()}


@pytest.mark.slow
def test_a_scan_that_is_killed_at_any_moment_goes_on(cpu, video, tmp_path):
    """One kill falls in each tenth of a scan's time. On a busy machine, the last ones may come too late."""
    run("hardmine-nerf", "--help")  # Starts the fork server.
    began, chance = time.monotonic(), random.Random(0)
    run(*scan_words(video), cwd=tmp_path)
    seconds = time.monotonic() - began
    for tenth in range(10):
        (place := tmp_path / str(tenth)).mkdir()
        with Command(*scan_words(video), cwd=place) as doomed:
            doomed.process.join(seconds * (tenth + chance.random()) / 10)
        finished = finished_work(place / "scan")
        print(tenth, *(path.name for path in finished))
        assert "Verdict: " in run(*scan_words(video), cwd=place)
        assert finished.items() <= finished_work(place / "scan").items()
        assert len(list(place.glob("scan/my room.*"))) == 3 and len(stamps(place, "config.yml", "*.ckpt")) == 2
        next(place.rglob("*.ckpt")).unlink()
