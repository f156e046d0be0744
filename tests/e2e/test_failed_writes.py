"""A write that fails loses nothing, and is one line with the path."""

import os
import shutil
import signal
import stat

import pytest
from commands import NO_VIEWER, Command, checkpoint_of, refusal, run, run_folder, train_words
from materials import write_textures

from hardmine_nerf.files import replacing, write_files
from hardmine_nerf.ops.cpu.runtime.jit import cache_folder
from hardmine_nerf.settings import InputError


@pytest.fixture(scope="module")
def trained(cpu, object_scene, tmp_path_factory):
    output = tmp_path_factory.mktemp("outputs")
    run(*train_words(object_scene, output, "a", "--max-num-iterations", 3, *NO_VIEWER))
    return run_folder(output, "a")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("words", ["ns-eval --output-path file/a.json", "ns-render spiral --output-path file/a.mp4"])
def test_an_unwritable_output_is_found_before_the_run_is_loaded(trained, tmp_path, words):
    (tmp_path / "file").touch()
    said = refusal(*words.split(), "--load-config", trained / "config.yml", cwd=tmp_path)
    assert f"{words.split()[-1]} can't be written (Not a directory)" in said and "Backend" not in said


@pytest.mark.parametrize("limit", [1024, 100_000])
def test_ns_train_does_not_start_without_room_for_its_checkpoint(trained, object_scene, tmp_path, limit):
    folder = shutil.copytree(trained, run_folder(tmp_path, "a"))
    before = contents(folder)
    said = refusal(
        *train_words(object_scene, tmp_path, "a", "--max-num-iterations", 400, "--load-dir", folder), file_bytes=limit
    )
    assert f"{folder}" in said and "can't be written (File too large)" in said and "Trained" not in said
    assert {path: content for path, content in contents(folder).items() if path in before} == before


def test_a_failed_log_does_not_end_training(cpu, object_scene, tmp_path):
    small = ["--pipeline.model.log2-hashmap-size=8", "--max-num-iterations", 1300]
    words = train_words(object_scene, tmp_path, "a", *small, *NO_VIEWER, "--logging.steps-per-log", 1)
    with Command(*words) as command:
        command.wait_until(lambda: "step " in command.output)
        command.limit_files(1)
        command.wait_until(lambda: "goes on without it" in command.output)
        command.limit_files(None)
        command.close_output()
        assert command.finish() == 0
    assert checkpoint_of(run_folder(tmp_path, "a")).name == "step-000001299.ckpt"


@pytest.mark.parametrize("limit", [1024, 33_000])
def test_fit_brdf_keeps_an_earlier_fit_whole(cpu, tmp_path, limit):
    words = ["hardmine-nerf", "fit-brdf", write_textures(tmp_path / "textures"), "--output-dir", tmp_path / "fit"]
    before = {tmp_path / "fit" / name: b"earlier" for name in ("weights.safetensors", "brdf.glsl", "metrics.json")}
    write_files(tmp_path / "fit", {path.name: content for path, content in before.items()})
    assert "can't be written (File too large)" in refusal(*words, "--steps", 50, "--overwrite", file_bytes=limit)
    assert contents(tmp_path / "fit") == before


def test_the_demo_explains_a_failed_write(tmp_path):
    assert "r_000.png can't be written" in refusal("hardmine-nerf", "demo", "--size", 32, cwd=tmp_path, file_bytes=1024)
    assert contents(tmp_path) == {}


def test_replacing_follows_a_link_keeps_the_mode_and_leaves_nothing(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(InputError, match=r"link can't be written \(full\)"), replacing(tmp_path / "link") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert (tmp_path / "real").read_text() == "old"
    write_files(tmp_path, {"link": b"new"})
    assert (tmp_path / "real").read_text() == "new" and stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_an_emptied_file_in_the_kernel_cache_is_rebuilt(cpu, tmp_path, ending):
    cache = shutil.copytree(cache_folder(), tmp_path / cache_folder().name)
    emptied = list(cache.rglob(f"selection.fill_uniform*.{ending}"))
    emptied[0].write_bytes(b"")
    said = run("hardmine-nerf", "doctor", NUMBA_CACHE_DIR=str(tmp_path))
    assert "Backend: cpu" in said and "Compiling" in said and emptied[0].stat().st_size > 0


@pytest.mark.parametrize("command", ["ns-train", "hardmine-nerf"])
def test_ctrl_c_while_compiling_is_one_line_and_130(object_scene, tmp_path, command):
    words = train_words(object_scene, tmp_path / "out", "a") if command == "ns-train" else [command, "doctor"]
    with Command(*words, NUMBA_CACHE_DIR=str(tmp_path / "cache")) as running:
        running.wait_until(lambda: "Compiling" in running.output)
        os.kill(running.process.pid, signal.SIGINT)
        assert running.finish() == 130
        assert running.output.endswith("\nInterrupted.\n") and "Traceback" not in running.output
    assert not run_folder(tmp_path / "out", "a").exists()
