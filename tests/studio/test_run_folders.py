"""Runs are not mixed up: two at once, copies, moves, other systems and other captures."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, Command, checkpoint_of, federated_words, refusal, run, run_folder, train_words
from PIL import Image, ImageOps

from hardmine_nerf import checkpoints

SHORT = ["--max-num-iterations", 20, *NO_VIEWER]
LONGER = ["--max-num-iterations", 30, *NO_VIEWER]


def evaluated(folder, scratch):
    run("ns-eval", "--load-config", folder / "config.yml", cwd=scratch)
    return json.loads((scratch / "output.json").read_text())


@pytest.fixture(scope="module")
def first(cpu, open_scene, tmp_path_factory):
    """A folder with a capture and a run of it."""
    home = tmp_path_factory.mktemp("first")
    shutil.copytree(open_scene, home / "capture", ignore=shutil.ignore_patterns("transforms_*"))
    run(*train_words(home / "capture", home, "a", *SHORT))
    return home


def test_a_second_run_in_the_folder_is_refused_until_the_first_is_killed(cpu, object_scene, tmp_path):
    words, folder = train_words(object_scene, tmp_path, "a", *NO_VIEWER), run_folder(tmp_path, "a")
    with Command(*words, "--max-num-iterations", 10**6, "--steps-per-save", 0) as command:
        command.wait_until((folder / "config.yml").exists)
        os.kill(command.process.pid, signal.SIGSTOP)
        config = (folder / "config.yml").read_text()
        assert f"Another ns-train is using {folder}" in refusal(*words, "--max-num-iterations", 5)
        assert (folder / "config.yml").read_text() == config
    run(*words, "--max-num-iterations", 5)
    assert checkpoint_of(folder).name == "step-000000004.ckpt"


def test_an_older_checkpoint_is_not_resumed_over_a_later_one(first, tmp_path):
    folder = shutil.copytree(run_folder(first, "a"), run_folder(tmp_path, "a"))
    older = shutil.copy(checkpoint_of(folder), checkpoints.path_of(folder / "nerfstudio_models", 7))
    said = refusal(*train_words(first / "capture", tmp_path, "a", *LONGER, "--load-dir", older))
    assert "holds a later checkpoint than step-000000007.ckpt" in said


def test_a_copy_opens_and_resumes_its_own_checkpoint(first, tmp_path):
    copy = shutil.copytree(run_folder(first, "a"), tmp_path / "my copy")
    config = copy / "config.yml"
    config.write_text(config.read_text().replace("max_num_iterations: 20", "max_num_iterations: 25"))
    run("ns-train", "hardmine-ngp", "--load-config", config)
    assert evaluated(copy, tmp_path)["checkpoint"] == str(copy / "nerfstudio_models/step-000000024.ckpt")
    assert checkpoint_of(run_folder(first, "a")).name == "step-000000019.ckpt"


def test_a_run_from_windows_opens_beside_its_capture(first, tmp_path):
    home = shutil.copytree(first, tmp_path / "moved")
    config = run_folder(home, "a") / "config.yml"
    text = config.read_text().replace("PosixPath", "WindowsPath").replace("- /\n", "- C:\\\n")
    config.write_bytes(text.replace("\n", "\r\n").encode())
    assert "C:\\" in text
    scores = [evaluated(run_folder(each, "a"), tmp_path)["results"]["psnr"] for each in (home, first)]
    assert scores[0] == scores[1]
    shutil.rmtree(home / "capture")
    assert "correct `data` in the run's config.yml" in refusal("ns-eval", "--load-config", config)


def invert_a_photo(capture):
    ImageOps.invert(Image.open(capture / "train/r_003.png")).save(capture / "train/r_003.png")


def swap_two_poses(capture):
    meta = json.loads((capture / "transforms.json").read_text())
    one, other = meta["frames"][3:5]
    one["transform_matrix"], other["transform_matrix"] = other["transform_matrix"], one["transform_matrix"]
    (capture / "transforms.json").write_text(json.dumps(meta))


@pytest.mark.parametrize(("change", "kind"), [(invert_a_photo, "photo or lens"), (swap_two_poses, "pose")])
def test_a_resume_on_other_photos_or_poses_is_refused(first, capture, tmp_path, change, kind):
    change(capture)
    said = refusal(*train_words(capture, tmp_path, "b", *LONGER, "--load-dir", run_folder(first, "a")))
    assert f"trained with another {kind} for {capture / 'train/r_003.png'}" in said
    assert not run_folder(tmp_path, "b").exists()


def test_the_same_photos_from_another_decoder_are_resumed(first, capture, tmp_path):
    chance = np.random.default_rng(0)
    for path in capture.glob("train/*.png"):
        pixels = np.asarray(Image.open(path))
        Image.fromarray((pixels + chance.integers(-2, 3, pixels.shape)).clip(0, 255).astype(np.uint8)).save(path)
    assert "30 steps" in run(*train_words(capture, tmp_path, "b", *LONGER, "--load-dir", run_folder(first, "a")))


def test_a_federation_is_not_resumed_on_other_photos(cpu, capture, tmp_path):
    words = federated_words(tmp_path, "a", "--data", capture, "--pipeline.clients", 2, "--pipeline.local-steps", 2)
    run(*words, *NO_VIEWER, "--pipeline.rounds", 1)
    invert_a_photo(capture)
    said = refusal(*words, *NO_VIEWER, "--pipeline.rounds", 2, "--load-dir", tmp_path / "e/federated-nerf/a")
    assert "trained with another photo or lens for one of its views" in said


def test_the_tools_keep_to_the_cpu_if_the_run_asked_for_it(first, tmp_path, monkeypatch):
    import nerfstudio.scripts.train  # noqa: F401
    from nerfstudio.utils.eval_utils import eval_setup

    from hardmine_nerf.studio import pipeline

    def note_device(name, say, device, like):
        raise LookupError(str(device))

    config = shutil.copytree(run_folder(first, "a"), tmp_path / "copy") / "config.yml"
    monkeypatch.setattr(pipeline, "choose_backend", note_device)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for device in ("cuda", "cpu"):
        config.write_text(config.read_text().replace("device_type: cuda", f"device_type: {device}"))
        with pytest.raises(LookupError, match=device):
            eval_setup(config)
