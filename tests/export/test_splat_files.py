"""Splats stood upright, and their `.ply` and `.spz` files. test_other_readers.py has others' code read them."""

import gzip
import struct

import numpy as np
import pytest
import torch
from exported import psnr
from splat_samples import TILTED, picture, read_ply, tower

from hardmine_nerf.export.formats import ply, spz
from hardmine_nerf.export.splat_scene import in_capture, moved_splats, upright_scene
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.settings import InputError

ON_A_MAP = Similarity(centre=np.array([587654.0, 3338123, 310]))


def test_a_tilted_scene_is_stood_upright_and_looks_the_same():
    splats, stage = tower()
    stage = stage.standing_on(splats.means.double())
    scene = upright_scene(moved_splats(splats, TILTED), stage.moved(TILTED), "a", (0, 0, 0))
    assert psnr(picture(scene.splats, scene.stage.poses[7]), picture(splats, stage.poses[7])) > 60
    assert scene.splats.means[12:300, 1].numpy() == pytest.approx(scene.stage.ground, abs=3e-3)
    assert scene.stage.ground < 0 and scene.target.abs().max() < 1e-6 and scene.stage.radius == pytest.approx(1)
    assert scene.position[0] == pytest.approx(0, abs=1e-6) and scene.position[1:].min() > 0


def test_a_ply_has_y_down_and_is_ours_until_it_is_edited(tmp_path):
    scene, path = upright_scene(*tower(), "a", (0, 0, 0)), tmp_path / "a.ply"
    path.write_bytes(content := ply.ply_bytes(scene.placed().with_y_down()))
    pose = scene.stage.poses[3]
    assert psnr(picture(read_ply(content), pose * torch.tensor([[1], [-1], [-1]])), picture(scene.splats, pose)) > 60
    assert ply.is_ours(path) and b"double" not in content
    path.write_bytes(content[:-4] + bytes(4))
    assert not ply.is_ours(path)


def test_a_ply_on_a_map_keeps_its_millimetres_and_an_spz_is_refused():
    splats, stage = tower()
    placed = in_capture(splats, stage, ON_A_MAP)
    assert np.abs(read_ply(ply.ply_bytes(placed)).means.numpy() - ON_A_MAP.centre - splats.means.numpy()).max() < 1e-6
    with pytest.raises(InputError, match=r"A \.spz can't hold .* Export a \.ply"):
        spz.spz_bytes(placed)


@pytest.mark.parametrize("scale", [0.01, 1, 20])
def test_far_splats_fit_an_spz_in_their_own_direction_and_size(tmp_path, scale):
    placed = in_capture(*tower(), Similarity(centre=np.array([2.0, 0, 1]) / scale, scale=scale))
    (tmp_path / "a.spz").write_bytes(content := spz.spz_bytes(placed))
    stream = gzip.decompress(content)
    *start, bits = struct.unpack_from("<4sIIBB", stream)
    assert start == [b"NGSP", 3, 600, 2] and len(stream) == 16 + 44 * 600 and spz.FORMAT.is_ours(tmp_path / "a.spz")
    fixed = [int.from_bytes(stream[at : at + 3], "little", signed=True) for at in range(16, 16 + 9 * 600, 3)]
    read, given = (each - placed.centre for each in (np.reshape(fixed, (-1, 3)) / 2**bits, placed.splats.means.numpy()))
    shrink = np.linalg.norm(read, axis=1, keepdims=True) / np.linalg.norm(given, axis=1, keepdims=True)
    assert np.abs(read - shrink * given).max() < placed.radius / 2000 and shrink[12:] == pytest.approx(1, abs=2e-3)
    log_scales = np.frombuffer(stream, np.uint8, 3 * 600, 16 + 13 * 600).reshape(-1, 3) / 16 - 10
    assert np.abs(log_scales - np.log(shrink) - placed.splats.log_scales.numpy()).max() < 0.04
