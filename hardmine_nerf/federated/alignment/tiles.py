"""Whether two sets of small renders show the same things in the same places, by template matching."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

_TILE, _STRIDE, _REACH = 14, 7, 10
_LEAST_COVER, _LEAST_CONTRAST = 0.5, 0.008
_ALIKE, _NO_WORSE, _FAR_WORSE = 0.6, 0.1, 0.25
"""Of zero-mean normalised cross-correlations."""


class Matches(NamedTuple):
    """Counts of tiles."""

    compared: int
    in_place: int
    displaced: int


def match_tiles(
    sought: Float[Tensor, "views y x"], searched: Float[Tensor, "views y x"], usable: Bool[Tensor, "views y x"]
) -> Matches:
    tiles, around = _detail(sought), pad(_detail(searched), (_REACH,) * 4).numpy()
    covered = avg_pool2d(usable.float(), _TILE, _STRIDE) >= _LEAST_COVER
    corners = (covered & (avg_pool2d(tiles.square(), _TILE, _STRIDE) > _LEAST_CONTRAST**2)).nonzero()
    best, here, span = np.zeros(len(corners)), np.zeros(len(corners)), _TILE + 2 * _REACH
    for index, (view, row, column) in enumerate(corners.tolist()):
        y, x = row * _STRIDE, column * _STRIDE
        tile = tiles[view, y : y + _TILE, x : x + _TILE].numpy()
        scores = cv2.matchTemplate(around[view, y : y + span, x : x + span], tile, cv2.TM_CCOEFF_NORMED)
        best[index], here[index] = scores.max(), scores[_REACH, _REACH]
    alike, loss = best > _ALIKE, best - here
    return Matches(len(corners), int((alike & (loss < _NO_WORSE)).sum()), int((alike & (loss > _FAR_WORSE)).sum()))


def _detail(grey: Float[Tensor, "views y x"]) -> Float[Tensor, "views y x"]:
    """A high-pass filter, against exposure and shading."""
    return grey - avg_pool2d(grey, 7, 1, 3, count_include_pad=False)
