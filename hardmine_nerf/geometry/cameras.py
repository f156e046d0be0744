"""What the poses alone say about a capture."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

_STRAY_FACTOR = 5.0
_ORBIT_SPREAD, _ORBIT_AIM = 0.05, 0.9


def stray_cameras(poses: Float[Tensor, "views 3 4"]) -> Bool[Tensor, " views"]:
    """Those that lie many times farther from the middle of the cameras than four fifths of them do."""
    positions = poses[:, :, 3].double()
    distances = (positions - positions.quantile(0.5, dim=0)).norm(dim=1)
    usual = distances.quantile(0.8, interpolation="lower")
    return (distances > _STRAY_FACTOR * usual) & (usual > 0)


def axes_spread(poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "3 3"]:
    """M such that x M x is the mean square of how far an offset x takes a point off the optical axes."""
    forwards = torch.nn.functional.normalize(poses[:, :, 2], dim=1)
    return torch.eye(3) - forwards.T @ forwards / len(poses)


def find_focus(poses: Float[Tensor, "views 3 4"], with_strays: bool = False) -> tuple[Tensor, float]:
    """The point nearest to all optical axes, and how far the cameras lie from their middle."""
    poses = poses if with_strays else poses[~stray_cameras(poses)]
    positions, forwards = poses[:, :, 3], -torch.nn.functional.normalize(poses[:, :, 2], dim=1)
    middle, heading = positions.mean(0), forwards.mean(0)
    spread = float((positions - middle).norm(dim=1).max()) or 1.0
    across = torch.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    # Parallel axes have no nearest point, so it is pulled weakly to one ahead: the farther, the more they agree.
    pull, ahead = 1e-3, middle + 4 * spread * heading * heading.norm() ** 6
    focus = torch.linalg.solve(
        axes_spread(poses) + pull * torch.eye(3), (across @ positions[..., None]).mean(0)[:, 0] + pull * ahead
    )
    in_front = ((focus - positions) * forwards).sum(1).median() > spread / 4
    return focus if in_front else ahead, spread


def circles_a_subject(poses: Float[Tensor, "views 3 4"]) -> bool:
    """Whether the cameras look at one place from well apart."""
    aims = torch.cosine_similarity(poses[:, :, 3] - find_focus(poses)[0], poses[:, :, 2])
    return bool(torch.linalg.eigvalsh(axes_spread(poses))[0] > _ORBIT_SPREAD and aims.quantile(0.2) > _ORBIT_AIM)


def camera_spacing(poses: Float[Tensor, "views 3 4"]) -> float:
    """The usual distance from a camera to the nearest one that stands elsewhere."""
    positions = poses[:, :, 3]
    apart = torch.cdist(positions[:: -(-len(poses) // 256)], positions, compute_mode="donot_use_mm_for_euclid_dist")
    return float(apart.where(apart > 0, torch.inf).amin(1).median())
