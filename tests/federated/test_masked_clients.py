"""The global model has cells only where the clients' masks leave room for the object, and loses none of it."""

import bare
import numpy as np
import pytest
import torch
from PIL import Image

from hardmine_nerf.captures.views import load_views, read_views
from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.federated.alignment.agreement import agree
from hardmine_nerf.federated.grid import GridPlan, renderable
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.training.schedule import YOUNG_STEPS


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    write_scene(folder := tmp_path_factory.mktemp("masked") / "scene", size=96, train_views=16, test_views=1)
    return folder


def masked(view, folder):
    """An opaque photo, whose mask holds the object."""
    photo, (image, mask) = Image.open(view.file.image), (folder / f"{kind}-{view.file.image.name}" for kind in "im")
    photo.convert("RGB").save(image)
    Image.fromarray(np.array(photo)[..., 3] > 0).convert("L").save(mask)
    return view._replace(file=view.file._replace(image=image, mask=mask))


def reach(shares, scene):
    """The shares of an eval view's background and object pixels whose rays meet a cell that may hold density."""
    agreement = agree(LocalTransport(shares, TorchBackend(torch.device("cpu"))), "auto", 600)
    poses, lens, images = bare.load(scene, "test")
    origins, directions = bare.view_rays(bare.table_of(poses, lens, images), 0)
    points = agreement.space.to_scene(origins)[:, None] + torch.linspace(0.2, 5, 200)[:, None] * directions[:, None]
    x, y, z = (to_unit_cube(agreement.space.contracted, points) * 128).long().unbind(-1)
    meets, alpha = agreement.finest_allowed()[z, y, x].any(1).float(), torch.from_numpy(images[0][..., 3].flatten())
    return meets[alpha == 0].mean(), meets[alpha == 255].mean()


@pytest.mark.parametrize("partition", ["interleave", "sectors"])
def test_the_space_around_a_masked_object_is_empty_for_all_clients(scene, tmp_path, partition):
    background, on_object = reach(split([masked(view, tmp_path) for view in read_views(scene)], partition, 4), scene)
    assert background < 0.45 and on_object == 1  # The cells are coarse beside so small an object, which has a wide rim.


def test_a_client_that_shows_part_of_the_object_cuts_off_no_other_part(scene, tmp_path):
    whole, part = split([masked(view, tmp_path) for view in read_views(scene)], "interleave", 2)
    table = load_views(part)
    for index, view in enumerate(part):
        origins, directions = bare.view_rays(table, index)
        near = torch.linalg.cross(torch.tensor([0.7, 0, -0.2]) - origins, directions).norm(dim=1) < 0.15
        Image.fromarray(near.view(96, 96).numpy()).convert("L").save(view.file.mask)
    assert reach([whole, part], scene)[1] == 1


def test_clients_train_only_the_fine_hull_that_is_rendered(cpu, scene, tmp_path):
    shares = split([masked(view, tmp_path) for view in read_views(scene)], "sectors", 2)
    agreed = agree(LocalTransport(shares, cpu), "auto", 600)
    preset, mining = bare.SMALL.preset(agreed.space, False), MiningSettings(samples_per_step=500)
    plan = GridPlan(*agreed[:2], preset, mining, "off", False, CodecSettings(), 1, hull_cells=agreed.hull_cells)
    (trainee := plan.trainee(load_views(shares[0]), cpu, 0)).train(YOUNG_STEPS + 1, 0, 0.1)
    own = trainee.learner.parts.scene
    rendered = renderable(own, trainee.values, agreed.finest_allowed(), 0.1)
    assert torch.equal(own.grid.densities >= 0, rendered.grid.densities >= 0)
    assert agreed.finest_allowed().float().mean() < 0.8 * agreed.allowed().float().mean()
