"""Depth maps, as phones write them, reach the depth prior in the cameras' units."""

import json

import bare
import halls
import numpy as np
import pytest
import torch
from benchmark_depth import psnr_of_room
from layouts import load, warnings_of
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from hardmine_nerf.captures.views import read_views
from hardmine_nerf.geometry.measured_depths import find_depths
from hardmine_nerf.ops.reference.pixels import pixel_rays
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig


@pytest.fixture(scope="module")
def hall():
    return halls.room(contrast=0, views=6)


def as_png(path, metres):
    Image.fromarray(np.rint(1000 * metres).astype(np.uint16)).save(path.with_suffix(".png"))
    return path.with_suffix(".png").name


def as_npy(path, metres):
    np.save(path, np.where(metres > 0, metres, np.nan)[..., None])
    return path.with_suffix(".npy").name


def write_hall(folder, hall, save=as_png, spoil=lambda metres: metres, scale=0.25):
    """The maps' left eighths are unknown."""
    frames, (height, width) = [], (round(side * scale) for side in (halls.HEIGHT, halls.WIDTH))
    rows, columns = (torch.cartesian_prod(torch.arange(height), torch.arange(width)).T + 0.5) / scale - 0.5
    for view, (image, pose) in enumerate(zip(hall.images, hall.poses, strict=True)):
        origins, directions = pixel_rays(hall.table, torch.full((len(rows),), view), columns, rows)
        metres = (hall.distances(origins, directions) * (directions @ -pose[:, 2])).view(height, width).numpy()
        metres[:, : width // 8] = 0
        Image.fromarray(image).save(folder / f"{view}.png")
        depth = save(folder / f"depth{view}", spoil(metres))
        frames.append({"file_path": f"{view}.png", "depth_file_path": depth, "transform_matrix": pose.tolist()})
    lens = {
        "fl_x": 120,
        "fl_y": 120,
        "cx": halls.WIDTH / 2,
        "cy": halls.HEIGHT / 2,
        "w": halls.WIDTH,
        "h": halls.HEIGHT,
    }
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
    return folder


def errors_of(hall, table, depths, scale=1):
    """In ln(distance), for each ray of the last view."""
    rows, columns = torch.cartesian_prod(torch.arange(halls.HEIGHT), torch.arange(halls.WIDTH)).T
    patches = 5 * 70 + rows // 16 * 10 + columns // 16
    truth = scale * hall.distances(*bare.view_rays(hall.table, 5))
    return (depths.atlas.spans(patches, bare.view_rays(table, 5)[1]) - truth.log()).abs().amax(0), patches, truth


@pytest.mark.parametrize(
    ("parser", "options"),
    [
        (None, {}),
        (None, {"save": as_npy, "scale": 2.5}),
        (CaptureDataParserConfig(depth_unit_scale_factor=2e-4), {"spoil": lambda metres: 5 * metres}),
        (NerfstudioDataParserConfig(scale_factor=2.0), {}),
    ],
)
def test_each_ray_gets_its_depth_and_zeros_are_unknown(hall, tmp_path, parser, options):
    manager = load(write_hall(tmp_path, hall, **options), parser)
    table = manager.pixel_table
    depths = find_depths(table, None, manager.train_dataset.depth_maps())
    errors, patches, truth = errors_of(hall, table, depths, manager.train_dataparser_outputs.dataparser_scale)
    known = errors.isfinite().view(halls.HEIGHT, -1)
    assert not known[:, :20].any() and known[3:-3, 23:-3].all() and errors.nanquantile(0.8) < 0.002
    assert not (0.98 * depths.distances[patches] > truth)[known.flatten()].float().mean() > 0.05
    assert depths.measured_views == 6 and not depths.warnings and not warnings_of(manager)


def test_points_correct_the_maps_scale_and_fill_their_holes(hall, tmp_path):
    views = read_views(write_hall(tmp_path, hall, spoil=lambda metres: 3 * metres))
    depths = find_depths(hall.table, hall.points(), [view.depth for view in views])
    assert "multiplied by 0.3" in depths.warnings[0] and depths.distances.isfinite().all()
    assert errors_of(hall, hall.table, depths)[0].nanmedian() < 0.02


def test_maps_that_agree_with_each_other_outvote_wrong_points_and_others_are_not_used(tmp_path):
    hall = halls.room(contrast=0)
    wrong = [each._replace(cloud=each.cloud._replace(positions=3 * each.cloud.positions)) for each in hall.points()]
    depths = find_depths(hall.table, wrong, [view.depth for view in read_views(write_hall(tmp_path, hall))])
    assert depths.measured_views == 16 and not depths.warnings
    write_hall(tmp_path, hall, spoil=lambda metres: 0 * metres + np.linspace(0.8, 2, metres.shape[1]))
    depths = find_depths(hall.table, hall.points(), [view.depth for view in read_views(tmp_path)])
    assert depths.atlas is None and "disagree with the poses" in depths.warnings[0]


def test_a_bad_map_costs_only_itself(hall, tmp_path):
    write_hall(tmp_path, hall)
    (tmp_path / "depth0.png").unlink()
    (tmp_path / "depth1.png").write_text("no map")
    Image.new("L", (40, 28), 9).save(tmp_path / "depth2.png")
    Image.new("I;16", (28, 40), 999).save(tmp_path / "depth3.png")
    with pytest.warns(match="depth maps that do not exist.*depth0.png"):
        views = read_views(tmp_path)
    depths = find_depths(hall.table, None, [view.depth for view in views])
    assert depths.measured_views == 2 and "3 of the depth maps are not used" in depths.warnings[0]
    assert depths.atlas.spans(torch.tensor([0]), torch.eye(3)[:1]).isnan().all()


@pytest.mark.slow
def test_depth_maps_add_a_decibel_in_a_room_with_blank_walls(cpu):
    without, with_maps = (psnr_of_room(views=24, seed=2, steps=600, with_depths=each) for each in (False, True))
    print(f"{without:.2f} dB without depth maps, and {with_maps:.2f} with them")
    assert with_maps > without + 1
