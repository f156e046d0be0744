"""Any camera model, stated in any way, gives its own rays for training and for eval alike."""

import numpy as np
import pytest
import torch
from layouts import colmap_model, edit, load, read_meta, warnings_of, write_colmap
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from with_pycolmap import camera_models, colmap_rays

from hardmine_nerf.captures.cameras import COLMAP_TERMS, OFF_CENTRE_MODELS, Camera
from hardmine_nerf.captures.colmap.files import CAMERA_MODELS
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig

ROWS, COLUMNS = torch.cartesian_prod(torch.arange(0, 40, 3), torch.arange(0, 40, 3)).T
TERMS = {"k": 0.1, "k0": 0.05, "k1": 0.1, "k2": -0.05, "k4": 0.2, "omega": 0.8, "alpha": 0.6, "beta": 1.1}
CORE = {"f": 50, "fx": 50, "fy": 52, "cx": 19.5, "cy": 22.5, "w": 40, "h": 40}


def camera_rays(manager):
    """Of the first view, in its own axes: those of training, and those that Nerfstudio's tools make."""
    camera = manager.train_dataset.cameras[:1]
    trained = pixel_rays(manager.pixel_table, torch.zeros_like(ROWS), COLUMNS, ROWS)[1]
    rendered = camera.to("cpu").generate_rays(0, keep_shape=True).directions[ROWS, COLUMNS]
    return [rays @ camera.camera_to_worlds[0, :, :3] for rays in (trained, rendered)]


@pytest.mark.parametrize("layout", ["colmap", "transforms"])
@pytest.mark.parametrize("model", CAMERA_MODELS)
def test_every_model_of_colmap_has_colmaps_rays(flat, model, layout):
    keys = camera_models()[model]
    values = {key: {**CORE, **TERMS}.get(key, 0.004 + 0.001 * place) for place, key in enumerate(keys)}
    if layout == "colmap":
        write_colmap(flat, colmap_model(flat, model, list(values.values())))
    else:
        spelled = {
            {"f": "fl_x", "fx": "fl_x", "fy": "fl_y", "k": "k1"}.get(key, key): each for key, each in values.items()
        }
        edit(flat, lambda meta: [meta.pop("fl_x"), meta.pop("fl_y"), meta.update(spelled, camera_model=model)])
    truth = colmap_rays(model, list(values.values()), np.stack([COLUMNS, ROWS], 1) + 0.5)
    manager = load(flat)
    for rays in camera_rays(manager):
        np.testing.assert_allclose(rays, truth, atol=2e-5)
    assert warnings_of(manager) == []


def test_colmap_has_no_model_that_we_lack():
    assert list(camera_models()) == list(CAMERA_MODELS)


@pytest.mark.parametrize("model", COLMAP_TERMS)
def test_a_wide_lens_with_any_terms_has_colmaps_rays(model):
    chance = np.random.default_rng(0)
    pixels = np.r_[[[20.0, 20.0]], chance.uniform(0, 40, (200, 2))]
    for _ in range(20):
        terms = [TERMS.get(name, 0.02) * chance.uniform(0, 1) for name in COLMAP_TERMS[model]]
        rays = Camera(model, 40, 40, 30, 31, 20, 20, tuple(terms)).directions(pixels)
        truth = colmap_rays(model, [30, 31, 20, 20, *terms], pixels)
        lit = np.isfinite(truth).all(1)  # Where the distortion folds over, there is no ray.
        np.testing.assert_allclose(rays[lit], truth[lit], atol=1e-6)
        assert lit.mean() > 0.8 and np.isfinite(rays).all()


@pytest.mark.parametrize("model", ["OPENCV_FISHEYE", "THIN_PRISM_FISHEYE", "RAD_TAN_THIN_PRISM_FISHEYE"])
def test_a_fisheye_sees_behind_itself(model):
    terms = (0.0,) * {"O": 6, "T": 8, "R": 12}[model[0]]
    rays = Camera(model, 200, 200, 50, 50, 100, 100, terms).directions(np.array([[195.0, 100], [100, 100]]))
    np.testing.assert_allclose(rays, [[np.sin(1.9), 0, -np.cos(1.9)], [0, 0, -1]], atol=1e-6)


