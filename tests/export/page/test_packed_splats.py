"""Quantising splats for the page."""

import numpy as np
import pytest
import torch
from exported import psnr
from splat_scenes import cloud, random_splats, rasterised

from hardmine_nerf.export.formats.splat_page import splat_page_bytes
from hardmine_nerf.export.page.packed_splats import pack_splats


def test_near_and_far_splats_keep_their_picture():
    scene = cloud()
    rounded = scene._replace(splats=pack_splats(scene.splats).splats())
    assert psnr(rasterised(rounded, 200, 200), rasterised(scene, 200, 200)) > 42


def test_splats_that_cannot_be_seen_go():
    splats = random_splats(10)
    splats.means[1, 0], splats.harmonics[2, 3, 1], splats.opacity_logits[3] = torch.nan, torch.inf, -6
    rounded = pack_splats(splats).splats()
    assert rounded.size == 7 and all(part.isfinite().all() for part in rounded)


def test_a_speck_after_a_distant_splat_still_fits_32_bits():
    splats = random_splats(2)
    splats.means[0], splats.means[1], splats.log_scales[1] = -1e7, 1e-4, -20
    packed = pack_splats(splats)
    assert max(packed.encoded()[0]["widths"]) <= 4 and np.abs(packed.cells).max() < 1 << 24


@pytest.mark.slow
def test_even_200000_splats_of_noise_fit_in_6_megabytes():
    assert len(splat_page_bytes(cloud()._replace(splats=random_splats(200_000)))) <= 6e6
