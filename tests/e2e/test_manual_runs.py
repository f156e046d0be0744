"""Runs the manual's commands on generated inputs of the names that it uses. Only their limits are cut."""

import json
import shutil

import imageio_ffmpeg
import pytest
from commands import NO_VIEWER, Command, run
from manual import commands_of
from materials import measured_fields, tensor_file, write_textures
from PIL import Image

from hardmine_nerf.demo import figurine
from hardmine_nerf.demo.scene import photograph

pytestmark = pytest.mark.slow

SIZE, VIEWS = 240, 36
RUN = "outputs/CAPTURE/hardmine-ngp/TIMESTAMP"
PLACES = {"RUN": RUN, "CONFIG": f"{RUN}/config.yml"}
SHORTER = {
    "--minutes": 0.6,
    "--max-seconds": 4,
    "--pipeline.initial-steps": 4,
    "--pipeline.local-steps": 1,
}
LIMITS = {
    ("ns-train", "hardmine-ngp"): "--max-seconds 4",
    ("ns-train", "ensemble-nerf"): "--max-seconds 4",
    ("ns-train", "federated-nerf"): "--pipeline.rounds 2 --pipeline.local-steps 30",
    ("ns-train", "federated-nerf-lowrank"): "--pipeline.rounds 1",
    ("ns-train", "hardmine-nerfacto"): "--max-num-iterations 1",
    ("ns-render", "interpolate"): "--interpolation-steps 1",
    ("ns-render", "spiral"): "--seconds 0.2",
    ("ns-export", "pointcloud"): "--num-points 3000",
    ("ns-export", "poisson"): "--num-points 1000 --texture-method point_cloud",
    ("ns-export", "tsdf"): "--resolution 32 --texture-method tsdf",
    ("hardmine-nerf", "fit-brdf"): "--max-seconds 4",
}


def cut_short(words):
    words = [PLACES.get(word, word) for word in words]
    words = [SHORTER.get(flag, word) for flag, word in zip(["", *words], words, strict=False)]
    limits = LIMITS.get(tuple(words[:2]), "").split() + NO_VIEWER * (words[0] == "ns-train")
    limits += ["--pipeline.distil-steps", 60] * ("distil" in words)
    if words[1] == "scan" and "--minutes" not in words:
        words += ["--minutes", 0.5]
    if words[1] == "export":
        endings = {str(word).rpartition(".")[2] for word in words}
        words += ["--max-seconds", 3] * ("html" in endings and "--max-seconds" not in words)
        words += ["--height", 90, "--width", 120] * ("mp4" in endings) + ["--triangles", 2000] * ("glb" in endings)
    return [*words[:2], *limits, *words[2:]]


