"""One material, as each library, tool and engine ships it."""

import cv2
import numpy as np
import OpenEXR
import pytest
import torch
from PIL import Image

from hardmine_nerf.brdf.samples import open_material
from hardmine_nerf.brdf.settings import TextureChoices
from hardmine_nerf.settings import InputError

_ROWS, _COLUMNS = np.mgrid[:32, :32] * (2 * np.pi / 32)
_DOWN, _ALONG = np.gradient(2 * np.sin(_ROWS + 2 * _COLUMNS) + np.cos(3 * _ROWS) * np.sin(_COLUMNS))
NORMALS = np.dstack([-_ALONG, _DOWN, np.ones((32, 32))])
NORMALS /= np.linalg.norm(NORMALS, axis=2, keepdims=True)
PLANES = dict(zip("RGBrmo", np.random.default_rng(0).uniform(0.1, 0.9, (6, 32, 32)), strict=True))
PLANES |= dict(zip("xyz", NORMALS.transpose(2, 0, 1) / 2 + 0.5, strict=True))
PLANES |= {"s": 1 - PLANES["r"], "Y": 1 - PLANES["y"], "0": np.zeros((32, 32)), "1": np.ones((32, 32))}
_SRGB = np.dstack([PLANES[each] for each in "RGB"])
EXPECTED = np.dstack([((_SRGB + 0.055) / 1.055) ** 2.4, PLANES["r"], PLANES["m"], NORMALS])
PLAIN = "base_color.png=RGB roughness.png=r metalness.png=m normal.png=xyz"


def write_set(folder, files, bits=8):
    """`files` are NAME=PLANES. Y is a normal's green for DirectX, and s is smoothness."""
    for name, _, planes in (each.partition("=") for each in files.split()):
        pixels = np.dstack([PLANES[each] for each in planes])
        pixels = pixels[::2, ::2] if "1k" in name.lower() else pixels
        if name.endswith(".exr"):
            channels = {"RGB": pixels.astype("f")} if len(planes) == 3 else {"Y": pixels[..., 0].astype("f")}
            OpenEXR.File({}, channels).write(str(folder / name))
        elif bits == 16:
            pixels = pixels[..., [2, 1, 0, 3][: len(planes)]] if len(planes) > 1 else pixels
            cv2.imwrite(str(folder / name), np.rint(65535 * pixels).astype(np.uint16))
        else:
            Image.fromarray(np.rint(255 * pixels).astype(np.uint8).squeeze()).save(folder / name)
    return folder


def read(folder, **choices):
    said = []
    return open_material(folder, TextureChoices(**choices), said.append).attributes.numpy(), "\n".join(said)


SETS = {
    "ambientCG": "Metal053_2K-PNG_Color.png=RGB Metal053_2K-PNG_Roughness.png=r Metal053_2K-PNG_Metalness.png=m "
    "Metal053_2K-PNG_NormalDX.png=xYz Metal053_2K-PNG_Displacement.png=o Metal053.png=ooo",
    "Poly Haven": "rusty_metal_diff_2k.png=RGB rusty_metal_rough_2k.exr=r rusty_metal_metal_2k.png=m "
    "rusty_metal_nor_gl_2k.exr=xyz rusty_metal_nor_dx_2k.png=xYz rusty_metal_arm_2k.png=orm",
    "Poly Haven, packed": "metal_plate_02_diff_2k.png=RGB metal_plate_02_arm_2k.png=orm "
    "metal_plate_02_nor_dx_2k.png=xYz",
    "Substance": "Can_Base_Color.png=RGB Can_Glossiness.png=s Can_Metallic.png=m Can_Normal.png=xYz "
    "Can_Normal_OpenGL.png=xyz Can_Mixed_AO.png=o Can_Diffuse.png=ooo Can_Preview_3D.png=ooo",
    "Substance for Unreal": "Can_BaseColor.png=RGB Can_OcclusionRoughnessMetallic.png=orm Can_Normal.png=xYz",
    "Substance for glTF": "Can_baseColor.png=RGB Can_Occlusion_Roughness_Metallic.png=orm Can_normal.png=xyz",
    "Unreal": "T_Rock_D.tga=RGB T_Rock_ORM.tga=orm T_Rock_N.tga=xYz",
    "Unreal, reordered": "T_Rock_BC.png=RGB T_Rock_MRA.png=mro T_Rock_Normal.png=xY0",
    "Unity": "Can_AlbedoTransparency.png=RGBo Can_MetallicSmoothness.tif=mmms Can_Normal.png=xyz",
    "Unity HDRP": "Can_BaseMap.png=RGB Can_MaskMap.png=mo0s Can_NormalMap.png=xyz",
    "glTF": "Rusty_base_color.png=RGB Rusty_metallic_roughness.png=0rm Rusty_normal.png=xyz",
    "a metallic name": "Old_Metallic_Color.png=RGB Old_Metallic_Roughness.png=r Old_Metallic_Metallic.png=m "
    "Old_Metallic_Normal.png=xyz",
    "several resolutions": "a_color_1K.png=RGB a_color_2K.jpg=RGB a_color_2K.png=RGB a_rough_1k.png=r "
    "a_rough_2k.png=r a_metal_2k.png=m a_nor_gl_1k.png=xyz a_nor_gl_2k.png=xyz",
}


