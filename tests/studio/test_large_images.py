"""Images are rendered, scored and coloured in bands, with the results that the whole would give."""

import json
import os
import subprocess
import sys

import pytest
import torch
from commands import NO_VIEWER, run, run_folder, train_words
from nerfstudio.cameras.cameras import Cameras, CameraType
from PIL import Image
from torchmetrics.functional.image import structural_similarity_index_measure

from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.studio.eval import bands
from hardmine_nerf.studio.eval.lpips import LazyLpips
from hardmine_nerf.studio.eval.metrics import image_scores


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("rows", [1, 7, 29, 100])
def test_scores_in_bands_are_those_of_the_whole(monkeypatch, rows, masked):
    truth, noise, chance = torch.rand(3, 30, 20, 3, generator=torch.Generator().manual_seed(rows))
    render, used = truth.lerp(noise, 0.3), chance[..., :1] > 0.3 * masked
    monkeypatch.setattr("hardmine_nerf.radiance.metrics._PIXELS_PER_BAND", 20 * rows)
    pair = [(image * used).permute(2, 0, 1)[None] for image in (render, truth)]
    by_pixel = structural_similarity_index_measure(*pair, data_range=1.0, return_full_image=True)[1][0]
    expected = {
        "psnr": mse_to_psnr(float((truth - render)[used[..., 0]].square().mean())),
        "ssim": float(by_pixel[:, used[..., 0]].mean()),
    }
    assert image_scores(truth, render, used if masked else None, LazyLpips()) == pytest.approx(expected, abs=1e-5)


def test_a_render_in_bands_is_the_whole_one(cpu, capture, tmp_path, monkeypatch):
    import nerfstudio.scripts.train  # noqa: F401
    from nerfstudio.utils.eval_utils import eval_setup

    run(*train_words(capture, tmp_path, "a", "--max-num-iterations", 60, *NO_VIEWER))
    pipeline = eval_setup(run_folder(tmp_path, "a") / "config.yml")[1]
    camera, model = pipeline.datamanager.eval_dataset.cameras[:1], pipeline.model
    whole = model.exposed(model.get_outputs_for_camera_ray_bundle(camera.generate_rays(0, keep_shape=True)), camera)
    monkeypatch.setattr(bands, "_PIXELS_PER_BAND", 7 * 40)
    monkeypatch.setattr("hardmine_nerf.studio.base_model.bare_rays", bands.stock_rays)  # To the last bit.
    torch.testing.assert_close(model.get_outputs_for_camera(camera), whole)
    model.config.plain_outputs = True
    plain = {name: whole[name] for name in ("rgb", "accumulation", "depth")}
    torch.testing.assert_close(model.get_outputs_for_camera(camera), plain)


@pytest.mark.parametrize("bend", [0.0, 0.1])
@pytest.mark.parametrize("kind", [CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.ORTHOPHOTO])
def test_bare_rays_are_nerfstudios(kind, bend):
    numbers = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    pose = torch.cat([torch.linalg.qr(numbers[:, :3])[0], numbers[:, 3:]], 1)
    camera = Cameras(pose[None], 50.0, 60.0, 17.2, 9.1, 30, 20, torch.tensor([bend, 0, 0, 0, 0, 0]), kind)
    bare, stock = (rays_of(camera, slice(3, 11), None) for rays_of in (bands.bare_rays, bands.stock_rays))
    torch.testing.assert_close(bare.origins, stock.origins)
    torch.testing.assert_close(torch.nn.functional.normalize(bare.directions, dim=-1), stock.directions)


@pytest.mark.slow
def test_scoring_a_twelve_megapixel_view_takes_little_memory(cpu, object_scene, tmp_path):
    from stand_in_lpips import write_stand_in_alexnet

    meta, scene = json.loads((object_scene / "transforms.json").read_text()), tmp_path / "scene"
    scene.mkdir()
    for frame in meta["frames"]:
        frame["file_path"] = str(object_scene / frame["file_path"])
    for index, frame in enumerate(meta["frames"][-2:]):
        Image.open(frame["file_path"]).resize((3464, 3464)).save(scene / f"{index}.png", compress_level=1)
        frame.update({key: meta[key] * 3464 / 40 for key in ("fl_x", "fl_y", "cx", "cy")}, w=3464, h=3464)
        frame["file_path"] = f"{index}.png"
    names = [frame["file_path"] for frame in meta["frames"]]
    splits = {"train_filenames": names[:-2], "val_filenames": names[-2:], "test_filenames": names[-2:]}
    (scene / "transforms.json").write_text(json.dumps({**meta, **splits}))
    flags = ["--max-num-iterations", 400, "--pipeline.model.log2-hashmap-size=19", "--pipeline.model.max-res=768"]
    run(*train_words(scene, tmp_path, "a", *flags, *NO_VIEWER, "hardmine-data", "--downscale-factor", 1))
    write_stand_in_alexnet(tmp_path)
    code = "from nerfstudio.scripts.eval import entrypoint; entrypoint(); "
    code += "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    flags = ["--render-output-path", "pictures", "--load-config", run_folder(tmp_path, "a") / "config.yml"]
    words = [sys.executable, "-c", code, *flags]
    done = subprocess.run(words, cwd=tmp_path, env=os.environ | {"TORCH_HOME": "."}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    print(peak := int(done.stdout.split()[-1]) * 1024 / 1e9)
    assert peak <= 1.65
    results = json.loads((tmp_path / "output.json").read_text())["results"]
    assert results["psnr"] > 18 and "lpips" in results
    assert Image.open(tmp_path / "pictures/eval_depth_0001.png").size == (3464, 3464)
