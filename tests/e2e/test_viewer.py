"""The viewer in a real browser, during training and after it. No page may ask for anything outside this machine."""

import http.client
import os
import shutil
import signal
from pathlib import Path
from urllib.parse import urlsplit

import imageio_ffmpeg
import numpy as np
import pytest
import trimesh
from browser import CHROMIUM
from commands import SMALL, Command, federated_words, refusal, run, run_folder, train_words
from live_viewer import watching
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")
STEPS, SIDE, CROP_COLOUR = 250, 128, (38, 42, 55)
SMALL_NERFACTO = [
    "--pipeline.datamanager.train-num-rays-per-batch=64",
    "--pipeline.model.num-nerf-samples-per-ray=8",
    *("--pipeline.model.num-proposal-samples-per-ray", 16, 8),
]
SMALL_LOWRANK = [
    *("--pipeline.initial-images", 4, "--pipeline.initial-steps", 20, "--pipeline.local-steps", 2),
    *("--pipeline.model.hidden-dim", 16, "--pipeline.model.coarse-samples", 8, "--pipeline.model.fine-samples", 8),
]
SHORT_DISTIL = ["--pipeline.aggregation=distil", "--pipeline.clients=2", "--pipeline.distil-steps=30", *SMALL]


def shows_object_on_white(picture):
    return (picture.min(-1) > 240).mean() > 0.2 and (np.ptp(picture, axis=-1) > 30).mean() > 0.01


def cropped_away(picture):
    return np.abs(picture - CROP_COLOUR).max(-1) < 10


