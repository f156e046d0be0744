"""Starting, stopping and resuming ns-train: nothing is lost, and bad input is refused by name."""

import dataclasses
import json
import os
import random
import resource
import signal
import time

import bare
import pytest
import torch
from commands import NO_VIEWER, Command, checkpoint_of, refusal, run, run_folder, train_words

from hardmine_nerf import checkpoints
from hardmine_nerf.files import PARTIAL
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.settings import InputError

STEPS = ["--max-num-iterations", 400, *NO_VIEWER]


def saved(output, name):
    return torch.load(checkpoint_of(run_folder(output, name)), weights_only=True)


def has_saved(output, name):
    return lambda: checkpoints.saved_steps(run_folder(output, name) / "nerfstudio_models")


@pytest.fixture(scope="module")
def unbroken(cpu, object_scene, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    run(*train_words(object_scene, output, "whole", *STEPS))
    return output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_ends_as_if_never_stopped(unbroken, object_scene, tmp_path, number):
    with Command(*train_words(object_scene, tmp_path, "a", *STEPS, "--steps-per-save", 30)) as command:
        command.wait_until(has_saved(tmp_path, "a"))
        os.kill(command.process.pid, number)
        assert command.finish() == 0 and "Stopped early, and saved" in command.output
    assert 30 <= saved(tmp_path, "a")["step"] < 399
    first = run_folder(tmp_path, "a")
    if number == signal.SIGINT:  # With no limit given, the saved one holds.
        run(*train_words(object_scene, tmp_path, "b", *NO_VIEWER, "--load-dir", first / "nerfstudio_models"))
    else:
        run(
            "ns-train", "hardmine-ngp", "--load-config", first / "config.yml", "--load-dir", first / "nerfstudio_models"
        )
    resumed, whole = saved(tmp_path, "b" if number == signal.SIGINT else "a"), saved(unbroken, "whole")
    assert resumed["step"] == 399 and bare.differing(resumed["pipeline"], whole["pipeline"]) == []


def test_resuming_a_complete_run_trains_no_further(unbroken, object_scene, tmp_path):
    said = run(*train_words(object_scene, tmp_path, "b", *STEPS, "--load-dir", run_folder(unbroken, "whole")))
    assert "already complete" in said
    assert bare.differing(saved(tmp_path, "b")["pipeline"], saved(unbroken, "whole")["pipeline"]) == []


def test_extending_a_finished_run_coarsens_nothing(unbroken, object_scene, tmp_path):
    flags = ["--max-num-iterations", 4000, "--steps-per-save", 1, "--load-dir", run_folder(unbroken, "whole")]
    with Command(*train_words(object_scene, tmp_path, "b", *flags, *NO_VIEWER)) as command:
        command.wait_until(has_saved(tmp_path, "b"))
        os.kill(command.process.pid, signal.SIGINT)
        assert command.finish() == 0
    before, after = (
        saved(*each)["pipeline"]["_model.scene._extra_state"] for each in ((unbroken, "whole"), (tmp_path, "b"))
    )
    assert (after["active_levels"], after["step"]) == (before["active_levels"], before["step"])


def test_max_seconds_exits_with_the_viewer_on_and_resumes_to_the_same_total(cpu, object_scene, tmp_path):
    assert "http://127.0.0.1:" in run(*train_words(object_scene, tmp_path, "a", "--max-seconds", 1))
    first = saved(tmp_path, "a")["budget"]
    total = first["seconds"] + 1e-4
    run(*train_words(object_scene, tmp_path, "b", "--max-seconds", total, "--load-dir", run_folder(tmp_path, "a")))
    assert first["seconds"] >= 1 and saved(tmp_path, "b")["budget"]["steps"] == first["steps"] + 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-seconds", 0], "--max-seconds must be a positive number, not 0"),
        (["--max-seconds", "nan"], "--max-seconds must be a positive number"),
        (["--max-num-iterations", 0], "--max-num-iterations must be at least 1"),
        (["--pipeline.mining.share", 1.5], "--pipeline.mining.share must be between"),
        (["--pipeline.mining.mode", "hard"], "--pipeline.mining.mode"),
        (["--pipeline.model.colour-layers", 0], "--pipeline.model.colour-layers must be between"),
        (["--pipeline.losses.depth-prior", -1], "--pipeline.losses.depth-prior must be at least 0"),
        (["--machine.num-devices", 2], "--machine.num-devices must be 1"),
        (["--pipeline.datamanager.masks", "empty"], "--pipeline.datamanager.masks empty needs masks"),
        (["--load-dir", "nowhere"], "There is no checkpoint in nowhere"),
    ],
)
def test_a_bad_flag_is_refused_by_name_and_leaves_nothing(object_scene, tmp_path, flags, message):
    assert message in refusal(*train_words(object_scene, tmp_path, "a", *flags))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [MiningSettings, SceneSettings])
