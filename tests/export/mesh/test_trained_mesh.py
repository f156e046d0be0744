"""The mesh of a trained field against the true figurine, and in other people's programs."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import NO_VIEWER, run
from exported import HEADER, psnr
from mesh_measures import drawn, figurine_errors, figurine_psnrs, is_solid, read_mesh
from mesh_samples import traced_source
from PIL import Image

from hardmine_nerf.cli.export_sources import open_source
from hardmine_nerf.demo import figurine
from hardmine_nerf.export.formats.interface import FrameOptions, SceneOptions
from hardmine_nerf.export.mesh.settings import MeshOptions
from hardmine_nerf.export.outputs import write_outputs
from hardmine_nerf.ops.splats.interface import PinholeCamera

pytestmark = pytest.mark.slow

_SIZE, _METRES = 400, 0.5
_VALIDATE = """require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
  .then(report => console.log(JSON.stringify(report.issues)))"""
_DRAW = """
import math, sys, bpy, numpy
numpy.bool = bool  # Debian 12's importer is older than its NumPy.
model, picture = sys.argv[-2:]
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath=model)
bpy.ops.object.camera_add(location=(0, -1.5, 0.25), rotation=(math.pi / 2, 0, 0))
scene = bpy.context.scene
scene.camera, scene.render.engine, scene.render.filepath = bpy.context.object, "CYCLES", picture
scene.camera.data.lens, scene.render.resolution_x, scene.render.resolution_y = 72, 200, 200
scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 16, False, 1
scene.view_settings.view_transform = "Standard"
bpy.ops.render.render(write_still=True)
"""


@pytest.fixture(scope="module")
def trained(cpu, tmp_path_factory):
    home = tmp_path_factory.mktemp("figurine")
    figurine.write_capture(home / "capture", size=_SIZE)
    run("ns-train", "hardmine-ngp", "--data", home / "capture", "--max-num-iterations", 3000, *NO_VIEWER, cwd=home)
    config = next(home.rglob("config.yml"))
    source = open_source(config, SceneOptions(subject=True, height_metres=_METRES))
    write_outputs(source, [home / "upright.glb", home / "upright.stl"])
    write_outputs(source, [home / "own.glb"], [FrameOptions(capture_coordinates=True)])
    return SimpleNamespace(home=home, field=source.field())


def test_the_figurines_mesh_is_closed_true_and_drawn_nearly_as_well_as_its_field(trained):
    mesh = read_mesh(trained.home / "own.glb")
    (distance, angle), (of_mesh, of_field) = figurine_errors(mesh), figurine_psnrs(mesh, trained.field, _SIZE)
    print(f"{len(mesh.faces)} triangles, {distance:.3%}, {angle:.1f} degrees, {of_mesh:.2f} dB against {of_field:.2f}")
    assert is_solid(mesh) and is_solid(read_mesh(trained.home / "upright.stl")) and len(mesh.faces) <= 50_000
    assert distance < 0.003 and angle < 10 and of_mesh > of_field - 2


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_khronos_validator_finds_no_error(trained, tmp_path):
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", tmp_path, "gltf-validator"], check=True)
    on_a_map = traced_source()
    on_a_map.field().header = HEADER.model_copy(update={"centre": (587654.0, 3338123.0, 310.0), "name": "world"})
    write_outputs(on_a_map, [tmp_path / "open.glb"], [MeshOptions(2000), FrameOptions(capture_coordinates=True)])
    for path in (trained.home / "upright.glb", trained.home / "own.glb", tmp_path / "open.glb"):
        issues = json.loads(subprocess.check_output(["node", "-e", _VALIDATE, path], cwd=tmp_path))
        assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"][:5]


@pytest.mark.skipif(not shutil.which("blender"), reason="needs Blender, and on Debian python3-numpy")
def test_blender_draws_it_upright_and_textured_without_a_lamp(trained, tmp_path):
    model, picture = trained.home / "upright.glb", tmp_path / "blender.png"
    words = [shutil.which("blender"), "--background", "--python-exit-code", "1", "--python-expr", _DRAW]
    subprocess.run([*words, "--", model, picture], check=True, env={"PATH": os.defpath, "HOME": str(tmp_path)})
    front = PinholeCamera(torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0.25], [0, 0, 1, 1.5]]), 400, 400, 100, 100, 200, 200)
    ours, theirs = (
        drawn(read_mesh(model), front, np.zeros((200, 200, 3))),
        np.asarray(Image.open(picture))[..., :3] / 255,
    )
    print(score := psnr(theirs, ours))
    assert score > 28 > psnr(theirs[::-1], ours) + 10
    # It is half a metre tall, and its horn is narrower than its feet are apart.
    widths = (theirs.max(2) > 0.1).sum(1)
    widths = widths[widths > 0]
    assert len(widths) == pytest.approx(400 * _METRES / 1.5, rel=0.2) and widths[:25].sum() < widths[-25:].sum()
