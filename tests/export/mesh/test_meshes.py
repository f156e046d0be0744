"""Meshes of a scene whose depths and colours are known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from mesh_measures import figurine_errors, is_solid, rays_met, read_mesh
from mesh_samples import VIEWS, TracedField, paint, traced_source, true_subject

from hardmine_nerf.export.formats.interface import FrameOptions
from hardmine_nerf.export.mesh.atlas import texels_of, unwrapped
from hardmine_nerf.export.mesh.baking import baked
from hardmine_nerf.export.mesh.bounds import without_scraps
from hardmine_nerf.export.mesh.decimation import decimated_solid
from hardmine_nerf.export.mesh.depths import depth_map
from hardmine_nerf.export.mesh.making import make_mesh
from hardmine_nerf.export.mesh.region import Region
from hardmine_nerf.export.mesh.settings import MeshOptions, TextureOptions
from hardmine_nerf.export.mesh.smoothing import smoothed
from hardmine_nerf.export.mesh.surfaces import zero_level
from hardmine_nerf.export.outputs import check_outputs, write_outputs
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.settings import InputError

SMALL = [MeshOptions(triangles=2000), TextureOptions(256)]
IN_CAPTURE = FrameOptions(capture_coordinates=True)


@pytest.fixture(scope="module")
def source():
    return traced_source(true_subject())


def colour_errors(mesh):
    material = mesh.visual.material
    image = material.baseColorTexture if hasattr(material, "baseColorTexture") else material.image
    colours = trimesh.visual.color.uv_to_color(mesh.visual.uv[mesh.faces].mean(1), image)[:, :3] / 255
    return np.abs(colours - paint(mesh.triangles_center)).max(1)


@pytest.mark.parametrize("ending", ["glb", "obj"])
def test_a_subject_is_a_solid_of_its_shape_and_colours(source, tmp_path, ending):
    write_outputs(source, [path := tmp_path / f"my toy.{ending}"], [*SMALL, IN_CAPTURE])
    mesh = read_mesh(path)
    distance, angle = figurine_errors(mesh)
    assert is_solid(mesh) and 1500 < len(mesh.faces) <= 2000 and distance < 0.003 and angle < 10
    # What no view saw, such as the soles, takes the colours beside it.
    assert np.median(colour_errors(mesh)) < 0.01 and colour_errors(mesh).max() < 0.15


def test_a_print_has_its_height_in_millimetres_and_a_flat_base(source, tmp_path):
    sized = SimpleNamespace(**{**vars(source), "options": replace(source.options, height_metres=0.12)})
    write_outputs(sized, [tmp_path / "a.stl", tmp_path / "a.glb"], SMALL)
    printed, shown = read_mesh(tmp_path / "a.stl"), read_mesh(tmp_path / "a.glb")
    assert printed.bounds[:, 2] == pytest.approx([0, 120], abs=1e-4) and is_solid(printed)
    assert shown.bounds[:, 1] == pytest.approx([0, 0.12], abs=1e-6)
    soles = printed.area_faces[printed.triangles[..., 2].max(1) < 1e-4].sum()
    assert soles == pytest.approx(4 * np.pi * (0.12 * 120 / 1.6) ** 2, rel=0.3)
    assert b"KHR_materials_unlit" in (tmp_path / "a.glb").read_bytes()


@pytest.mark.parametrize("name", ["a.obj", "a.mtl", "a_texture.png"])
def test_each_file_of_an_obj_is_replaced_only_while_it_is_ours(source, tmp_path, name):
    for _ in range(2):
        write_outputs(source, [tmp_path / "a.obj"], SMALL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mtl", "a.obj", "a_texture.png"]
    edited = (
        (tmp_path / name).read_bytes().replace(b"hardmine", b"gimp").replace(b"gimp", b"hardmine", ".png" not in name)
    )
    (tmp_path / name).write_bytes(edited + b"# Mine\n")
    with pytest.raises(InputError, match=f"{name} exists"):
        write_outputs(source, [tmp_path / "a.obj"], SMALL)
    assert (tmp_path / name).read_bytes().endswith(b"# Mine\n")
    write_outputs(source, [tmp_path / "a.obj"], SMALL, overwrite=True)
    check_outputs([tmp_path / "a.obj"], overwrite=False)
    with pytest.raises(InputError, match="twice"):
        check_outputs([tmp_path / "a.obj", tmp_path / "a_texture.png"], overwrite=False)


def test_a_wide_crop_keeps_all_and_a_narrow_one_says_what_it_leaves_out(tmp_path, capsys):
    source, cameras = traced_source(), [view.camera for view in VIEWS[::4]]
    shares = []
    for crop in (100, 0.7):
        write_outputs(source, [tmp_path / "a.stl"], [MeshOptions(1000, crop), IN_CAPTURE])
        shares.append(rays_met(read_mesh(tmp_path / "a.stl"), source.field(), cameras))
    seen = np.mean([depth_map(source.field(), view, 2000).hits().float().mean() for view in VIEWS[::4]])
    assert shares[0] > 0.9 * seen > 1.5 * shares[1] and capsys.readouterr().out.count("a larger --crop") == 1
    assert np.abs(source.to_upright().points(read_mesh(tmp_path / "a.stl").vertices)).max() < 0.75


def test_an_orbits_box_keeps_the_middle_and_large_pieces_but_no_scraps():
    distances = np.ones((40, 12, 12))
    distances[2:4, 2:4, 2:4] = distances[12:28, 1:11, 1:11] = distances[34:36, 2:4, 2:4] = -1
    surface = zero_level(distances)
    kept = without_scraps(surface._replace(vertices=surface.vertices / 10), Region(Similarity(), 0, 0, False))
    assert kept.pieces().max() == 1 and kept.vertices[:, 0].min() < 0.2 and kept.vertices[:, 0].max() < 3


def test_a_mesh_that_misses_most_of_the_scene_is_refused():
    with pytest.raises(InputError, match=r"would cover only \d+% of what the photos show"):
        make_mesh(TracedField(disagreement=0.4), VIEWS, None, MeshOptions(200, 100))


def test_a_photos_exposure_and_mask_leave_no_trace(source):
    surface, maps = source.mesh(SMALL[0]).surface, []
    for index, view in enumerate(VIEWS):
        scan, gain = depth_map(source.field(), view, 80**2), 0.5 + index % 3 / 4
        photo = (scan.view.photo * (gain, gain, gain, 1)).round().astype(np.uint8)
        photo[30:40] = (255, 0, 0, 0)
        maps.append(scan._replace(view=scan.view._replace(photo=photo, gains=(gain,) * 3)))
    texels = texels_of(unwrapped(surface, 128), 128)
    colours = baked(surface, texels, 128, maps, lambda share: None).reshape(-1, 3)[texels.places] / 255
    errors = np.abs(colours - paint(texels.interpolated(surface.vertices[surface.faces]))).max(1)
    assert np.median(errors) < 0.01 and np.quantile(errors, 0.99) < 0.1


def test_smoothing_takes_out_bumps_and_keeps_size_and_edges():
    offsets = np.indices((64,) * 3) - 31.5
    bumps = torch.nn.functional.avg_pool3d(torch.randn(1, 66, 66, 66, generator=torch.manual_seed(0)), 3, 1)[0].numpy()
    radii = np.linalg.norm(offsets, axis=0)
    rough = zero_level(radii - 28 + 1.5 * bumps)
    before, ball = (np.linalg.norm(each.vertices - 31.5, axis=1) for each in (rough, smoothed(rough, 0.01)))
    assert ball.mean() == pytest.approx(28, abs=0.1) and ball.std() < before.std() / 2
    cube = np.abs(smoothed(zero_level(np.abs(offsets).max(0) - 28 + bumps), 0.01).vertices - 31.5).max(1)
    assert np.quantile(np.abs(cube - 28), 0.99) < 1


def test_a_tangled_solid_stays_one_when_simplified_and_welded():
    noise = np.random.default_rng(0).normal(size=(12, 12, 12)).round()
    surface = zero_level(np.pad(noise, 1, constant_values=1))
    simple = decimated_solid(surface._replace(vertices=surface.vertices - 3), len(surface.faces) // 3, has_base=True)
    assert is_solid(trimesh.Trimesh(simple.vertices.astype(np.float32), simple.faces, process=False))
    assert simple.vertices[:, 1].min() == 0 and len(simple.faces) <= len(surface.faces) // 3
