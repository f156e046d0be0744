"""Splits one capture's views among clients."""

import torch

from hardmine_nerf.captures.views import View
from hardmine_nerf.federated.settings import DEFAULT_CLIENTS, Partition
from hardmine_nerf.geometry.cameras import find_focus
from hardmine_nerf.settings import InputError


def split(views: list[View], partition: Partition, clients: int | None) -> list[list[View]]:
    if partition == "folders":
        folders = sorted({view.file.image.parent for view in views})
        if len(folders) == 1 or clients not in (None, len(folders)):
            raise InputError(
                f"--pipeline.partition folders finds the images in {len(folders)} folder(s), starting with "
                f"{folders[0]}. It needs one for each client, at least two, and no other --pipeline.clients"
            )
        return [[view for view in views if view.file.image.parent == folder] for folder in folders]
    clients = clients or DEFAULT_CLIENTS
    if clients > len(views):
        raise InputError(f"--pipeline.clients must be at most {len(views)}, the images to share out, not {clients}")
    around = _by_azimuth(views)
    if partition == "interleave":
        return [around[client::clients] for client in range(clients)]
    return [around[client * len(views) // clients : (client + 1) * len(views) // clients] for client in range(clients)]


def _by_azimuth(views: list[View]) -> list[View]:
    """About the cameras' mean upward direction, through the point that they look at."""
    poses = torch.stack([view.pose for view in views]).double()
    across = torch.linalg.svd(poses[:, :, 1].mean(0, keepdim=True)).Vh[1:]
    x, y = across @ (poses[:, :, 3] - find_focus(poses)[0]).T
    return [views[index] for index in torch.atan2(y, x).argsort(stable=True).tolist()]
