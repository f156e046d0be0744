"""The stage of a subject alone, on which nothing keeps a camera from the best distance."""

import numpy as np
import torch
from torch.nn.functional import normalize

from hardmine_nerf.geometry.staging import Stage, level_axes, looking_at
from hardmine_nerf.geometry.subject.record import Subject

_TAN_HALF_FOV, _MARGIN = 0.3, 1.06


def framed(stage: Stage, subject: Subject) -> Stage:
    """Each camera keeps its side of the subject, aims at its middle, and stands where all of it fits the picture."""
    shell = torch.from_numpy(subject.shell)
    axes = level_axes(stage.up, stage.opening_camera()[:, 2])
    low, high = (shell @ axes.T).aminmax(dim=0)
    centre = (low + high) / 2 @ axes
    distance = _MARGIN * float((shell - centre).norm(dim=1).max()) / np.sin(np.arctan(_TAN_HALF_FOV))
    backs = normalize(stage.poses[:, :, 3] - centre, dim=1)
    return stage._replace(
        poses=torch.stack([looking_at(centre + distance * back, centre, stage.up) for back in backs]),
        tan_half_fov=_TAN_HALF_FOV,
        subject=centre,
        centre=centre,
        radius=float((high - low).max()) / 2,
        ground=float(low[1]),
    )
