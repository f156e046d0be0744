"""The life of one run, through the commands as a user types them."""

import json
import shutil

import numpy as np
import psutil
import pytest
import torch
import trimesh
from commands import NO_VIEWER, Command, checkpoint_of, federated_words, refusal, run, run_folder, train_words
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hardmine_nerf.demo.scene import write_scene


@pytest.fixture(scope="module")
def trained(cpu, object_scene, tmp_path_factory):
    output = tmp_path_factory.mktemp("outputs")
    flags = ["--max-num-iterations", 500, "--steps-per-eval-image", 400, "--steps-per-eval-batch", 400, *NO_VIEWER]
    # Relative, and the tools below run from another folder.
    words = train_words(object_scene, ".", "run", *flags, "--pipeline.model.camera-optimizer.mode", "SO3xR3")
    said = run(*words, "blender-data", cwd=output)
    assert "% | " in said and "Trained for" in said and "tau" not in said and "Backend" not in said
    assert f"hardmine-nerf export {run_folder(output, 'run')} --output e.html" in said.splitlines()[-1]
    return run_folder(output, "run")


def tool(trained, *words, **options):
    return run(*words, "--load-config", trained / "config.yml", **options)


def test_training_logs_the_mining_figures_and_pictures(trained):
    tags = EventAccumulator(str(trained)).Reload().Tags()
    figures = {f"Train Metrics Dict/{name}" for name in ("share_kept", "tau", "samples_per_second", "peak_memory_mb")}
    assert figures | {"Eval Loss"} <= set(tags["scalars"])
    assert "Eval Images/hard_samples" in tags["images"]


def test_the_table_moved(trained):
    state = torch.load(checkpoint_of(trained), weights_only=True)
    assert (state["format_version"], state["step"]) == (3, 499)
    assert state["pipeline"]["_model.scene.field.table"].abs().max() > 0.05


def test_eval_scores_and_says_why_lpips_is_missing(trained, tmp_path):
    (trained / "nerfstudio_models" / ".DS_Store").touch()
    said = tool(trained, "ns-eval", "--render-output-path", "pictures", cwd=tmp_path)
    results = json.loads((tmp_path / "output.json").read_text())["results"]
    assert results["psnr"] > 21 and 0.8 < results["ssim"] < 1 and "lpips" not in results
    assert "LPIPS is missing because" in said
    assert np.asarray(Image.open(tmp_path / "pictures/eval_hard_samples_0000.png")).std() > 10


@pytest.mark.parametrize("path", [["interpolate", "--interpolation-steps", 3], ["spiral", "--seconds", 0.2]])
def test_render_videos_without_a_system_ffmpeg(trained, tmp_path, path):
    tool(trained, "ns-render", *path, "--output-path", tmp_path / "video.mp4", PATH=str(tmp_path))
    assert (tmp_path / "video.mp4").read_bytes()[4:8] == b"ftyp"