def test_every_number_has_a_range(settings):
    numbers = [
        each.name for each in dataclasses.fields(settings) if each.type in (int, float, int | None, float | None)
    ]
    assert len(numbers) >= 3
    for name in numbers:
        for bad in (-1, float("nan"), float("inf")):
            with pytest.raises(InputError, match=f"{name.replace('_', '-')} must be"):
                settings(**{name: bad})


def test_another_run_is_never_overwritten(unbroken, object_scene):
    assert "already holds a run" in refusal(*train_words(object_scene, unbroken, "whole", *STEPS))


def test_a_checkpoint_of_other_settings_or_another_capture_is_refused(unbroken, object_scene, open_scene, tmp_path):
    resume = [*STEPS, "--load-dir", run_folder(unbroken, "whole")]
    said = refusal(*train_words(object_scene, tmp_path, "a", *resume, "--pipeline.model.num-levels", 4))
    assert "trained with --pipeline.model.num-levels 8, not 4" in said
    assert "doesn't match this run" in refusal(*train_words(open_scene, tmp_path, "a", *resume))


def test_a_truncated_checkpoint_is_named_by_every_tool(cpu, object_scene, tmp_path):
    run(*train_words(object_scene, tmp_path, "a", "--max-num-iterations", 1, *NO_VIEWER))
    folder = run_folder(tmp_path, "a")
    os.truncate(checkpoint_of(folder), 100_000)
    assert ".ckpt is truncated" in refusal("ns-eval", "--load-config", folder / "config.yml")
    assert ".ckpt is truncated" in refusal(*train_words(object_scene, tmp_path, "b", *STEPS, "--load-dir", folder))


def test_a_flipped_byte_a_newer_format_and_a_foreign_file_are_refused(tmp_path):
    checkpoints.save(tmp_path / "models", 1, {"values": torch.zeros(10_000)}, False)
    path = checkpoints.path_of(tmp_path / "models", 1)
    flipped = bytearray(path.read_bytes())
    flipped[20_000] ^= 1
    path.write_bytes(flipped)
    with pytest.raises(InputError, match="damaged"):
        checkpoints.load(path)
    for state, message in (({"format_version": 99}, "Upgrade"), ({"step": 1}, "not written by")):
        torch.save(state, path)
        with pytest.raises(InputError, match=message):
            checkpoints.load(path)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    folder, limits = tmp_path / "models", resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoints.save(folder, 1, {"values": torch.ones(2_000_000)}, False)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            checkpoints.save(folder, 2, {"values": torch.zeros(2_000_000)}, False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.rglob("*.*")] == ["step-000000001.ckpt"]
    assert checkpoints.load(checkpoints.path_of(folder, 1))["values"].all()


@pytest.mark.slow
def test_twenty_kills_lose_no_finished_save(cpu, object_scene, tmp_path):
    chance, folder = random.Random(0), run_folder(tmp_path, "a")
    words = train_words(
        object_scene, tmp_path, "a", "--max-num-iterations", 100_000, "--steps-per-save", 10, *NO_VIEWER
    )
    last, during_a_save = -1, 0
    for kill in range(20):
        left = set(folder.glob(f"{PARTIAL}*"))
        with Command(*words, *(["--load-dir", folder] if kill else [])) as command:
            command.wait_until(lambda last=last: max(has_saved(tmp_path, "a")(), default=-1) > last)
            time.sleep(chance.uniform(0, 0.3))
            if kill % 2:
                command.wait_until(lambda left=left: set(folder.glob(f"{PARTIAL}*")) - left)
        assert not kill or f"step-{last:09d}.ckpt" in command.output
        during_a_save += bool(set(folder.glob(f"{PARTIAL}*")) - left)
        last = has_saved(tmp_path, "a")()[-1]
        run("ns-eval", "--load-config", folder / "config.yml", cwd=tmp_path)
        assert json.loads((tmp_path / "output.json").read_text())["checkpoint"].endswith(f"{last:09d}.ckpt")
    assert during_a_save >= 3
