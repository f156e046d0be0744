"""`hardmine-nerf export` and `load_scene`, on runs whose photos are gone."""

import json
import math
import shutil
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
import torch
import trimesh
from commands import NO_VIEWER, refusal, run
from exported import TURN, export, psnr, train_moved_scene
from PIL import Image
from released_archives import ARCHIVES, unpack
from splat_samples import read_ply

from hardmine_nerf import load_scene
from hardmine_nerf.export.formats import glb, mp4
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.ops.splats.render import render_splats

FEW_SPLATS = ["--max-steps", 60, "--max-splats", 2000]


@pytest.fixture(scope="module")
def trained(cpu, object_scene, tmp_path_factory):
    return train_moved_scene(object_scene, tmp_path_factory.mktemp("export"))


def test_the_file_renders_the_runs_picture_from_the_captures_own_pose(trained):
    scene, meta = load_scene(trained.scene), trained.meta
    intrinsics = [[meta["fl_x"], 0, meta["cx"]], [0, meta["fl_y"], meta["cy"]], [0, 0, 1]]
    pose = np.array(meta["frames"][-1]["transform_matrix"])
    colour, depth, opacity = scene.render(pose, intrinsics, 40, 40)
    assert psnr(colour, trained.last_render) > 38 and scene.name == "e"
    assert scene.up == pytest.approx(TURN[:, 2], abs=0.02)
    # The objects lie about the point that the cameras face, 10 times as large as in the generated scene.
    to_middle = np.linalg.norm(pose[:3, 3] - trained.origin)
    assert np.abs(depth[opacity > 0.9] - to_middle).max() < 18 and not depth[opacity == 0].any()


def test_megabytes_trades_size_for_quality(trained, tmp_path):
    full = load_scene(trained.scene)
    view = (*full.opening_view(48, 48), 48, 48)
    sizes, scores = (0.06, 0.1), []
    for size in sizes:
        file = export(trained.config, tmp_path / "small.nerf", "--megabytes", size, "--capture-coordinates")
        assert 0.75 * size < file.stat().st_size / 1e6 <= size
        scores.append(psnr(load_scene(file).render(*view).colour, full.render(*view).colour))
    assert 25 < scores[0] < scores[1] - 2


def test_load_scene_needs_no_nerfstudio(trained):
    code = "import sys, hardmine_nerf as h; s = h.load_scene(sys.argv[1]); s.render(*s.opening_view(8, 8), 8, 8); "
    code += "print('nerfstudio' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code, trained.scene], capture_output=True, text=True).stdout == "False\n"
    )


def test_the_video_goes_round_the_subject(trained, tmp_path):
    frames = imageio_ffmpeg.read_frames(
        str(export(trained.scene, tmp_path / "a b.MP4", "--seconds", 1, "--height", 61, "--width", 80))
    )
    assert next(frames)["size"] == (80, 60)
    pictures = np.array([np.frombuffer(frame, np.uint8).reshape(60, 80, 3) for frame in frames]) / 255
    changes = np.abs(np.diff(pictures, axis=0, append=pictures[:1])).mean((1, 2, 3))
    assert len(pictures) == 24 and changes.min() > 0.005 and changes.max() < 2.5 * changes.min()
    assert (pictures[:, 25:40, 30:50].mean((1, 2, 3)) < 0.85).all() and pictures[:, :3, :3].min() > 0.9


def test_a_run_gives_splats_that_stand_upright_or_where_the_capture_has_them(trained, tmp_path):
    upright = read_ply(export(trained.config, tmp_path / "a.ply", *FEW_SPLATS).read_bytes())
    own = read_ply(export(trained.config, tmp_path / "a.ply", *FEW_SPLATS, "--capture-coordinates").read_bytes())
    assert np.corrcoef(-upright.means[:, 1], (own.means.numpy() - trained.origin) @ TURN[:, 2])[0, 1] > 0.999
    assert upright.means.median(0).values.abs().max() < 0.4 and 0.3 < upright.means.abs().quantile(0.99) < 1.1
    meta, pose = trained.meta, torch.tensor(trained.meta["frames"][-1]["transform_matrix"], dtype=torch.float64)[:3]
    camera = PinholeCamera(pose.index_fill(1, torch.tensor(3), 0), meta["fl_x"], meta["fl_y"], 20, 20, 40, 40)
    colours, opacities, _ = render_splats(own._replace(means=(own.means - pose[:, 3]).float()), camera)
    assert psnr((colours + 1 - opacities[..., None]).numpy(), trained.last_render) > 20