def test_the_viewer_listens_on_loopback(trained):
    with Command("ns-viewer", "--load-config", trained / "config.yml") as viewer:
        viewer.wait_until(lambda: "disabled local writer" in viewer.output)
        sockets = psutil.Process(viewer.process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_render_the_dataset(trained, tmp_path):
    tool(trained, "ns-render", "dataset", "--output-path", tmp_path, "--image-format", "png")
    assert {path.parent.name for path in tmp_path.glob("test/*/*.png")} >= {"rgb", "gt-rgb", "depth", "normals"}


def test_render_a_camera_path_with_a_crop_box(trained, object_scene, tmp_path):
    pose = json.loads((object_scene / "transforms_test.json").read_text())["frames"][0]["transform_matrix"]
    camera = {"camera_to_world": np.ravel(pose).tolist(), "fov": 40, "aspect": 1}
    path = {"render_height": 40, "render_width": 40, "camera_path": [camera], "seconds": 1}
    crop = {"crop_bg_color": {"r": 0, "g": 0, "b": 255}, "crop_center": [0.0, 0.0, 0.0], "crop_scale": [0.8, 0.8, 3.0]}
    (tmp_path / "path.json").write_text(json.dumps({**path, "crop": crop}))
    flags = ["--output-format", "images", "--image-format", "png", "--output-path", tmp_path / "frames"]
    tool(trained, "ns-render", "camera-path", "--camera-path-filename", tmp_path / "path.json", *flags)
    blue = (np.asarray(Image.open(tmp_path / "frames/00000.png"))[..., :3] == [0, 0, 255]).all(-1)
    assert blue[:, :8].all() and not blue[:, 20].all()


def test_export_a_point_cloud_with_normals(trained, tmp_path):
    tool(trained, "ns-export", "pointcloud", "--output-dir", tmp_path, "--num-points", 3000)
    cloud = trimesh.load(tmp_path / "point_cloud.ply")
    assert len(cloud.vertices) > 2500 and np.quantile(np.abs(cloud.vertices), 0.99) < 1.3
    assert b"property double nx" in (tmp_path / "point_cloud.ply").read_bytes()[:500].replace(b"float", b"double")


@pytest.mark.parametrize(
    ("words", "file"),
    [
        (
            ["poisson", "--num-points", 1000, "--num-rays-per-batch", 4000, "--texture-method", "point_cloud"],
            "poisson_mesh.ply",
        ),
        (["tsdf", "--resolution", 24, "--num-pixels-per-side", 64, "--target-num-faces", 300], "mesh.obj"),
    ],
)
def test_export_meshes(trained, tmp_path, words, file):
    tool(trained, "ns-export", *words, "--output-dir", tmp_path)
    assert len(trimesh.load(tmp_path / file, force="mesh").faces) > 100


@pytest.mark.parametrize(("kind", "output"), [("gaussian-splat", "scene.ply"), ("marching-cubes", "scene.glb")])
def test_an_export_for_other_models_names_ours(trained, tmp_path, kind, output):
    said = refusal("ns-export", kind, "--load-config", trained / "config.yml", "--output-dir", tmp_path)
    assert f"`hardmine-nerf export {trained / 'config.yml'} --output {output}`" in said


def test_export_the_refined_cameras(trained, object_scene, tmp_path):
    tool(trained, "ns-export", "cameras", "--output-dir", tmp_path)
    given = [
        frame["transform_matrix"][:3]
        for frame in json.loads((object_scene / "transforms_train.json").read_text())["frames"]
    ]
    exported = [frame["transform"] for frame in json.loads((tmp_path / "transforms_train.json").read_text())]
    assert 1e-5 < np.abs(np.subtract(exported, given)).max() < 0.1


def test_a_checkpoint_opens_on_the_other_backend(trained, tmp_path):
    (tmp_path / "config.yml").write_text(
        (trained / "config.yml").read_text().replace("backend: auto", "backend: torch")
    )
    scores = []
    for folder, backend in ((trained, "cpu"), (tmp_path, "torch")):
        assert f"Backend: {backend}" in tool(folder, "ns-eval", cwd=tmp_path, HARDMINE_VERBOSE="1")
        scores.append(json.loads((tmp_path / "output.json").read_text())["results"]["psnr"])
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_run_that_named_a_gpu_backend_opens_without_one(trained, tmp_path):
    (tmp_path / "config.yml").write_text((trained / "config.yml").read_text().replace("backend: auto", "backend: tcnn"))
    assert "which can't run here" in tool(tmp_path, "ns-eval", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 21


def test_one_eval_image_gives_valid_json_and_none_an_explanation(cpu, tmp_path):
    for views in (12, 4):
        write_scene(tmp_path / str(views), size=16, train_views=views, test_views=1)
        run(*train_words(tmp_path / str(views), tmp_path, views, "--max-num-iterations", 2, *NO_VIEWER))
    tool(run_folder(tmp_path, "12"), "ns-eval", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text(), parse_constant=pytest.fail)["results"]["psnr_std"] == 0
    config = run_folder(tmp_path, "4") / "config.yml"
    assert "no eval images" in refusal("ns-eval", "--load-config", config)
    assert "no eval images" in refusal("ns-render", "dataset", "--load-config", config)

    state = torch.load(checkpoint_of(config.parent))
    state["pipeline"]["_model.scene.grid.densities"].fill_(-1)
    torch.save(state, checkpoint_of(config.parent))
    flags = ["--load-config", config, "--output-dir", tmp_path, "--num-rays-per-batch", 64]
    assert "nothing to export" in refusal("ns-export", "pointcloud", *flags)
    moved = shutil.move(config.parent, tmp_path / "elsewhere")
    alone = shutil.copy(moved / "config.yml", tmp_path)
    assert "no longer at" in refusal("ns-eval", "--load-config", alone)


def test_only_ns_eval_asks_for_the_lpips_weights(trained, object_scene, tmp_path):
    online = {"HARDMINE_NO_DOWNLOAD": ""}
    assert "the tests are offline" in tool(trained, "ns-eval", **online)
    flags = ["--data", object_scene, *NO_VIEWER, "--pipeline.local-steps", 2, "--pipeline.rounds", 2]
    said = run(*federated_words(tmp_path, "a", *flags, "--steps-per-eval-image", 1), **online)
    assert "only ns-eval downloads them" in said and "offline" not in said


def test_doctor(cpu, capture):
    said = run("hardmine-nerf", "doctor", capture)
    assert all(part in said for part in ("Backend: cpu", "ffmpeg: /", "LPIPS is missing", "20 training", "unbounded"))
    assert "The capture is fine" in said
    (capture / "train/r_003.png").write_text("")
    assert "r_003.png can't be read" in refusal("hardmine-nerf", "doctor", capture)
