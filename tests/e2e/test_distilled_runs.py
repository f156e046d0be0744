"""federated-nerf with --pipeline.aggregation distil, through the commands that a user types."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, Command, checkpoint_of, federated_words, refusal, run, run_folder, train_words
from released_archives import ARCHIVES, unpack

from hardmine_nerf.export.scene_file import read_scene_file

DISTIL = ["--pipeline.aggregation", "distil", *NO_VIEWER]
SHORT = ["--pipeline.rounds", 1, "--pipeline.local-steps", 200, "--pipeline.clients", 2, *DISTIL]


def folder_of(output, name):
    return output / "e" / "federated-nerf" / name


def state_of(folder):
    return torch.load(checkpoint_of(folder), weights_only=True)


def psnr_of(folder, scratch):
    run("ns-eval", "--load-config", folder / "config.yml", cwd=scratch)
    return json.loads((scratch / "output.json").read_text())["results"]["psnr"]


def same_field(*folders):
    return torch.equal(*(state_of(each)["pipeline"]["_model.scene.field.table"] for each in folders))


def write_half(scene, folder, half, change=lambda pose: pose):
    meta = json.loads((scene / "transforms.json").read_text())
    frames = [
        {
            "file_path": str(scene / each["file_path"]),
            "transform_matrix": change(np.array(each["transform_matrix"])).tolist(),
        }
        for each in meta["frames"][half:20:2]
    ]
    lens = {key: meta[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}
    folder.mkdir()
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
    return folder


def exported_half(scene, home, name, half, change=lambda pose: pose, flags=()):
    capture = write_half(scene, home / name, half, change)
    run(*train_words(capture, home, name, "--max-num-iterations", 300, *NO_VIEWER))
    run("hardmine-nerf", "export", run_folder(home, name), "--output", home / f"{name}.nerf", *flags)
    shutil.rmtree(capture)
    return home / f"{name}.nerf"


@pytest.fixture(scope="module")
def trained(cpu, object_scene, tmp_path_factory):
    output = tmp_path_factory.mktemp("distilled")
    said = run(*federated_words(output, "whole", "--data", object_scene, *SHORT))
    assert "Client 1: a scene file of 0." in said and "400 steps in all" in said and "s and 400 steps." in said
    assert "Warning" not in said.replace("FutureWarning", "")
    return folder_of(output, "whole")


@pytest.mark.slow
def test_the_tools_open_the_run(trained, object_scene, tmp_path):
    assert psnr_of(trained, tmp_path) > 19 and not (trained / "clients").exists()
    run("hardmine-nerf", "export", trained, "--output", tmp_path / "a.png")
    state = state_of(trained)  # The field's views are in the capture's order, as its photos' exposures need.
    uploaded = state["pipeline"]["_model._extra_state"]["uploaded_cameras"]
    assert torch.allclose(uploaded["poses"], state["filming"]["poses"], atol=1e-4)
    averaging = federated_words(tmp_path, "a", "--data", object_scene, *NO_VIEWER, "--load-dir", trained)
    assert "it had --pipeline.aggregation distil" in refusal(*averaging)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pipeline.client-folders", "a.nerf"], "a.nerf is a scene file, which only federated-nerf with --pipeline."),
        (["--pipeline.distil-steps", 9], "must be left out without --pipeline.aggregation distil"),
        (["--pipeline.client-folders", "a.nerf", "--pipeline.anchors", ".", *DISTIL], "can't place a.nerf"),
        (["--pipeline.client-folders", "a.nerf", *DISTIL], "a.nerf can't be read (No such file"),
        (["--pipeline.client-folders", "a", "--pipeline.traffic-mb", 0.1, *DISTIL], "must be at least 0.3"),
        (["--pipeline.share-sent", 0.1, *DISTIL], "share-sent must be left out with --pipeline.aggregation distil"),
        (["--data", "a.nerf", *DISTIL], "Give a.nerf as one of --pipeline.client-folders"),
    ],
)
def test_a_bad_flag_is_refused_by_name(cpu, tmp_path, flags, message):
    assert message in refusal(*federated_words(tmp_path, "a", *flags))
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.slow
def test_it_resumes_exactly_after_a_signal_in_each_stage_and_can_be_extended(trained, object_scene, tmp_path):
    words, folder = federated_words(tmp_path, "a", "--data", object_scene, *SHORT), folder_of(tmp_path, "a")
    stops = [("train: 0%", signal.SIGINT), ("Client 0: a scene", signal.SIGTERM), ("those views: 2", signal.SIGKILL)]
    for index, (line, number) in enumerate([*stops, ("those views: 5", signal.SIGINT)]):
        with Command(*words, *(["--load-dir", folder] if index else [])) as command:
            command.wait_until(lambda line=line: line in command.output)
            os.kill(command.process.pid, number)
            command.finish()
        if index == 0:
            assert "Resume it with --load-dir" in refusal("hardmine-nerf", "export", folder, "--output", "a.png")
    assert "a scene file" not in run(*words, "--load-dir", folder) and same_field(folder, trained)
    assert not (folder / "clients").exists() and "already complete" in run(*words, "--load-dir", folder)
    assert "s and 800 steps" in run(*words, "--load-dir", folder, "--pipeline.distil-steps", 800)


@pytest.mark.slow
def test_ray_gives_the_same_field(trained, object_scene, tmp_path):
    run(*federated_words(tmp_path, "a", "--data", object_scene, *SHORT, "--pipeline.transport", "ray"))
    assert same_field(folder_of(tmp_path, "a"), trained)


@pytest.mark.slow
def test_max_seconds_is_shared_by_the_stages_with_the_viewer_on(cpu, object_scene, tmp_path):
    flags = ["--pipeline.aggregation", "distil", "--pipeline.clients", 2, "--max-seconds", 4]
    run(*federated_words(tmp_path, "a", "--data", object_scene, *flags))
    state = state_of(folder_of(tmp_path, "a"))["distillation"]
    assert state["finished"] and all(seconds >= 0.9 for _, _, seconds, _ in state["gathering"]["reports"])


@pytest.mark.slow
def test_a_file_beside_a_folder_and_files_alone(cpu, open_scene, capture, tmp_path):
    first, second = exported_half(open_scene, tmp_path, "first", 0), write_half(open_scene, tmp_path / "second", 1)
    flags = [*SHORT, "--pipeline.distil-steps", 400, "--pipeline.client-folders", first]
    run(*federated_words(tmp_path, "a", *flags, second, "--data", capture))
    folder = folder_of(tmp_path, "a")
    said = run("ns-eval", "--load-config", folder / "config.yml", cwd=tmp_path)
    assert "Leaving out 19 of the 22" in said and psnr_of(folder, tmp_path) > 17

    (tmp_path / "1.nerf").write_bytes(state_of(folder)["distillation"]["gathering"]["uploads"][1].numpy().tobytes())
    run(*federated_words(tmp_path, "b", *flags, tmp_path / "1.nerf"))
    first.unlink()
    outputs = [tmp_path / f"scene.{ending}" for ending in ("nerf", "html", "spz", "glb")]
    said = run("hardmine-nerf", "export", folder_of(tmp_path, "b"), "--output", *outputs, "--max-steps", 20)
    assert "from the field's own renders" in said and len(read_scene_file(outputs[0]).poses) == 19
    config = ["--load-config", folder_of(tmp_path, "b") / "config.yml"]
    assert "has no eval images" in refusal("ns-eval", *config)
    run("ns-render", "interpolate", *config, "--interpolation-steps", 1, "--output-path", tmp_path / "video.mp4")

    (tmp_path / "cut.nerf").write_bytes(outputs[0].read_bytes()[:5000])
    words = federated_words(tmp_path, "c", *DISTIL, "--pipeline.client-folders", outputs[0], tmp_path / "cut.nerf")
    assert "cut.nerf is truncated or damaged" in refusal(*words)


@pytest.mark.slow
def test_files_on_a_map_are_merged_and_one_in_another_frame_is_named(cpu, object_scene, tmp_path):
    far, turn = np.eye(4), np.array([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    far[:3, 3] = 4e6, 5e5, 3e6
    first, second, turned = (
        exported_half(object_scene, tmp_path, name, half, lambda pose, by=by: by @ pose, ["--capture-coordinates"])
        for name, half, by in (("first", 0, far), ("second", 1, far), ("turned", 1, far @ turn))
    )
    flags = [*DISTIL, "--pipeline.distil-steps", 50, "--pipeline.client-folders", first]
    run(*federated_words(tmp_path, "a", *flags, second))
    cameras = state_of(folder_of(tmp_path, "a"))["filming"]
    positions = cameras["poses"][..., 3].double().numpy() + cameras["placement"][1] - far[:3, 3]
    assert np.linalg.norm(positions, axis=1) == pytest.approx(4, abs=1e-3)
    assert f"The poses of client 1 ({turned}) are not in the" in refusal(
        *federated_words(tmp_path, "b", *flags, turned)
    )


def test_a_file_of_release_0_2_0_is_a_client(cpu, tmp_path):
    unpack(ARCHIVES / "0.2.0.tar.xz", tmp_path)
    flags = ["--pipeline.distil-steps", 40, "--pipeline.client-folders", tmp_path / "hardmine-ngp.nerf"]
    run(*federated_words(tmp_path, "a", *DISTIL, *flags))
    assert state_of(folder_of(tmp_path, "a"))["distillation"]["finished"]