def write_footage(home):
    """One turn around the figurine. Returns the photos' poses."""
    poses, world = figurine.filmed_poses(2 * VIEWS)[:VIEWS], figurine.figurine_on_table()
    photos = [photograph(world, each, SIZE, figurine.focal_length(SIZE), backdrop=True) for each in poses]
    for name, part in (("toy.mp4", photos), ("close-up.mov", photos[VIEWS // 2 :])):
        video = imageio_ffmpeg.write_frames(str(home / name), (SIZE, SIZE), fps=4, quality=9)
        video.send(None)
        for photo in part:
            video.send(photo.convert("RGB").tobytes())
        video.close()
    for name, part in (("photos", photos), ("holiday-photos", photos[: VIEWS // 2]), ("shared", photos[::7])):
        (home / name).mkdir()
        for index, photo in enumerate(part):
            photo.convert("RGB").save(home / name / f"{index:02}.png")
    return poses


def write_captures(home, poses):
    focal = figurine.focal_length(SIZE)
    lens = {"fl_x": focal, "fl_y": focal, "cx": SIZE / 2, "cy": SIZE / 2}
    halves = [sorted({*range(half, VIEWS, 2), *range(0, VIEWS, 7)}) for half in (0, 1)]
    shares = {"CAPTURE": range(VIEWS), "ann": halves[0], "bo": halves[1], "drone": halves[0], "rover": halves[1]}
    for name, views in shares.items():
        frames = []
        for view in views:
            path = home / name / {1: "IMG_0042.jpg", 2: "night/02.png"}.get(view, f"{view:02}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.open(home / f"photos/{view:02}.png").save(path)
            frames.append({"file_path": str(path.relative_to(home / name)), "transform_matrix": poses[view].tolist()})
        (home / name / "transforms.json").write_text(json.dumps({**lens, "w": SIZE, "h": SIZE, "frames": frames}))


def write_app_exports(home, poses):
    focal = figurine.focal_length(SIZE)
    matrices = (" ".join(map(str, [*(pose[:3] * (1, -1, -1, 1)).ravel(), 0, 0, 0, 1])) for pose in poses)
    cameras = "".join(
        f'<camera label="{view:02}" sensor_id="0"><transform>{matrix}</transform></camera>'
        for view, matrix in enumerate(matrices)
    )
    size = f'<resolution width="{SIZE}" height="{SIZE}"/>'
    sensor = f'<sensor id="0" type="frame">{size}<calibration>{size}<f>{focal}</f></calibration></sensor>'
    chunk = f"<sensors>{sensor}</sensors><cameras>{cameras}</cameras>"
    (home / "cameras.xml").write_text(f"<document><chunk>{chunk}</chunk></document>")

    keyframes = home / "polycam/keyframes"
    for kind in ("images", "cameras"):
        (keyframes / f"corrected_{kind}").mkdir(parents=True)
    for view, pose in enumerate(poses):
        Image.open(home / f"photos/{view:02}.png").save(keyframes / f"corrected_images/{view}.jpg")
        camera = {"fx": focal, "fy": focal, "cx": SIZE / 2, "cy": SIZE / 2, "width": SIZE, "height": SIZE}
        camera |= {f"t_{row}{column}": pose[row, column] for row in range(3) for column in range(4)}
        (keyframes / f"corrected_cameras/{view}.json").write_text(json.dumps(camera))
    shutil.make_archive(home / "polycam-export", "zip", keyframes.parent)


def write_materials(home):
    (home / "material_rgb.bsdf").write_bytes(tensor_file(measured_fields()))
    textures = write_textures(home / "textures")
    for name, copy in (("base_color", "paint"), ("normal", "bumps")):
        shutil.copy(textures / f"{name}.png", home / f"{copy}.png")
    mask = Image.open(textures / "base_color.png")
    mask.putalpha(Image.open(textures / "roughness.png"))
    mask.save(home / "mask.png")


@pytest.fixture(scope="module")
def inputs(cpu, tmp_path_factory):
    home = tmp_path_factory.mktemp("manual")
    poses = write_footage(home)
    write_captures(home, poses)
    write_app_exports(home, poses)
    write_materials(home)
    shot = {"camera_to_world": poses[0].ravel().tolist(), "fov": 40, "aspect": 1}
    path = {"render_height": 48, "render_width": 48, "camera_path": [shot] * 2, "seconds": 1}
    (home / "path.json").write_text(json.dumps(path))
    for name, steps in (("CAPTURE", 700), ("ann", 200), ("bo", 200)):
        flags = "--timestamp", "TIMESTAMP", "--max-num-iterations", steps, "--pipeline.model.log2-hashmap-size", 15
        run("ns-train", "hardmine-ngp", "--data", name, *flags, *NO_VIEWER, cwd=home)
        run("hardmine-nerf", "export", f"outputs/{name}", "--output", f"{name}.nerf", cwd=home)
    run("hardmine-nerf", "export", RUN, "--output", "first.spz", "--max-seconds", 2, cwd=home)
    run("hardmine-nerf", "scan", "toy.mp4", "--minutes", 0.5, cwd=home)
    return home


@pytest.fixture
def home(inputs, tmp_path, words):
    """What the command itself makes is not there yet."""
    is_new_scan = words == ("hardmine-nerf", "scan", "toy.mp4")
    goes_on = "toy-scan" in words or (words[1:3] == ("scan", "toy.mp4") and not is_new_scan)
    home = shutil.copytree(inputs, tmp_path / "home", ignore=shutil.ignore_patterns(*["toy-scan"] * (not goes_on)))
    if words[1] != "capture":
        (home / "toy").symlink_to("CAPTURE")
        (home / "outputs/toy").symlink_to("CAPTURE")
    yield home
    shutil.rmtree(home)


@commands_of("hardmine-nerf", "ns-train", "ns-eval", "ns-render", "ns-export")
def test_it_succeeds_and_writes_what_it_names(words, home):
    if "--pipeline.ray-address" in words:
        pytest.skip("test_two_hosts.py runs it, with two hosts")
    said = run(*cut_short(words), cwd=home)
    assert "Traceback" not in said
    flag = ""
    for word in words:
        flag = word if word.startswith("--") else flag
        assert word == flag or "output" not in flag or (home / word).exists()


@commands_of("ns-viewer")
def test_the_viewer_starts(words, home):
    with Command(*cut_short(words), cwd=home) as viewer:
        viewer.wait_until(lambda: "disabled local writer" in viewer.output)
        assert "Traceback" not in viewer.output
