"""Our `.ply` and `.spz` in other people's code, which npm installs."""

import base64
import io
import math
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from browser import CHROMIUM
from exported import psnr
from PIL import Image
from playwright.sync_api import sync_playwright
from splat_samples import TILTED, picture, read_ply, tower

from hardmine_nerf.export.formats.ply import ply_bytes
from hardmine_nerf.export.formats.spz import spz_bytes
from hardmine_nerf.export.splat_scene import moved_splats, upright_scene
from hardmine_nerf.geometry.staging import looking_at
from hardmine_nerf.ops.splats.reference import rotation_matrices
from hardmine_nerf.ops.splats.render import render_splats

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")]

_PACKAGES = ["node@22.24.0", "@playcanvas/splat-transform@2.7.1", "@sparkjsdev/spark@2.4.0", "three@0.188.0"]
_SIDE = 256
_PAGE = """<script type="importmap">{"imports": {
  "three": "./node_modules/three/build/three.module.js",
  "three/addons/": "./node_modules/three/examples/jsm/",
  "spark": "./node_modules/@sparkjsdev/spark/dist/spark.module.js"}}</script>"""
_DRAW = """async ({file, side, fov, position}) => {
  const THREE = await import("three"), {SparkRenderer, SplatMesh} = await import("spark");
  const renderer = new THREE.WebGLRenderer({antialias: false, preserveDrawingBuffer: true});
  renderer.setSize(side, side);
  const scene = new THREE.Scene(), camera = new THREE.PerspectiveCamera(fov, 1, 0.01, 1e6);
  camera.position.set(...position);
  camera.lookAt(0, 0, 0);
  const spark = new SparkRenderer({renderer, preBlurAmount: 0.3, blurAmount: 0, sortRadial: false});
  const mesh = new SplatMesh({url: file});
  if (file.endsWith(".ply")) mesh.quaternion.set(1, 0, 0, 0);  // As Spark's manual turns any file with y down.
  scene.add(spark, mesh);
  await mesh.initialized;
  for (let frame = 0; frame < 600 && (spark.sorting || !spark.activeSplats); frame++) {
    renderer.render(scene, camera);
    await new Promise(resolve => setTimeout(resolve, 100));
  }
  renderer.render(scene, camera);
  return renderer.domElement.toDataURL();
}"""


@pytest.fixture(scope="module")
def scene():
    splats, stage = tower(3000, far=300)
    return upright_scene(moved_splats(splats, TILTED), stage.moved(TILTED), "a", (0, 0, 0))


@pytest.fixture(scope="module")
def folder(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", folder, *_PACKAGES], check=True)
    (folder / "a.ply").write_bytes(ply_bytes(scene.placed().with_y_down()))
    (folder / "a.spz").write_bytes(spz_bytes(scene.placed()))
    (folder / "index.html").write_text(_PAGE)
    return folder


@pytest.mark.parametrize(("ending", "tolerances"), [("ply", [1e-6] * 5), ("spz", [1.3e-4, 0.032, 5e-3, 2e-3, 0.014])])
def test_splat_transform_reads_back_the_same_values(scene, folder, ending, tolerances):
    """Those of .spz to half of its steps. It knows that .spz has y up, and .ply y down."""
    tools = [folder / "node_modules/.bin" / name for name in ("node", "splat-transform")]
    subprocess.run([*tools, "--gpu", "cpu", f"a.{ending}", f"from_{ending}.ply"], cwd=folder, check=True)
    read, given = read_ply((folder / f"from_{ending}.ply").read_bytes()), scene.placed().with_y_down().splats
    # The axes are compared, since it may flip some, which leaves the Gaussian as it was.
    alignments = (rotation_matrices(read.quats).mT @ rotation_matrices(given.quats)).abs()
    read, given = read._replace(quats=alignments), given._replace(quats=torch.eye(3))
    read, given = (each._replace(opacity_logits=each.opacity_logits.sigmoid()) for each in (read, given))
    errors = [float((one - other).abs().max()) for one, other in zip(read, given, strict=True)]
    print(dict(zip(read._fields, errors, strict=True)))
    assert np.less(errors, tolerances).all()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("ending", ["ply", "spz"])
def test_spark_draws_our_picture_upright(scene, folder, ending):
    position, y = [1.2, 0.9, 1.6], torch.tensor([0, 1.0, 0])
    view = {"file": f"a.{ending}", "side": _SIDE, "fov": math.degrees(2 * math.atan(0.5)), "position": position}
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        drawn = Image.open(io.BytesIO(base64.b64decode(page.evaluate(_DRAW, view).partition(",")[2])))
        server.shutdown()
    drawn.save(folder / f"{ending}.png")
    ours = picture(scene.splats, looking_at(torch.tensor(position), 0 * y, y), _SIDE, render_splats)
    print(score := psnr(np.asarray(drawn)[..., :3] / 255, ours))
    assert score > 30 > psnr(ours[::-1], ours) + 10
