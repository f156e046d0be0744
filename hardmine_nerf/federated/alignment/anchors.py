"""Brings clients that were posed apart into one frame, by their poses of a few photos that all have."""

from collections.abc import Callable
from itertools import combinations, compress

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.record import some
from hardmine_nerf.federated.alignment.anchor_rays import Anchor, along_rays
from hardmine_nerf.geometry.poses import Poses, Similarity
from hardmine_nerf.ops.interface import RowGradient
from hardmine_nerf.radiance.corrections.base import Update
from hardmine_nerf.radiance.corrections.poses import PoseCorrection, PoseMode, cross_matrices
from hardmine_nerf.radiance.optimizer import adam_step
from hardmine_nerf.settings import InputError

FEWEST_ANCHORS, MOST_ANCHORS = 3, 32
_LEAST_BREADTH = 0.05
"""Of the anchors' positions across their longest direction, over their spread along it."""
_MOST_TRANSLATION, _MOST_ROTATION = 0.1, np.radians(3)
"""Beyond either, an anchor was misplaced. The translation is in spreads of the anchors' positions."""
_FRAME_RATE = 4e-4

Anchors = dict[int, Anchor]


def place_client(
    client: str, own: Anchors, common: Anchors, names: list[str], say: Callable[[str], None]
) -> Similarity:
    """RANSAC over all triples of anchors, with a truncated loss. The best similarity is fitted again to its inliers."""
    shared = sorted(own.keys() & common.keys())
    if len(shared) < FEWEST_ANCHORS:
        missing = [name for index, name in enumerate(names) if index not in shared]
        raise InputError(
            f"--pipeline.anchors: {client} has poses for {len(shared)} anchors of the common frame, and needs "
            f"{FEWEST_ANCHORS}. Add {some(missing)} to every client's photos, and find the poses again"
        )
    source, target = (np.array([each[index].pose for index in shared]) for each in (own, common))
    if _in_a_line(target):
        raise InputError(
            f"--pipeline.anchors: the anchors of {client} ({some([names[index] for index in shared])}) were taken "
            "in a line. Add one from well to the side"
        )
    triples = (list(each) for each in combinations(range(len(shared)), FEWEST_ANCHORS))
    residuals = min(
        (_residuals(_fit(source[each], target[each]), source, target) for each in triples),
        key=lambda each: np.minimum(each, 1).sum(),
    )
    agreeing = residuals < 1
    odd = some([names[index] for index, agrees in zip(shared, agreeing, strict=True) if not agrees])
    if agreeing.sum() < max(FEWEST_ANCHORS, len(shared) / 2) or _in_a_line(target[agreeing]):
        raise InputError(
            f"--pipeline.anchors: the poses that {client} has for {odd} don't fit those of the common frame. "
            "One of the two reconstructions is wrong there. Add photos around those anchors, or choose others"
        )
    if odd:
        say(f"Warning: {client} is placed without {odd}, whose pose doesn't fit the other anchors.")
    kept = ([each[index] for index in compress(shared, agreeing)] for each in (own, common))
    return along_rays(_fit(source[agreeing], target[agreeing]), *kept)


def _in_a_line(poses: Poses) -> bool:
    along, across, _ = np.linalg.svd(poses[..., 3] - poses[..., 3].mean(0), compute_uv=False)
    return not across > _LEAST_BREADTH * along


def _spread(poses: Poses) -> float:
    return max(float(np.linalg.norm(poses[..., 3].std(0))), 1e-30)


def _fit(source: Poses, target: Poses) -> Similarity:
    """Procrustes (Umeyama 1991, eq. 40 and 41), on the cameras' axes and positions alike.

    The scale is the ratio of the spreads, as in Horn 1987, which is the same whichever frame is the source.
    """
    middles = [each[..., 3].mean(0) for each in (source, target)]
    before, after = (
        np.concatenate([each[..., :3], (each[..., 3] - middle)[..., None] / _spread(each)], 2)
        for each, middle in zip((source, target), middles, strict=True)
    )
    left, _, right = np.linalg.svd((after @ before.transpose(0, 2, 1)).sum(0))
    rotation, scale = left * (1, 1, np.linalg.det(left @ right)) @ right, _spread(target) / _spread(source)
    return Similarity(rotation, middles[0] - rotation.T @ middles[1] / scale, scale)


def _residuals(placement: Similarity, source: Poses, target: Poses) -> Float[np.ndarray, " anchors"]:
    """1 is the most that is allowed."""
    errors = placement.poses(source) - target
    translations = np.linalg.norm(errors[..., 3], axis=1)
    rotations = np.linalg.norm(errors[..., :3], axis=(1, 2)) / 2**0.5  # The chordal distance: about the angle.
    return np.maximum(translations / (_MOST_TRANSLATION * _spread(target)), rotations / _MOST_ROTATION)


class FrameCorrection(PoseCorrection):
    """Also learns one translation, rotation and scale for all of a client's views, as anchors give them roughly."""

    frame: Float[Tensor, "2 4"]
    """The translation and the scale's logarithm, then the rotation vector. Both are about the scene's centre."""
    frame_moments: Float[Tensor, "2 8"]

    def __init__(self, views: int, pose_mode: PoseMode) -> None:
        self._moves_single_views = pose_mode != "off"
        super().__init__(views, pose_mode if self._moves_single_views else "SO3xR3")
        self.register_buffer("frame", torch.zeros(2, 4))
        self.register_buffer("frame_moments", torch.zeros(2, 8))

    def corrected(self, poses: Float[Tensor, "views 3 4"]) -> Float[Tensor, "views 3 4"]:
        rotation = torch.linalg.matrix_exp(cross_matrices(self.frame[1:, :3].cpu())).to(poses.device)
        axes, positions = (rotation @ super().corrected(poses)).split([3, 1], 2)
        return torch.cat([axes, positions * self.frame[0, 3].exp() + self.frame[0, :3, None]], 2)

    def update(self, update: Update) -> None:
        by_translation, by_rotation = self.translations.gradients[:, :3], self.rotations.gradients[:, :3]
        positions = update.poses[..., 3]
        gradient = torch.zeros_like(self.frame)
        gradient[0, :3], gradient[0, 3] = by_translation.sum(0), (by_translation * positions).sum()
        gradient[1, :3] = (by_rotation + torch.linalg.cross(positions, by_translation)).sum(0)
        step = adam_step(_FRAME_RATE * update.pose_rate_share, update.number)
        update.backend.adam(self.frame, self.frame_moments, RowGradient.of_all_rows(gradient), step)
        super().update(update._replace(pose_rate_share=update.pose_rate_share * self._moves_single_views))
