"""No command replaces a file of the user's, tells a map position, or leaves anything behind when it is stopped."""

import base64
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from commands import Command, refusal, run
from exported import HEADER, export, made
from materials import write_textures

from hardmine_nerf.export.scene_file import read_scene_file
from hardmine_nerf.files import PARTIAL, OwnFiles, replacing, write_files
from hardmine_nerf.settings import InputError

ON_A_MAP = (587654.0, 3338123.0, 310.0)
TINY = ["--seconds", 0.1, "--height", 16]


@pytest.fixture(scope="module")
def scene(cpu, tmp_path_factory):
    """As release 0.2.0 wrote a geo-referenced one."""
    path = tmp_path_factory.mktemp("safe") / "scene.nerf"
    path.write_bytes(made()[0]._replace(header=HEADER.model_copy(update={"centre": ON_A_MAP})).to_bytes())
    return path


@pytest.mark.parametrize("ending", ["html", "ply", "spz", "nerf", "mp4", "glb", "obj", "stl"])
def test_a_file_of_the_users_is_refused_before_the_work(tmp_path, ending):
    (mine := tmp_path / f"toy.{ending}").write_text("made with hardmine-nerf, and my only copy")
    said = refusal("hardmine-nerf", "export", "--load-config", mine, "--output", mine)
    assert f"{mine} exists" in said and "--overwrite" in said
    assert mine.read_text().endswith("my only copy") and list(tmp_path.iterdir()) == [mine]


def test_a_video_is_ours_until_it_is_edited(scene, tmp_path):
    import imageio_ffmpeg

    ours, cut = export(scene, tmp_path / "a.mp4", *TINY), tmp_path / "cut.mp4"
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-i", ours, "-c", "copy", cut], check=True)
    export(scene, ours, *TINY)
    assert "--overwrite" in refusal("hardmine-nerf", "export", "--load-config", scene, "--output", cut, *TINY)
    assert export(scene, cut, *TINY, "--overwrite").read_bytes() == ours.read_bytes()


@pytest.mark.parametrize(
    ("command", "name"),
    [("fit-brdf", "metrics.json"), ("demo", "scene.html"), ("demo", "scene/train/r_003.png")],
)
def test_the_other_commands_keep_the_users_files(tmp_path, command, name):
    write_files(tmp_path / "out", {name: b"mine"})
    words = ["--size", 16] if command == "demo" else [write_textures(tmp_path / "textures")]
    said = refusal("hardmine-nerf", command, *words, "--output-dir", tmp_path / "out")
    assert f"{name} exists" in said and "Train" not in said
    assert [path.read_bytes() for path in (tmp_path / "out").rglob("*.*")] == [b"mine"]


def test_a_folders_results_are_ours_until_they_are_edited(tmp_path):
    own = OwnFiles(tmp_path, overwrite=False)
    for contents in ({"a": b"1", "b": b"2"}, {"a": b"3"}, {"b": b"4"}):
        own.write(contents)
    (tmp_path / "b").write_text("edited")
    with pytest.raises(InputError, match="b exists"):
        own.write({"a": b"5", "b": b"6"})
    assert (tmp_path / "a").read_text() == "3"
    OwnFiles(tmp_path, overwrite=True).write({"b": b"7"})
    assert (tmp_path / "b").read_text() == "7"


def test_no_page_holds_a_map_position(scene, tmp_path):
    for _ in range(2):  # The second replaces the first.
        page = export(scene, tmp_path / "a.html").read_text()
    (tmp_path / "inside.nerf").write_bytes(base64.b64decode(re.search(r"SE1ORg[\w+/=]+", page)[0]))
    assert read_scene_file(tmp_path / "inside.nerf").header.centre == (0, 0, 0) and "587654" not in page


def test_a_scene_file_keeps_a_map_position_only_if_asked(scene, tmp_path):
    words, plain = ["hardmine-nerf", "export", "--load-config"], tmp_path / "plain.nerf"
    assert "(587654, 3338123, 310) becomes the origin" in run(*words, scene, "--output", plain)
    assert read_scene_file(plain).header.centre == (0, 0, 0)
    assert "written without them" in refusal(*words, plain, "--output", tmp_path / "a.glb", "--capture-coordinates")
    assert read_scene_file(export(scene, plain, "--capture-coordinates")).header.centre == ON_A_MAP


def test_a_scene_file_gives_no_splats(scene, tmp_path):
    assert "Name the run, not a .nerf file" in refusal(
        "hardmine-nerf", "export", "--load-config", scene, "--output", tmp_path / "a.ply"
    )


def test_axes_stay_unless_they_tell_where_on_the_globe_a_scene_is():
    turn = ((0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (1.0, 0.0, 0.0))
    flat, globe = (HEADER.model_copy(update={"rotation": turn, "centre": at}) for at in (ON_A_MAP, (6.4e6, 9, 9)))
    assert flat.without_map_position().rotation == turn and np.allclose(
        globe.without_map_position().rotation, np.eye(3)
    )
    assert not HEADER.model_copy(update={"centre": (30, 4, 5)}).is_georeferenced


def test_ctrl_c_exits_with_130_and_the_next_export_clears_up_after_a_kill(scene, tmp_path):
    words = ["hardmine-nerf", "export", "--load-config", scene, "--output", tmp_path / "a.mp4", "--seconds", 600]
    for stop in (signal.SIGINT, signal.SIGKILL):
        with Command(*words, "--height", 32) as command:
            command.wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(f"{PARTIAL}*/a.mp4")))
            os.kill(command.process.pid, stop)
            if stop == signal.SIGINT:
                assert command.finish() == 130 and "Error" not in command.output and not os.listdir(tmp_path)
    assert len(os.listdir(tmp_path)) == 1
    export(scene, tmp_path / "b.nerf")
    assert os.listdir(tmp_path) == ["b.nerf"]


def test_ctrl_c_inside_an_import_is_not_taken_for_a_missing_library(scene, tmp_path):
    (tmp_path / "open3d.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\nexcept BaseException:\n    raise ImportError"
    )
    code = "import sys; sys.path.insert(0, '.'); from hardmine_nerf.cli.main import main; "
    code += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); main()"
    words = [sys.executable, "-B", "-c", code, "export", "--load-config", scene, "--output", "a.glb"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (130, "\nInterrupted.\n", ["open3d.py"])


def test_writers_at_once_keep_their_own_partial_files(tmp_path):
    with replacing(tmp_path / "a") as partial:
        partial.write_text("slow")
        write_files(tmp_path, {"a": b"quick"})
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "slow"
