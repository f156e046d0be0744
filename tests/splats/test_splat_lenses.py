"""Any lens as pinhole views, and back."""

import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from hardmine_nerf.captures.cameras import TERMS, Camera
from hardmine_nerf.ops.splats.interface import SplatImage
from hardmine_nerf.splats.lenses import OUTSIDE, cut_lens, lens_directions, pixel_directions, through_lens
from hardmine_nerf.splats.targets import BORDER, make_target


def lens_of(model, size, focal, centre=None, **terms):
    numbers = tuple(terms.get(name, 0.0) for name in TERMS[model])
    return Camera(model, *size, focal, focal, *(centre or (size[0] / 2, size[1] / 2)), numbers).lens(size)


LENSES = {
    "distorted": (lens_of("OPENCV", (160, 120), 130, (83, 57), k1=-0.15, k2=0.03, p1=0.01), 1),
    "fisheye": (lens_of("OPENCV_FISHEYE", (200, 150), 70, k1=0.02), 5),
    "panorama": (lens_of("EQUIRECTANGULAR", (256, 128), 128), 6),
}


def directions_of(camera):
    return normalize(pixel_directions(camera, torch.arange(camera.width), torch.arange(camera.height)[:, None]), dim=2)


def test_a_pinhole_photo_is_not_resampled():
    ((camera, sources),) = cut_lens(lens_of("OPENCV", (90, 70), 80, (44, 37)))
    assert sources is None and camera[1:7] == pytest.approx((80, 80, 44, 37, 90, 70), abs=1e-3)


@pytest.mark.parametrize("name", LENSES)
def test_each_pixel_of_a_cut_comes_from_the_photos_pixel_with_its_ray(name):
    (lens, views), covered = LENSES[name], np.zeros((LENSES[name][0].height, LENSES[name][0].width), np.uint8)
    cuts, photo = cut_lens(lens), normalize(lens_directions(lens), dim=2).contiguous().numpy()
    assert len(cuts) == views
    for camera, sources in cuts:
        inside = sources[..., 0] != OUTSIDE
        warped = torch.from_numpy(cv2.remap(photo, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
        errors = (warped - directions_of(camera)).norm(dim=2)[inside] * camera.fx
        assert errors.quantile(0.9) < 0.1 and errors.max() < 1.5
        covered[tuple(sources[inside].round().astype(int).clip(0, np.array(covered.shape[::-1]) - 1).T[::-1])] = 1
    assert cv2.dilate(covered, np.ones((3, 5), np.uint8)).mean() > 0.9


@pytest.mark.parametrize("name", LENSES)
def test_a_picture_through_the_lens_has_each_pixels_own_ray(name):
    def draw(camera):
        return SplatImage(directions_of(camera), torch.ones(camera.height, camera.width), None)

    lens, pose = LENSES[name][0], torch.tensor([[0.0, 0, 1, 5], [1, 0, 0, 6], [0, 1, 0, 7]])
    picture = through_lens(draw, lens, cut_lens(lens), pose, 0.01)
    assert (picture[..., :3] - normalize(lens_directions(lens), dim=2) @ pose[:, :3].T).abs().max() < 0.01


def test_halving_a_target_keeps_its_rays_and_lets_no_masked_pixel_in():
    (cut,) = cut_lens(lens_of("OPENCV", (1001, 803), 900))
    rgba, usable = np.full((803, 1001, 4), 200, np.uint8), np.ones((803, 1001), bool)
    rgba[101:200, 33:77], usable[101:200, 33:77] = 9, False
    fine, coarse = make_target(cut.camera, rgba, usable, (1, 1, 1), most_pixels=300_000).levels
    assert (fine.camera.width, coarse.camera.width) == (500 + 2 * BORDER, 250 + 2 * BORDER)
    assert set(np.unique(coarse.rgba()[..., 3])) == {0, 200}
    ray = pixel_directions(coarse.camera, torch.tensor(BORDER + 10), torch.tensor(BORDER + 20))
    torch.testing.assert_close(ray, pixel_directions(cut.camera, torch.tensor(41.5), torch.tensor(81.5)))
