"""What is settled with clients that bring their own captures: their frames, and the eval views that they hold."""

from pathlib import Path

import torch
from torch import Tensor

from hardmine_nerf.captures.likeness import HASH_BYTES, photo_hash
from hardmine_nerf.captures.record import some
from hardmine_nerf.federated.alignment.agreement import ask_all
from hardmine_nerf.federated.alignment.anchors import FEWEST_ANCHORS, MOST_ANCHORS, place_client
from hardmine_nerf.federated.sources import OwnFolder
from hardmine_nerf.federated.transport.base import Transport
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.errors import say

_SAME_POSE = 2e-4


def list_anchors(folder: Path) -> list[Path]:
    from hardmine_nerf.posing.sources.listing import list_photos  # Here, or every ns- command would load its decoders.

    if not folder.is_dir():
        raise InputError(
            f"--pipeline.anchors {folder} is not a folder. It holds the photos that every client has posed"
        )
    anchors = list_photos(folder)
    if not FEWEST_ANCHORS <= len(anchors) <= MOST_ANCHORS:
        raise InputError(
            f"--pipeline.anchors {folder} holds {len(anchors)} photos, and must hold {FEWEST_ANCHORS} to {MOST_ANCHORS}"
        )
    return anchors


def find_placements(
    transport: Transport, anchors: list[Path], data: Path | None, deadline: float, traffic: list[Traffic]
) -> list[Similarity]:
    """The common frame is that of `data` if it has the anchors, so that its views can be scored, or else client 0's."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    hashes, names = [photo_hash(path) for path in anchors], [path.name for path in anchors]
    answers = ask_all(transport, deadline, "anchors", hashes)
    for own, found in zip(traffic, answers, strict=True):
        own.down, own.up = own.down + HASH_BYTES * len(hashes), own.up + sum(each.nbytes for each in found.values())
    common = OwnFolder(data).anchors(hashes) if data else {}
    if len(common) < FEWEST_ANCHORS:
        common = answers[0]
        if data:
            say(f"Warning: --data {data} lacks the anchors, so its poses are taken to be in client 0's frame.")
    return [place_client(f"client {client}", own, common, names, say) for client, own in enumerate(answers)]


def place_clients(transport: Transport, placements: list[Similarity], deadline: float) -> None:
    for client, (source, placement) in enumerate(zip(transport.sources, placements, strict=True)):
        assert isinstance(source, OwnFolder)
        transport.sources[client] = source._replace(placement=placement)  # For a client that has to be restarted.
    transport.ask("open", {client: (source,) for client, source in enumerate(transport.sources)}, deadline)


def view_name(path: Path) -> str:
    """It stays the same when the capture moves."""
    return f"{path.parent.name}/{path.name}"


def views_at(poses: Tensor, radius: float, eval_poses: dict[Path, Tensor]) -> list[str]:
    """The eval views that have one of those poses. A scene file tells no more of its photos."""
    units = torch.tensor([1, 1, 1, radius])
    return [
        view_name(path)
        for path, pose in eval_poses.items()
        if ((poses - pose) / units).abs().amax((1, 2)).min() < _SAME_POSE
    ]


def find_trained_views(transport: Transport, photos: list[Path], deadline: float, traffic: list[Traffic]) -> list[str]:
    """Those of the coordinator's eval photos that some client trains on."""
    answers = ask_all(transport, deadline, "trains_on", [photo_hash(path) for path in photos])
    for own, held in zip(traffic, answers, strict=True):
        own.down, own.up = own.down + HASH_BYTES * len(photos), own.up + 4 * len(held)
    trained = [view_name(photos[index]) for index in sorted(set().union(*answers))]
    if len(trained) == len(photos):
        say("Warning: the clients train on every view of --data, so its scores will be of training views.")
    elif trained:
        say(f"The clients train on {len(trained)} views of --data, which ns-eval will leave out: {some(trained, 3)}.")
    return trained
