"""The federated methods through the commands that a user types."""

import json
import os
import signal

import pytest
import torch
import trimesh
from commands import NO_VIEWER, Command, checkpoint_of, federated_words, refusal, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SHORT = ["--pipeline.rounds", 8, "--pipeline.local-steps", 40, "--pipeline.clients", 2, *NO_VIEWER]


def folder_of(output, name, method="federated-nerf"):
    return output / "e" / method / name


def psnr_of(folder, scratch):
    run("ns-eval", "--load-config", folder / "config.yml", cwd=scratch)
    return json.loads((scratch / "output.json").read_text())["results"]["psnr"]


@pytest.fixture(scope="module")
def trained(cpu, object_scene, tmp_path_factory):
    output = tmp_path_factory.mktemp("federated")
    said = run(*federated_words(output, "whole", "--data", object_scene, *SHORT))
    assert (
        "Round 8 of 8, 2 clients" in said
        and "image files" in said
        and "Warning" not in said.replace("FutureWarning", "")
    )
    return folder_of(output, "whole")


def test_the_tools_see_the_global_model(trained, tmp_path):
    assert psnr_of(trained, tmp_path) > 19
    config = ["--load-config", trained / "config.yml"]
    run("ns-render", "interpolate", *config, "--interpolation-steps", 2, "--output-path", tmp_path / "video.mp4")
    run("ns-export", "pointcloud", *config, "--output-dir", tmp_path, "--num-points", 2000)
    assert (tmp_path / "video.mp4").exists() and len(trimesh.load(tmp_path / "point_cloud.ply").vertices) > 1500
    names = ("round_bytes_up", "round_bytes_down", "round_bytes_dense", "image_file_bytes")
    assert {f"Train Metrics Dict/{name}" for name in names} <= set(
        EventAccumulator(str(trained)).Reload().Tags()["scalars"]
    )
    assert not (trained / "clients").exists()


@pytest.mark.slow
def test_a_killed_coordinator_resumes_from_its_last_round(trained, object_scene, tmp_path):
    words = federated_words(tmp_path, "a", "--data", object_scene, *SHORT)
    with Command(*words) as command:
        command.wait_until(lambda: "Round 4 of" in command.output)
        os.kill(command.process.pid, signal.SIGKILL)
    said = run(*words, "--load-dir", folder_of(tmp_path, "a"))
    assert "Round 3 of" not in said and "Round 8 of" in said
    resumed, whole = (
        torch.load(checkpoint_of(each), weights_only=True) for each in (folder_of(tmp_path, "a"), trained)
    )
    assert torch.equal(*(each["pipeline"]["_model.scene.field.table"] for each in (resumed, whole)))
    other = federated_words(tmp_path, "b", "--data", object_scene, *SHORT, "--pipeline.clients", 3)
    assert "it had clients with [10, 10] images" in refusal(*other, "--load-dir", trained)


@pytest.mark.parametrize("limit", [["--pipeline.rounds", 16], ["--max-seconds", 2]])
def test_a_finished_run_is_extended_by_rounds_or_by_seconds(trained, object_scene, tmp_path, limit):
    before = torch.load(checkpoint_of(trained), weights_only=True)["federation"]
    if limit[0] == "--max-seconds":
        limit = [limit[0], limit[1] * before["seconds"]]
    said = run(*federated_words(tmp_path, "a", "--data", object_scene, *SHORT, *limit, "--load-dir", trained))
    assert "Round 9 of" in said and "found no state" not in said
    assert psnr_of(folder_of(tmp_path, "a"), tmp_path) > psnr_of(trained, tmp_path) - 0.3


def test_max_seconds_ends_the_run_with_the_viewer_on(cpu, object_scene, tmp_path):
    run(*federated_words(tmp_path, "a", "--data", object_scene, "--max-seconds", 2, "--pipeline.rounds", 4))
    assert torch.load(checkpoint_of(folder_of(tmp_path, "a")), weights_only=True)["federation"]["steps"] >= 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pipeline.clients", 21], "--pipeline.clients must be at most 20"),
        (["--pipeline.clients", 0], "--pipeline.clients must be at least 1"),
        (["--pipeline.client-share", 0], "--pipeline.client-share must be above 0"),
        (["--pipeline.share-sent", 2], "--pipeline.share-sent must be above 0"),
        (["--pipeline.traffic-mb", 0.01], "--pipeline.traffic-mb must be at least 0.31 for 20 rounds"),
        (["--pipeline.anchors", "."], "--pipeline.anchors must be left out without --pipeline.client-folders"),
        (["--pipeline.ray-address", "127.0.0.1:1"], "--pipeline.transport must be ray"),
        (["--pipeline.client-folders", "nowhere"], "Client 0 can't start:"),
    ],
)
def test_a_bad_flag_is_refused_by_name(cpu, object_scene, tmp_path, flags, message):
    assert message in refusal(*federated_words(tmp_path, "a", "--data", object_scene, *flags, *NO_VIEWER))
    assert not list(tmp_path.rglob("*.*"))


def test_a_clients_bad_image_is_named(cpu, capture, tmp_path):
    image = capture / "train/r_003.png"
    image.write_bytes(image.read_bytes()[:200])
    assert "r_003.png can't be read" in refusal(*federated_words(tmp_path, "a", "--data", capture, *NO_VIEWER))


def test_the_published_method(object_scene, tmp_path):
    words = ["ns-train", "federated-nerf-lowrank", "--data", object_scene, "--output-dir", tmp_path, *NO_VIEWER]
    words += ["--experiment-name", "e", "--timestamp", "a", "--pipeline.clients", 2, "--pipeline.local-steps", 30]
    words += [
        "--pipeline.model.hidden-dim",
        32,
        "--pipeline.model.coarse-samples",
        12,
        "--pipeline.model.fine-samples",
        8,
    ]
    assert "--pipeline.initial-images must be at most 18" in refusal(*words)
    words += ["--pipeline.initial-images", 6, "--pipeline.initial-steps", 200]
    assert "Factorising takes the initial model from" in run(*words, "--pipeline.rounds", 1)
    folder = folder_of(tmp_path, "a", "federated-nerf-lowrank")
    first = torch.load(checkpoint_of(folder), weights_only=True)["pipeline"]
    assert "Initial model" not in run(*words, "--pipeline.rounds", 4, "--load-dir", folder)
    last = torch.load(checkpoint_of(folder), weights_only=True)["pipeline"]
    assert torch.equal(first["_model.field.rights"], last["_model.field.rights"])
    assert not torch.equal(first["_model.field.weights"], last["_model.field.weights"])
    assert psnr_of(folder, tmp_path) > 15