@pytest.mark.parametrize(
    "keys",
    [
        {"k1": 0.1, "k2": -0.05, "k3": 0.02, "k4": 0.3, "p1": 0.01, "p2": -0.02},
        {"distortion_params": [0.1, 0, 0, 0.2, 0.01, 0]},
        {"camera_model": "OPENCV_FISHEYE", "k1": 0.1, "p1": 0.01, "fisheye_crop_radius": 15},
        {"camera_model": "FISHEYE624", "distortion_params": [0.1, 0.02, 0, 0, 0, 0, 0.01, -0.02, 0.01, 0, 0.02, 0]},
        *({"camera_model": model} for model in ("EQUIRECTANGULAR", *OFF_CENTRE_MODELS)),
    ],
    ids=str,
)
def test_every_model_of_nerfstudio_has_nerfstudios_rays(flat, keys):
    edit(flat, lambda meta: meta.update(keys))
    ours, stock = (
        load(flat, kind(auto_scale_poses=False)) for kind in (CaptureDataParserConfig, NerfstudioDataParserConfig)
    )
    views = torch.zeros_like(ROWS)
    torch.testing.assert_close(
        *(pixel_rays(each.pixel_table, views, COLUMNS, ROWS) for each in (ours, stock)), atol=1e-4, rtol=0
    )
    assert torch.equal(ours.pixel_table.usable, stock.pixel_table.usable) and warnings_of(stock) == []


def test_each_frame_may_have_its_own_model(flat):
    edit(flat, lambda meta: meta["frames"][1].update(camera_model="FOV", omega=0.9))
    edit(flat, lambda meta: meta["frames"][2].update(is_fisheye=True, k1=0.1))
    manager = load(flat)
    views = torch.arange(len(ROWS)) % 3
    rendered = manager.train_dataset.cameras.generate_rays(views[:, None], torch.stack([ROWS, COLUMNS], 1) + 0.5)
    torch.testing.assert_close(
        rendered.directions, pixel_rays(manager.pixel_table, views, COLUMNS, ROWS)[1], atol=2e-5, rtol=0
    )
    assert len(manager.pixel_table.lenses[:, 0].unique()) == 3


def angle(focal):
    return float(2 * np.arctan(20 / focal))


@pytest.mark.parametrize(
    ("top", "own", "expected"),
    [
        ({"fl_x": 50, "fl_y": 53, "aabb_scale": 4}, {}, (50, 53, 20, 20, 0)),
        ({"fl_x": 50, "fl_y": 53, "cx": 18, "k1": 0.1}, {"fl_x": 60, "fl_y": 61, "k1": 0}, (60, 61, 18, 20, 0)),
        ({"fl_x": 50, "k1": 0.1}, {"cy": 22, "k1": None}, (50, 50, 20, 22, 0.1)),
        ({"fl_x": 50}, {"camera_angle_x": angle(60)}, (60, 60, 20, 20, 0)),
        ({"camera_angle_x": angle(50), "camera_angle_y": angle(52)}, {}, (50, 52, 20, 20, 0)),
        ({"camera_angle_x": angle(50), "camera_angle_y": angle(52)}, {"fl_x": 54}, (54, 54, 20, 20, 0)),
        ({}, {"y_fov": np.degrees(angle(45))}, (45, 45, 20, 20, 0)),
        ({"w": 80, "fl_x": 100, "cx": 36}, {}, (50, 50, 18, 20, 0)),
        ({"w": 80, "h": 80, "fl_x": 100, "cx": 36}, {"w": 40, "h": 40}, (50, 50, 18, 20, 0)),
        ({"fl_x": 50, "camera_angle_x": 45}, {}, (50, 50, 20, 20, 0)),
    ],
)
def test_an_intrinsic_may_stand_at_the_top_in_a_frame_or_in_both(flat, top, own, expected):
    frames = [{**frame, **own} for frame in read_meta(flat)["frames"]]
    edit(flat, lambda meta: [meta.clear(), meta.update(top, frames=frames)])
    manager = load(flat)
    camera = manager.train_dataset.cameras[0]
    found = [float(each[0]) for each in (camera.fx, camera.fy, camera.cx, camera.cy, camera.distortion_params)]
    assert found == pytest.approx(expected) and warnings_of(manager) == []


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"rolling_shutter": [0, 0, 0.1, 0]}, "rolling_shutter"),
        ({"skew": 0.2}, "skew"),
        ({"ftheta_p1": 0.2}, "ftheta_p1"),
        ({"omega": 0.9}, "omega"),
        ({"camera_model": "EQUIRECTANGULAR", "k1": 0.1}, "k1"),
        ({"k1": 0.2, "distortion_params": [0.1, 0, 0, 0, 0, 0]}, "k1"),
        ({"fl_y": None, "camera_angle_y": 0.4}, "camera_angle_y"),
    ],
)
def test_a_key_that_would_change_the_rays_is_named_if_it_is_not_used(flat, keys, named):
    edit(flat, lambda meta: meta.update(keys, sk_x=0, sharpness=3))
    (warning,) = warnings_of(load(flat))
    assert f'transforms.json: "{named}" may change the rays' in warning