def shows_cropped_subject(picture):
    gone, (height, width) = cropped_away(picture), picture.shape[:2]
    middle = gone[2 * height // 5 : 3 * height // 5, 2 * width // 5 : 3 * width // 5]
    return gone.mean() > 0.05 and middle.mean() < 0.3


def has_range_of_colours(picture):
    _, counts = np.unique(picture[np.ptp(picture, axis=-1) > 100] // 48, axis=0, return_counts=True)
    return len(counts) > 10 and counts.max() < 0.4 * counts.sum()


def difference(first, second):
    """Mean, in 255ths, whatever their sizes."""
    small = (Image.fromarray(each.astype(np.uint8)).resize((24, 24), Image.Resampling.BOX) for each in (first, second))
    return np.abs(np.subtract(*(np.asarray(each, float) for each in small))).mean()


def full_picture(viewer, condition=lambda _: True):
    viewer.tab("Control")
    viewer.fill("Max res", SIDE)
    return viewer.picture(lambda picture: max(picture.shape[:2]) == SIDE and condition(picture))


def check_render_command(viewer, folder):
    viewer.tab("Render")
    assert "two keyframes" in viewer.generated()
    shown = full_picture(viewer)
    viewer.tab("Render")
    width, height = (int(each.input_value()) for each in viewer.field("Resolution").all())
    assert width / height == pytest.approx(shown.shape[1] / shown.shape[0], rel=0.02)
    viewer.fill("Resolution", width // 24 * 2, height // 24 * 2)
    viewer.field("Show spline").uncheck()
    viewer.button("Add Keyframe").click()
    viewer.drag(60)
    viewer.picture(lambda picture: difference(picture, shown) > 5)
    viewer.button("Add Keyframe").click()
    viewer.fill("FPS", 2)
    viewer.fill("Render name", "../out")
    assert "must be a file name" in viewer.generated()
    viewer.fill("Render name", "it's ```{x}")
    words = viewer.generated_words()
    run(*words, cwd=folder)
    meta, *frames = imageio_ffmpeg.read_frames(str(folder / words[-1]))
    first, *_, last = (np.frombuffer(frame, np.uint8).reshape(*meta["size"][::-1], 3) for frame in frames)
    assert len(frames) == 4 and difference(first, shown) < 4 < difference(last, shown)


def check_crop_and_point_cloud(viewer, folder, points=500):
    viewer.tab("Export")
    viewer.field("Use Crop").check()
    full_picture(viewer, shows_cropped_subject)
    viewer.keep("cropped")
    viewer.tab("Export")
    viewer.field("# Points").first.fill(str(points))
    words = viewer.generated_words(-1)
    run(*words, "--num-rays-per-batch", 2048, cwd=folder)
    cloud = trimesh.load(folder / "exports/pcd/point_cloud.ply").vertices
    centre, scale = (np.array(words[words.index(flag) + 1 :][:3], float) for flag in ("--obb-center", "--obb-scale"))
    assert len(cloud) > 0.9 * points and np.linalg.norm(cloud - centre, axis=1).max() < np.linalg.norm(scale) / 2

    viewer.tab("Control")
    viewer.fill("Crop center", 0, 0, 900)
    viewer.says("crop box holds nothing")
    viewer.tab("Export")
    assert "crop box is empty" in viewer.generated(-1)
    viewer.field("Use Crop").uncheck()
    full_picture(viewer, lambda picture: cropped_away(picture).mean() < 0.5)
    return words


def test_training_is_shown_live_and_can_be_paused_and_stopped(cpu, object_scene, tmp_path):
    words = train_words(object_scene, tmp_path, "run", "--max-num-iterations", 10**6, "--steps-per-save", 0)
    with Command(*words, "blender-data") as training, watching(training) as viewer:
        first, step = viewer.picture(shows_object_on_white), int(viewer.says(r"Step: (\d+)")[1])
        viewer.picture(lambda picture: shows_object_on_white(picture) and difference(picture, first) > 0)
        figures = viewer.page.get_by_text("Share kept")
        expect(figures).to_contain_text("Peak memory")
        expect(figures).to_be_in_viewport(ratio=1)
        viewer.fill("Max res", SIDE)
        viewer.button("Pause Training").click()
        viewer.says("Paused")
        viewer.tab("Export")
        assert viewer.generated_words()[:2] == ["hardmine-nerf", "export"]
        paused = int(viewer.says(r"Step: (\d+)")[1])
        checkpoint = run_folder(tmp_path, "run") / f"nerfstudio_models/step-{paused - 1:09d}.ckpt"
        training.wait_until(checkpoint.exists)
        assert paused > step
        viewer.button("Resume Training").click()
        viewer.says(rf"Step: (?!{paused}\b)")
        os.kill(training.process.pid, signal.SIGINT)
        training.process.join(120)
        assert training.process.exitcode in (0, 130) and "Stopped early" in training.output


@pytest.fixture(scope="module")
def finished_run(cpu, object_scene, tmp_path_factory):
    """Its config.yml, and the picture that its page was left with as ns-train exited."""
    folder = tmp_path_factory.mktemp("viewer") / "my runs"
    flags = ["--max-num-iterations", STEPS, "--start-paused", True, "--viewer.quit-on-train-completion", True]
    with (
        Command(*train_words(object_scene, folder, "run", *flags, "blender-data")) as training,
        watching(training) as viewer,
    ):
        full_picture(viewer)
        viewer.fill("Train Util", 1)  # No picture but the last.
        viewer.button("Resume Training").click()
        assert training.finish() == 0
        return run_folder(folder, "run") / "config.yml", viewer.picture()


class TestAFinishedRun:
    @pytest.fixture(scope="class")
    def viewer(self, finished_run):
        with Command("ns-viewer", "--load-config", finished_run[0]) as viewing, watching(viewing) as viewer:
            yield viewer

    def test_training_left_a_picture_of_the_final_model(self, viewer, finished_run):
        shown = full_picture(viewer, shows_object_on_white)
        assert difference(finished_run[1], shown) < 0.5 * difference(np.full_like(shown, 255), shown)

    def test_it_has_its_true_state_and_step(self, viewer):
        viewer.says("Finished")
        assert viewer.says(r"Step: (\d+)")[1] == str(STEPS)
        expect(viewer.button("Pause Training")).to_be_hidden()
        expect(viewer.button("Resume Training")).to_be_hidden()

    def test_the_page_asks_for_nothing_outside_and_only_its_own_files_are_served(self, viewer, finished_run):
        full_picture(viewer)
        assert viewer.outside_requests() == []
        server = http.client.HTTPConnection(urlsplit(viewer.page.url).netloc)
        server.request("GET", 20 * "/.." + str(shutil.copy(finished_run[0], finished_run[0].parents[4])))
        assert server.getresponse().status == 404

    def test_depth_has_a_range_of_colours_and_each_output_its_own_picture(self, viewer):
        shown = full_picture(viewer)
        for output in ("depth", "normals", "hard_samples", "rgb"):
            viewer.choose("Output type", output)
            shown = full_picture(viewer, lambda picture, last=shown: difference(picture, last) > 10)
            viewer.keep(output)
            assert output != "depth" or has_range_of_colours(shown)

    def test_the_crop_starts_around_the_subject_and_an_empty_one_is_refused(self, viewer, tmp_path):
        words = check_crop_and_point_cloud(viewer, tmp_path)
        words[words.index("--obb-center") + 3] = "900"
        assert "crop box is empty" in refusal(*words, "--num-rays-per-batch", 256)

    def test_the_render_command_makes_a_video_framed_as_the_screen_is(self, viewer, tmp_path):
        check_render_command(viewer, tmp_path)


@pytest.mark.slow
def test_a_run_opens_without_its_capture(cpu, object_scene, tmp_path):
    capture = shutil.copytree(object_scene, tmp_path / "capture")
    with Command(*train_words(capture, tmp_path, "run", "--max-num-iterations", STEPS, "blender-data")) as training:
        training.wait_until(lambda: "ctrl+c" in training.output)
    shutil.rmtree(capture)
    config = run_folder(tmp_path, "run") / "config.yml"
    with Command("ns-viewer", "--load-config", config) as viewing, watching(viewing) as viewer:
        full_picture(viewer, shows_object_on_white)
        viewer.button("Show Train Cams").click()
        viewer.button("Hide Train Cams").click()
        check_render_command(viewer, tmp_path)


@pytest.mark.slow
def test_a_forward_facing_capture_is_cropped_to_its_subject(cpu, shared_data, tmp_path):
    words = train_words(shared_data / "real/fern", tmp_path, "run", "--max-num-iterations", 700)
    with Command(*words) as training:
        training.wait_until(lambda: "ctrl+c" in training.output, 400)
        with watching(training) as viewer:
            viewer.says("Finished")
            viewer.says("Step: 700")
            check_crop_and_point_cloud(viewer, tmp_path, 20_000)
            viewer.choose("Output type", "depth")
            full_picture(viewer, has_range_of_colours)
    flags = ["--rendered-output-names=depth", "--output-format=images", "--downscale-factor=4", "--output-path=depth"]
    config = run_folder(tmp_path, "run") / "config.yml"
    run("ns-render", "interpolate", "--load-config", config, "--interpolation-steps=1", *flags, cwd=tmp_path)
    assert has_range_of_colours(np.asarray(Image.open(min(tmp_path.glob("depth/*"))), float))


@pytest.mark.slow
def test_a_coordinator_without_photos_shows_its_round_the_global_model_and_a_clients(cpu, object_scene, tmp_path):
    flags = ["--pipeline.client-folders", object_scene, object_scene, "--pipeline.rounds", 4]
    words = federated_words(tmp_path, "run", *flags, "--pipeline.local-steps", 60)
    with Command(*words) as training, watching(training) as viewer:
        viewer.fill("Max res", SIDE)
        viewer.says("Finished")
        viewer.says("Round: 4 of 4")
        expect(viewer.button("Pause Training")).to_be_hidden()
        shown = full_picture(viewer, shows_object_on_white)
        viewer.keep("federated")
        viewer.choose("Shown model", "client 1")
        full_picture(viewer, lambda picture: shows_object_on_white(picture) and difference(picture, shown) > 0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "flags", "position"),
    [
        ("ensemble-nerf", ["--max-num-iterations", 20, *SMALL], "Step: 20"),
        ("hardmine-nerfacto", ["--max-num-iterations", 3, *SMALL_NERFACTO], "Step: 3"),
        ("federated-nerf", ["--pipeline.rounds", 2, "--pipeline.local-steps", 5, *SMALL], "Round: 2 of 2"),
        ("federated-nerf", ["--pipeline.rounds", 1, "--pipeline.local-steps", 60, *SHORT_DISTIL], "views: 100%"),
        ("federated-nerf-lowrank", ["--pipeline.rounds", 2, *SMALL_LOWRANK], "Round: 2 of 2"),
    ],
)
def test_every_method_has_the_same_viewer_in_both_commands(cpu, object_scene, tmp_path, method, flags, position):
    def check(command):
        with command, watching(command) as viewer:
            viewer.fill("Max res", 64)
            viewer.says("Finished")
            viewer.says(position)
            viewer.field("Enable").check()
            expect(viewer.field("Crop scale").first).not_to_have_value("1")
            viewer.choose("Output type", "depth")
            viewer.picture(side=64)
            expect(viewer.field("Shown model")).to_have_count(int(position.startswith("Round")))
            viewer.button("Show Train Cams").click()
            viewer.tab("Export")
            assert viewer.generated(-1).startswith(("ns-export", "The crop box is empty"))
            viewer.keep(method)

    check(Command("ns-train", method, "--data", object_scene, "--output-dir", tmp_path, *flags))
    check(Command("ns-viewer", "--load-config", *Path(tmp_path).rglob("config.yml")))
