"""Which way is up, in a capture whose photos may be stored on their side or upside down.

Each side of the photos proposes an up. They are scored in rough log odds, from the cameras and from what they show.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.geometry.staging import Poses, Stage, Vector, upward
from hardmine_nerf.geometry.surfaces import Surfaces
from hardmine_nerf.settings import PHOTO_SIDES

Turns = Int[Tensor, " views"]
"""Which of the `PHOTO_SIDES` of each photo is uppermost."""
Axes = Float[Tensor, "3 3"]
"""Its rows are the capture's x, y and z."""

STEEP = 0.97
"""A camera whose axis has this cosine with the vertical has no side that is uppermost."""
_TURN_COST = 2.0
"""More than the path, the pitch or the looks can give alone, so that upright photos stay so."""
_MOST_FROM_LOOKS = 0.75
_STATED_GAIN, _HINTED_GAIN = 3.0, 1.5
"""For an axis that a capture states, and for a side that its axes only suggest."""
_NEARLY_ALL, _CLEARLY_LEVELLER = 0.9, 0.5
_USUAL_ROLL, _FACING_UP = 0.05, math.cos(math.radians(20))


class _Score(NamedTuple):
    level: float
    """People hold a camera level, one way round, and at about one height. This can't tell up from down."""
    scene: float
    turned_share: float

    @property
    def total(self) -> float:
        return self.level + self.scene - _TURN_COST * self.turned_share


def upright_turns(poses: Poses, up: Vector) -> Turns:
    turns, clear = (_sides(poses) @ up).argmax(1), (poses[:, :, 2] @ up).abs() < STEEP
    return turns.where(clear, turns[clear].mode().values if clear.any() else 0)


def turned(poses: Poses, turns: Turns | int) -> Poses:
    """Rolled about their axes, so that those sides become the tops."""
    sides, views = _sides(poses), torch.arange(len(poses))
    return torch.stack([sides[views, (turns + 1) % 4], sides[views, turns], poses[:, :, 2], poses[:, :, 3]], 2)


def _sides(poses: Poses) -> Float[Tensor, "views 4 3"]:
    rights, tops = poses[:, :, 0], poses[:, :, 1]
    return torch.stack([tops, rights, -tops, -rights], 1)


def stood_up(stage: Stage, surfaces: Surfaces, axes: Axes, stated: str | None, flag: str | None) -> Stage:
    """`stated` is what the capture says and `flag` what the user does, each as a value of `--up`."""
    up = _named(flag, stage.poses, axes) if flag else _likeliest(stage, surfaces)
    if stated and not flag:
        stated_up = _named(stated, stage.poses, axes)
        gain = _HINTED_GAIN if stated in PHOTO_SIDES else _STATED_GAIN
        if _is_credible(_score(stage, surfaces, stated_up), _score(stage, surfaces, up), gain):
            up, flag = stated_up, stated
    is_rough = flag in (None, "camera", *PHOTO_SIDES)
    return stage._replace(up=up).standing_on(surfaces.points, is_rough, surfaces.normals @ up > _FACING_UP)


def _named(name: str, poses: Poses, axes: Axes) -> Vector:
    if name in PHOTO_SIDES:
        return _settled(turned(poses, PHOTO_SIDES.index(name)))
    if name == "camera":
        return normalize(poses[:, :, 2].mean(0) + 1e-9, dim=0)
    return normalize(axes["xyz".index(name[-1])], dim=0) * (-1 if name.startswith("minus-") else 1)


def _is_credible(stated: _Score, best: _Score, gain: float) -> bool:
    """A file may keep a frame that is not level. The scene alone never overrules a capture and its photos together."""
    if stated.turned_share < 0.5:
        return stated.level + gain > best.level
    return stated.level + stated.scene + gain > best.total


def _likeliest(stage: Stage, surfaces: Surfaces) -> Vector:
    poses = stage.poses
    alike = [_settled(turned(poses, side)) for side in range(4)]
    # In case the photos are stored in several ways, each is also turned towards some rough guesses.
    guesses = [*_sides(poses[:: -(-len(poses) // 3)]).flatten(0, 1), normalize(poses[:, :, 2].mean(0), dim=0)]
    mixed = [_settled(turned(poses, upright_turns(poses, guess))) for guess in guesses]
    # That is so free that it could make a floor of any wall. So it has to hold the cameras clearly more level.
    rolls = [_roll(poses, up) for up in alike if _shares(poses, up).max() > _NEARLY_ALL]
    mixed = [up for up in mixed if _roll(poses, up) < min(rolls, default=math.inf) - _CLEARLY_LEVELLER]
    best = max(alike + mixed, key=lambda up: _score(stage, surfaces, up).total)
    sides = upright_turns(poses, best).unique()
    return alike[int(sides)] if len(sides) == 1 else best


def _settled(poses: Poses) -> Vector:
    """Of photos that are mostly upright. The others are turned, and then have their say."""
    up = upward(poses)
    for _ in range(3):
        if not (turns := upright_turns(poses, up)).any():
            break
        up = upward(poses := turned(poses, turns))
    return up


def _score(stage: Stage, surfaces: Surfaces, up: Vector) -> _Score:
    poses = stage.poses
    shares, positions = _shares(poses, up), poses[:, :, 3] - poses[:, :, 3].mean(0)
    climb = (positions @ up).norm() / positions.norm().clamp(min=1e-12)
    level = -1.5 * _roll(poses, up) - 3 * torch.special.entr(shares).sum() - 1.8 * climb

    # Cameras mostly look down. Many look up, but few circle a subject from far below.
    down = float((poses[:, :, 2] @ up).mean())
    pitch = 0.8 * math.tanh(down / 0.1)
    if stage.subject is not None:
        pitch += math.copysign(4 * max(abs(down) - 0.4, 0), down)
    return _Score(float(level), pitch + _lie_of_the_land(surfaces, up), float(1 - shares[0]))


def _shares(poses: Poses, up: Vector) -> Float[Tensor, "4"]:
    return upright_turns(poses, up).bincount(minlength=4) / len(poses)


def _roll(poses: Poses, up: Vector) -> float:
    """The mean Cauchy loss of what is left once each photo is turned upright."""
    rights = turned(poses, upright_turns(poses, up))[:, :, 0]
    return float(torch.log1p((rights @ up / _USUAL_ROLL) ** 2).mean())


def _lie_of_the_land(surfaces: Surfaces, up: Vector) -> float:
    """Photos show more ground than ceiling, ground recedes up a picture, and what is overhead is bright and plain."""
    if len(surfaces.points) < 100:
        return 0.0
    floor, ceiling = (float((sign * surfaces.normals @ up > _FACING_UP).double().mean()) for sign in (1, -1))
    overhead = (surfaces.directions @ up / 0.1).tanh()
    receding = _correlation(surfaces.recession, surfaces.picture_offsets @ up)
    like_sky = _correlation(surfaces.brightness, overhead) - _correlation(surfaces.detail, overhead)
    looks = 1.5 * (receding + float(overhead.std()) * like_sky)
    return (floor - ceiling) / (floor + ceiling + 0.08) + min(max(looks, -_MOST_FROM_LOOKS), _MOST_FROM_LOOKS)


def _correlation(one: Tensor, other: Tensor) -> float:
    return float(torch.cosine_similarity(one - one.mean(), other - other.mean(), dim=0, eps=1e-4))