@pytest.mark.parametrize("files", SETS.values(), ids=SETS)
def test_every_naming_and_packing_gives_the_same_maps_and_names_each_file(tmp_path, files):
    attributes, said = read(write_set(tmp_path, files))
    np.testing.assert_allclose(attributes, EXPECTED, atol=0.008)
    assert all(each.partition("=")[0] in said for each in files.split()) and "Warning" not in said


@pytest.mark.parametrize("files", [PLAIN, SETS["Unity"]])
def test_sixteen_bits_are_kept(tmp_path, files):
    np.testing.assert_allclose(read(write_set(tmp_path, files, 16))[0], EXPECTED, atol=5e-5)


def test_maps_of_mixed_sizes_are_brought_to_the_largest(tmp_path):
    attributes = read(write_set(tmp_path, PLAIN.replace("base_color", "color_1k")))[0]
    np.testing.assert_allclose(attributes[..., 3:], EXPECTED[..., 3:], atol=0.008)
    assert attributes[..., :3].mean() == pytest.approx(EXPECTED[::2, ::2, :3].mean(), abs=0.01)


def test_it_says_which_channel_became_which_map(tmp_path):
    said = read(write_set(tmp_path, "color.png=RGB orm.png=orm height.png=o"))[1]
    assert said.splitlines()[1:] == [
        "Roughness: orm.png, channel G",
        "Metalness: orm.png, channel B",
        "Normal: none, so flat",
        "Unused: height.png",
    ]


def test_a_grey_image_of_a_rough_metal_is_no_packing(tmp_path):
    attributes = read(write_set(tmp_path, "color.png=RGB rusty_metal_rough.png=r"))[0]
    assert not attributes[..., 4].any() and attributes[..., 3] == pytest.approx(PLANES["r"], abs=0.003)


def test_flags_name_any_map_and_settle_a_doubtful_convention(tmp_path):
    write_set(tmp_path, "a.png=RGB b.png=omos c.png=xYz color.png=ooo")
    flags = {"base_color": "a.png", "smoothness": "b.png:a", "metalness": "b.png:g", "normal": str(tmp_path / "c.png")}
    assert "c.png looks like a DirectX map" in read(tmp_path, **flags)[1]
    np.testing.assert_allclose(read(tmp_path, **flags, normal_convention="directx")[0], EXPECTED, atol=0.008)
    with pytest.raises(InputError, match=r"--roughness d\.png:g: there is no such file"):
        read(tmp_path, roughness="d.png:g")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a_color.png=RGB b_color.png=RGB a_rough.png=r", r"two base_color maps, a_color\.png and b_color\.png"),
        ("color.png=RGB rough.1001.png=r rough.1002.png=r", "two roughness maps.*--roughness FILE"),
        ("color.png=RGB roughness.png=orm", r"is in colour.*--roughness roughness\.png:g"),
        ("color.png=RGB MetallicSmoothness.jpg=mmm", "smoothness in its alpha channel, and is opaque"),
        ("color.png=RGB rough.png=r normal.png=RGB", "no tangent-space normal map"),
        ("color.png=RGB specular.png=r", "no roughness map.*--roughness FILE"),
    ],
)
def test_a_real_ambiguity_is_refused_with_the_remedy(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(write_set(tmp_path, files))


@pytest.mark.parametrize("name", ["rough.png", "rough.exr"])
@pytest.mark.parametrize("kept", [0, 600])
def test_a_cut_file_is_named(tmp_path, name, kept):
    file = write_set(tmp_path, f"color.png=RGB {name}=r") / name
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name} can't be read"):
        read(tmp_path)


def test_the_shared_material_is_read_in_silence_but_for_its_maps(shared_data):
    attributes, said = read(shared_data / "brdf/textured/rusty_metal")
    assert len(said.splitlines()) == 4 and torch.tensor(attributes).isfinite().all()
