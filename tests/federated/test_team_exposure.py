"""Clients whose cameras differ in exposure and white balance."""

import bare
import numpy as np
import torch
from PIL import Image
from released_archives import ARCHIVES, unpack

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import read_views
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.federated.alignment.agreement import agree
from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.grid import GridPlan
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.settings import CodecSettings, FederationSettings
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.mining.settings import MiningSettings

TINTS = torch.tensor([[1.0, 0.8, 0.6], [0.6, 0.65, 0.9]])


def tinted(view, tint, folder):
    pixels = np.array(Image.open(view.file.image).convert("RGB")) * tint.numpy()
    Image.fromarray(pixels.round().astype(np.uint8)).save(path := folder / view.file.image.name)
    return view._replace(file=view.file._replace(image=path))


def test_a_cameras_tint_goes_into_its_gains_and_not_into_its_side_of_the_scene(cpu, open_scene, tmp_path):
    shares = zip(split(read_views(open_scene), "sectors", 2), TINTS, strict=True)
    transport = LocalTransport([[tinted(view, tint, tmp_path) for view in own] for own, tint in shares], cpu)
    agreed, mining = agree(transport, "auto", 600, True), MiningSettings(samples_per_step=4000)
    plan = GridPlan(*agreed[:2], bare.SMALL.preset(agreed.space, False), mining, "off", True, CodecSettings(), 1)
    coordinator = Coordinator(FederationSettings(rounds=4), plan, transport, agreed.views, 1, print)
    for round in range(4):
        coordinator.play_round(coordinator.admit(), 100, round / 4, (round + 1) / 4)
    found = torch.stack([own.mean(0) for own in coordinator.view_log_gains().values()])
    torch.testing.assert_close(found, TINTS.log() - TINTS.log().mean(0), atol=0.04, rtol=0)

    extended = Coordinator(FederationSettings(), plan, LocalTransport(transport.sources, cpu), agreed.views, 1, print)
    extended.earlier_log_gains = coordinator.view_log_gains()
    extended.admit()
    assert torch.equal(extended.transport.clients[1].log_gains(), extended.earlier_log_gains[1])


def test_exports_get_the_exposures_that_a_partition_has_learned(cpu, tmp_path):
    unpack(ARCHIVES / "0.2.0.tar.xz", tmp_path)
    (path,) = tmp_path.glob("outputs/scene/federated-nerf/**/*.ckpt")
    config, state = path.parents[1] / "config.yml", checkpoints.load(path)
    assert open_trained_run(config).corrections is None

    views = len(state["filming"]["poses"])
    state["pipeline"]["_model._extra_state"]["log_gains"] = log_gains = torch.linspace(-1, 1, 3 * views).view(-1, 3)
    torch.save(state, path)
    corrections = open_trained_run(config).corrections
    assert torch.equal(corrections.log_gains(), log_gains)
    assert torch.equal(corrections.poses.motions(), torch.eye(4)[:3].expand(views, 3, 4))