def test_a_runs_page_draws_splats_within_its_megabytes(trained, tmp_path):
    page = export(trained.config, tmp_path / "a.html", *FEW_SPLATS).read_bytes()
    assert b"SE1ORg" not in page  # The start of a .nerf file in base64.
    limit = len(page) - 9000
    assert export(trained.config, tmp_path / "a.html", *FEW_SPLATS, "--megabytes", limit / 1e6).stat().st_size <= limit


def test_a_runs_video_is_1080p_in_tagged_bt709(trained, tmp_path):
    frames = imageio_ffmpeg.read_frames(str(export(trained.config, tmp_path / "a.mp4", *FEW_SPLATS, "--seconds", 0.1)))
    about = next(frames)
    assert about["size"] == (1920, 1080) and about["pix_fmt"].startswith("yuv420p(tv, bt709")
    first = np.frombuffer(next(frames), np.uint8).reshape(1080, 1920, 3) / 255
    assert first[450:700, 800:1100].mean() < 0.85 and first[:50, :50].min() > 0.97


def test_a_videos_colours_come_back(tmp_path):
    mp4.encode([bytes([200, 30, 60]) * 32 * 32] * 2, 32, 32, 24, tmp_path / "a.mp4")
    words = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-i", tmp_path / "a.mp4", "-f", "rawvideo", "-"]
    assert subprocess.check_output(words)[0] == pytest.approx(
        16 + 219 / 255 * np.dot([200, 30, 60], [0.2126, 0.7152, 0.0722]), abs=1
    )


def test_the_mesh_stands_level_or_where_the_capture_has_it(trained, tmp_path):
    level, own = (
        trimesh.load(export(trained.scene, tmp_path / name, "--triangles", 1000, *flags), force="mesh")
        for name, *flags in (["level.glb"], ["own.glb", "--capture-coordinates"])
    )
    upright = (own.vertices - trained.origin) @ TURN / 10
    assert np.quantile(np.abs(upright), 0.99) < 1.3 and level.volume > 0
    assert level.bounds[0, 1] == pytest.approx(0, abs=1e-6)
    assert np.corrcoef(level.vertices[:, 1], upright[:, 2])[0, 1] > 0.999
    text = (tmp_path / "level.glb").read_bytes()
    assert b"TEXCOORD_0" in text and b"KHR_materials_unlit" in text and glb.is_ours(tmp_path / "level.glb")


@pytest.mark.parametrize("method", ["hardmine-ngp", "ensemble-nerf", "federated-nerf", "hardmine-nerfacto"])
def test_runs_of_the_first_release_are_exported(cpu, tmp_path, method):
    stored = unpack(ARCHIVES / "0.1.0.tar.xz", tmp_path)["runs"][method]
    words = ["hardmine-nerf", "export", "--load-config", f"outputs/scene/{method}/run/config.yml", "--output", "a.nerf"]
    if method == "hardmine-nerfacto":
        assert "which has no hash grid" in refusal(*words, cwd=tmp_path)
        return
    run(*words, cwd=tmp_path)
    meta = json.loads((tmp_path / "scene/transforms.json").read_text())
    intrinsics, frame = [[meta["fl_x"], 0, 12], [0, meta["fl_y"], 12], [0, 0, 1]], meta["frames"][3]
    rgba = np.asarray(Image.open(tmp_path / "scene" / frame["file_path"])) / 255
    colour = load_scene(tmp_path / "a.nerf").render(frame["transform_matrix"], intrinsics, 24, 24).colour
    assert psnr(colour, rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]) > stored["psnr"] - 1
    assert (tmp_path / "a.nerf").stat().st_size <= 256_000


