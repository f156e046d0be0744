"""Smooth, upright paths that stay near where the cameras were."""

import math

import torch
from torch import Tensor

from hardmine_nerf.geometry.staging import Poses, Stage, level_axes, looking_at

_WIDEST_GAP = math.radians(50)
"""Cameras that leave no wider gap went all the way round."""
_ARC_SHARE, _ARC_SMOOTHING = 0.9, math.radians(15)
_LEAST_REACH, _LEAST_ARC = 0.7, math.radians(40)
_MOST_TURN, _WALK_SMOOTHING = math.radians(200), 1.2
_LOOKING_DOWN = 0.9


def camera_path(stage: Stage, frames: int) -> Poses:
    return _walk(stage, frames) if stage.subject is None else _orbit(stage, stage.subject, frames)


def _orbit(stage: Stage, subject: Tensor, frames: int) -> Poses:
    """Once round, or there and back along the arc that was filmed. Height and distance follow the cameras'."""
    axes = level_axes(stage.up, stage.opening_camera()[:, 3] - subject)
    offsets = (stage.poses[:, :, 3] - subject) @ axes.T
    # Close-ups and views from overhead reach round to where a wall may stand.
    levels = offsets[:, ::2].norm(dim=1)
    offsets = offsets[levels >= _LEAST_REACH * levels.median()]
    (x, y, z), distances = offsets.T, offsets.norm(dim=1)
    azimuths, times = torch.atan2(x, z), torch.arange(frames, dtype=torch.float64) / frames
    ordered = azimuths.sort().values
    gaps = ordered.diff(append=ordered[:1] + 2 * math.pi)
    angles = 2 * math.pi * times
    if gaps.max() > _WIDEST_GAP:
        middle, arc = ordered[gaps.argmax()] + gaps.max() / 2 + math.pi, 2 * math.pi - gaps.max()
        if arc < _LEAST_ARC:  # They walked towards it, and not round it.
            return _walk(stage, frames)
        angles = middle + _ARC_SHARE * arc / 2 * angles.sin()
    nearness = ((angles[:, None] - azimuths).cos() / _ARC_SMOOTHING**2).softmax(1)
    elevations = nearness @ torch.asin(y / distances).clamp(-1, 0.7)
    distances = nearness @ distances
    local = torch.stack([elevations.cos() * angles.sin(), elevations.sin(), elevations.cos() * angles.cos()], 1)
    return torch.stack([looking_at(each, subject, stage.up) for each in subject + distances[:, None] * local @ axes])


def _walk(stage: Stage, frames: int) -> Poses:
    """From the opening camera to each nearest one in turn, for as long as that stays calm enough to watch."""
    poses = stage.poses
    positions = poses[:, :, 3] / (poses[:, :, 3].std(0, correction=0).norm() + 1e-12)
    # Looking down, the horizon says nothing and the heading flips with each row, so the opening photo's up is kept.
    looks_down = (poses[:, :, 2] @ stage.up).median() > _LOOKING_DOWN
    up = stage.opening_camera()[:, 1] if looks_down else stage.up
    places = torch.cat([positions, poses[:, :, 0] * ~looks_down, poses[:, :, 2]], 1)
    apart = torch.cdist(places, places)
    order, lengths = [int((poses - stage.opening_camera()).abs().sum((1, 2)).argmin())], [0.0]
    while len(order) < len(poses) and (len(order) < 3 or lengths[-1] < _MOST_TURN):
        gap, nearest = apart[order[-1]].index_fill(0, torch.tensor(order), torch.inf).min(0)
        order.append(int(nearest))
        lengths.append(lengths[-1] + float(gap))
    stops, times = torch.tensor(lengths, dtype=torch.float64), torch.linspace(0, math.pi, frames, dtype=torch.float64)
    width = _WALK_SMOOTHING * max(lengths[-1] / len(order), lengths[-1] / 12, 1e-6)
    nearness = (-0.5 * ((lengths[-1] * (1 - times.cos()[:, None]) / 2 - stops) / width) ** 2).softmax(1)
    blends = torch.einsum("fv,vij->fij", nearness, poses[order])
    return torch.stack([looking_at(each[:, 3], each[:, 3] - each[:, 2], up) for each in blends])
