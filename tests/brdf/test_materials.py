"""Reading materials, and the directions that they are sampled at."""

import contextlib
import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from materials import measured_fields, tensor_file, write_textures

from hardmine_nerf.brdf.directions import describe, difference, dot, draw_pairs, spherical
from hardmine_nerf.brdf.generated import GENERATORS
from hardmine_nerf.brdf.samples import draw_samples, open_material
from hardmine_nerf.settings import InputError


def pairs(count=500, seed=0):
    return draw_pairs(count, torch.Generator().manual_seed(seed))


def opened(tmp_path, raw):
    (tmp_path / "material.bsdf").write_bytes(raw)
    return open_material(tmp_path / "material.bsdf")


def test_the_reader_agrees_with_mitsuba(shared_data):
    reference = np.load(shared_data / "brdf/reference.npz")
    for name in reference["materials"]:
        wi, wo, expected = (torch.from_numpy(reference[f"{name}_{part}"]) for part in ("wi", "wo", "value"))
        ours = open_material(shared_data / f"brdf/{name}_rgb.bsdf").reflectance(wi, wo)
        # Mitsuba works in float32, which shows in one grazing value of 1e-8.
        torch.testing.assert_close(ours, expected.clamp(min=0), rtol=1e-3, atol=1e-9)


@given(st.integers(0, 1000))
def test_the_difference_vector_is_a_rotation_that_takes_the_half_vector_up(seed):
    wi, wo = pairs(seed=seed)
    half = torch.nn.functional.normalize(wi + wo, dim=1)
    assert (wi[:, 2] >= 1e-3).all() and (wo[:, 2] > 0).all()
    torch.testing.assert_close(difference(half, half), torch.tensor([0.0, 0, 1]).expand_as(half), atol=1e-4, rtol=0)
    torch.testing.assert_close(dot(difference(wi, half), difference(wo, half)), dot(wi, wo), atol=1e-4, rtol=0)


def test_only_the_stable_vector_is_continuous_at_the_peak():
    wi, around = spherical(torch.full((8,), 0.7), torch.zeros(8)), spherical(torch.full((8,), 1e-3), torch.arange(8.0))
    wo = 2 * dot(wi, around) * around - wi
    assert describe(wi, wo, "stable").std(0).max() < 0.01 and describe(wi, wo, "rusinkiewicz").std(0).max() > 0.3


def test_a_textured_material_is_reciprocal_and_makes_no_light(tmp_path):
    material, (wi, wo) = open_material(write_textures(tmp_path / "textures")), pairs()
    flat = torch.tensor([[1, 1, 1, 0.5, 1, 0, 0, 1.0]])
    there, back = (material.reflectance(a, b, flat.expand(500, 8)) / b[:, 2:] for a, b in ((wi, wo), (wo, wi)))
    torch.testing.assert_close(there[wo[:, 2] > 0.01], back[wo[:, 2] > 0.01], rtol=1e-2, atol=1e-4)
    heights, turns = torch.cartesian_prod(*[(torch.arange(300) + 0.5) / 300] * 2).T
    everywhere = spherical(heights.acos(), 2 * math.pi * turns)
    albedo = (
        2
        * math.pi
        * material.reflectance(spherical(0 * turns + 0.5, turns * 0), everywhere, flat.expand(90_000, 8)).mean()
    )
    assert 0.85 < albedo < 1


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generated_material_follows_its_seed_and_makes_no_light(name):
    material, again, other = (open_material(Path(name + seed)) for seed in ("", "-0", "-1"))
    assert torch.equal(material.attributes, again.attributes) and not torch.equal(again.attributes, other.attributes)
    assert draw_samples(material, 5000, "stable", 0).isfinite().all()
    heights, turns = torch.cartesian_prod(*[(torch.arange(400) + 0.5) / 400] * 2).T
    wi, wo = spherical(0 * turns + 0.6, 0 * turns), spherical(heights.acos(), 2 * math.pi * turns)
    for texel in material.attributes[::100, 70]:
        assert 0.1 < 2 * math.pi * material.reflectance(wi, wo, texel.expand(len(wi), 8)).mean(0).max() < 1.02


def test_an_anisotropic_file_with_half_the_angles_is_mirrored(tmp_path):
    material, (wi, wo), turn = opened(tmp_path, tensor_file(measured_fields(True))), pairs(), torch.tensor([-1, -1, 1])
    torch.testing.assert_close(material.reflectance(wi, wo), material.reflectance(wi * turn, wo * turn))
    assert material.reflectance(wi, wo).min() > 0 and not material.reflectance(wi, -wo).any()


def test_textures_go_by_their_usual_names(tmp_path):
    usual = write_textures(
        tmp_path / "a", ("Metal05_1K-PNG_Color.png", "metal_plate_rough_2k.tif", "Metallic.PNG", "x_nor_gl.png")
    )
    (usual / "Metal05_NormalDX.png").write_bytes(b"")
    assert torch.equal(open_material(usual).attributes, open_material(write_textures(tmp_path / "b")).attributes)
    bare = open_material(write_textures(tmp_path / "c", ("albedo.png", "roughness.png")))
    assert not bare.attributes[..., 4:7].any() and draw_samples(bare, 10, "stable", 0).isfinite().all()
    with pytest.raises(InputError, match="has no roughness map"):
        open_material(write_textures(tmp_path / "d", ("albedo.png",)))
    with pytest.raises(InputError, match=r"two base_color maps, albedo\.png and color\.png"):
        open_material(write_textures(tmp_path / "e", ("albedo.png", "color.png")))


WHOLE = tensor_file(measured_fields())


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "is not an RGL"),
        (b"\x89PNG" + bytes(99), "is not an RGL"),
        (WHOLE[:30], "ends within its header"),
        (WHOLE[:-9], "'rgb' of shape .* reaches beyond its end"),
        (WHOLE[:12] + b"\2" + WHOLE[13:], "has format 2.0"),
        (WHOLE[:14] + b"\xff" * 4 + WHOLE[18:], "claims 4294967295 fields"),
        (WHOLE[:36] + b"\xff" * 8 + WHOLE[44:], "'phi_i' of shape .* reaches beyond"),
        (WHOLE.replace(b"vndf", b"vnd_"), "no field 'vndf'"),
        (tensor_file({"spectra": np.zeros(1)}), "is spectral"),
        (tensor_file({**measured_fields(), "theta_i": np.arange(4.0)}), "'vndf' has the impossible shape"),
        (tensor_file({**measured_fields(), "theta_i": np.zeros(3)}), "don't ascend"),
        (tensor_file({**measured_fields(), "ndf": np.full((2, 2), np.nan)}), "'ndf' holds values that are not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, raw, cause):
    with pytest.raises(InputError, match=f"material.bsdf .*{cause}"):
        opened(tmp_path, raw)


@pytest.mark.parametrize("trials", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_any_changed_bytes_give_a_sound_material_or_a_refusal(tmp_path, trials):
    chance, directions, read = random.Random(0), pairs(20), 0
    for _ in range(trials):
        raw = bytearray(chance.choice([WHOLE, tensor_file(measured_fields(True))]))
        for _ in range(chance.randint(1, 3)):
            raw[chance.randrange(chance.choice([300, len(raw)]))] = chance.choice([0, 1, 255, chance.randrange(256)])
        with contextlib.suppress(InputError):
            assert opened(tmp_path, raw).reflectance(*directions).isfinite().all()
            read += 1
    assert 0.1 < read / trials < 0.9