def test_a_coordinator_without_photos_or_poses_is_exported(cpu, object_scene, tmp_path):
    flags = ["--pipeline.client-folders", object_scene, "--pipeline.rounds", 2, "--pipeline.local-steps", 60]
    run("ns-train", "federated-nerf", *flags, *NO_VIEWER, "--pipeline.model.log2-hashmap-size", 10, cwd=tmp_path)
    scene = load_scene(export(next(tmp_path.rglob("config.yml")), tmp_path / "a.nerf"))
    assert 0.05 < scene.render(*scene.opening_view(32, 32), 32, 32).opacity.mean() < 0.7


def test_a_camera_path_renders_without_the_capture(trained, tmp_path):
    camera = {
        "camera_to_world": np.ravel([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1.0], [0, 0, 0, 1]]).tolist(),
        "fov": 60,
    }
    path = {"render_height": 20, "render_width": 20, "camera_path": [{**camera, "aspect": 1}], "seconds": 1}
    (tmp_path / "path.json").write_text(json.dumps(path))
    flags = ["--camera-path-filename", "path.json", "--output-format", "images", "--output-path", "frames"]
    assert "without its photos" in run(
        "ns-render", "camera-path", "--load-config", trained.config, *flags, cwd=tmp_path
    )
    assert np.asarray(Image.open(tmp_path / "frames/00000.jpg")).std() > 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output a.html a.fbx", "or .nerf, not a.fbx"),
        ("--output a.nerf --megabytes 0.01", "--megabytes is too small for this scene"),
        ("--output a.mp4 --seconds nan", "--seconds must be between"),
        ("--output a.ply --max-splats 3", "--max-splats must be between"),
        ("--output a.glb --crop 0.01 --triangles 200", "no surface"),
        ("--output notes.txt/a.html", "notes.txt/a.html can't be written"),
        ("--output a.html --load-config notes.txt", "notes.txt is neither the config.yml of one of our runs"),
        ("--output a.html --load-config gone.yml", "gone.yml does not exist"),
    ],
)
def test_bad_input_is_refused_by_name(trained, tmp_path, flags, message):
    (tmp_path / "notes.txt").write_text("mine")
    assert message in refusal("hardmine-nerf", "export", "--load-config", trained.config, *flags.split(), cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_file_beside_a_run_is_not_taken_for_its_config(trained, tmp_path):
    (page := trained.config.with_name("garden.html")).write_text("<p>hardmine_nerf.studio")
    assert "is neither" in refusal("hardmine-nerf", "export", "--load-config", page, "--output", tmp_path / "a.nerf")


@pytest.mark.parametrize("ending", ["html", "mp4"])
def test_a_failed_export_keeps_the_earlier_one(trained, tmp_path, ending):
    earlier = shutil.copy(trained.config, tmp_path / f"a.{ending}")
    flags = ["--load-config", trained.scene, "--output", earlier, "--overwrite"]
    flags += ["--height", 100, "--seconds", 1] if ending == "mp4" else []
    assert "can't be written" in refusal("hardmine-nerf", "export", *flags, file_bytes=4200)
    assert earlier.read_text() == trained.config.read_text() and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pose": np.eye(3)}, r"pose must have the shape"),
        ({"pose": np.full((4, 4), math.nan)}, "not finite"),
        ({"intrinsics": [[5, 0, 0], [0, 5, 0], [4, 4, 1]]}, "intrinsics must be"),
        ({"width": 0}, "width and height must"),
    ],
)
def test_a_bad_camera_is_refused(trained, change, message):
    with pytest.raises(ValueError, match=message):
        load_scene(trained.scene).render(
            **{"pose": np.eye(4), "intrinsics": np.eye(3), "width": 4, "height": 4, **change}
        )
