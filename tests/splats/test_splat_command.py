"""`hardmine-nerf export` as it refines, keeps and scores a run's splats."""

import json
import os
import re
import shutil
import signal

import pytest
from commands import NO_VIEWER, Command, run, run_folder, train_words

from hardmine_nerf.splats import store


@pytest.fixture(scope="module")
def trained(open_scene, cpu, tmp_path_factory):
    home = tmp_path_factory.mktemp("splats")
    flags = "--max-num-iterations", 300, "--pipeline.model.camera-optimizer.mode", "SE3", *NO_VIEWER
    run(*train_words(open_scene, home, "a", *flags))
    return run_folder(home, "a")


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, run_folder(tmp_path, "a"))


def export_words(folder, *flags):
    return "hardmine-nerf", "export", "--load-config", folder / "config.yml", "--output", folder / "a.ply", *flags


def kept(folder):
    return store.load(store.path_of(folder, 3000))


def test_splats_are_scored_as_ns_eval_scores_and_are_kept_and_gone_on_from(folder):
    said = run(*export_words(folder, "--max-steps", 200, "--max-splats", 3000))
    field, splats = (tuple(map(float, each)) for each in re.findall(r"PSNR (\S+) dB, SSIM (\S+)", said))
    run("ns-eval", "--load-config", folder / "config.yml", "--output-path", folder / "scores.json")
    theirs = json.loads((folder / "scores.json").read_text())["results"]
    assert field == (pytest.approx(theirs["psnr"], abs=0.02), pytest.approx(theirs["ssim"], abs=0.002))
    assert splats[0] > field[0] - 1 and "own renders" not in said and "100%, step 200" in said

    first = (folder / "a.ply").read_bytes()
    assert "Using the run's" in run(*export_words(folder)) and (folder / "a.ply").read_bytes() == first
    assert "step 201\n" in run(*export_words(folder, "--max-steps", 240)) and kept(folder).budget.steps == 240


def test_ctrl_c_keeps_the_splats_so_far_and_writes_no_file(folder):
    with Command(*export_words(folder, "--max-seconds", 3000, "--max-splats", 3000)) as command:
        command.wait_until(lambda: "%, step" in command.output)
        os.kill(command.process.pid, signal.SIGINT)
        assert command.finish() == 130 and "Traceback" not in command.output
    assert kept(folder).budget.steps > 0 and kept(folder).budget.max_seconds == 3000
    assert not list(folder.glob("*.ply")) + list(folder.glob(".hardmine-partial*"))


def test_a_time_limit_that_seeding_uses_up_still_refines(folder):
    run(*export_words(folder, "--max-seconds", 1e-6, "--max-splats", 3000))
    assert kept(folder).budget.steps == 30
