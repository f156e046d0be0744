"""The exposure and white balance of a view that was not trained on, guessed without looking at its pixels."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

_NEAREST_POSES = 4
_MOST_FITTED = 512
_RIDGE = 2.0
"""The ridge penalty, as a number of views that say that nothing can be predicted."""


class Shots(NamedTuple):
    """What is known of photos apart from their pixels."""

    poses: Float[Tensor, "views 3 4"]
    ranks: Int[Tensor, " views"]
    """Places in the order of shooting."""
    sequences: Int[Tensor, " views"]
    """Ranks are comparable within one of these."""
    log_exposures: Float[Tensor, " views"]
    """From EXIF; NaN where it is missing."""

    def take(self, which: slice | Tensor) -> "Shots":
        return Shots(*(part[which] for part in self))


def guess_log_gains(trained: Shots, log_gains: Float[Tensor, "views 3"], others: Shots) -> Float[Tensor, "others 3"]:
    """A mix of several guesses, weighted by ridge regression to predict each training view's gains from the others'.

    So a guess that means nothing in this capture, such as the order of shuffled files, gets no say.
    """
    if len(log_gains) < 3 or not log_gains.any():
        return log_gains.new_zeros(len(others.poses), 3)
    fitted = slice(None, None, -(-len(log_gains) // _MOST_FITTED))
    guesses, truth = _guesses(trained, log_gains, trained.take(fitted)).flatten(0, 1), log_gains[fitted].flatten()
    gram = guesses.T @ guesses
    ridge = _RIDGE * 3 * truth.square().mean() * torch.eye(len(gram))
    shares = torch.linalg.solve(gram + ridge + 1e-12 * torch.eye(len(gram)), guesses.T @ truth)
    return _guesses(trained, log_gains, others) @ shares


def _guesses(trained: Shots, log_gains: Tensor, asked: Shots) -> Float[Tensor, "asked 3 guesses"]:
    """By the photos just before and after, by those taken from a like pose, and by EXIF. No photo guesses itself."""
    steps = (trained.ranks - asked.ranks[:, None]).float()
    apart = torch.cdist(asked.poses[:, :, 3], trained.poses[:, :, 3])
    turned = torch.cdist(asked.poses[:, :, 2], trained.poses[:, :, 2])
    usual = (trained.poses[:, :, 3] - trained.poses[:, :, 3].median(0).values).norm(dim=1).median().clamp(min=1e-12)
    by_pose = _nearest((0.5 * apart / usual + turned).where(steps != 0, torch.inf), _NEAREST_POSES, power=2)
    steps = steps.where(trained.sequences == asked.sequences[:, None], 0)
    by_order = sum(_nearest(side.where(side > 0, torch.inf), 1, power=1) for side in (steps, -steps))
    by_order = torch.where(steps.any(1, keepdim=True), by_order, by_pose)
    by_order, by_pose = (each / each.sum(1, keepdim=True) for each in (by_order, by_pose))

    middle = trained.log_exposures.nanmean()
    own, theirs = (asked.log_exposures - middle)[:, None], (trained.log_exposures - middle).nan_to_num(0)[:, None]
    by_exif = [each.nan_to_num(0).expand(-1, 3) for each in (own, own - by_order @ theirs)]
    return torch.stack([by_order @ log_gains, by_pose @ log_gains, *by_exif], 2)


def _nearest(distances: Float[Tensor, "asked views"], count: int, power: int) -> Float[Tensor, "asked views"]:
    """Weights that fall with the distance for each row's nearest few, and are 0 for the rest."""
    least, columns = distances.topk(min(count, distances.shape[1]), largest=False)
    return torch.zeros_like(distances).scatter_(1, columns, (least + 1e-3) ** -power)
