"""Measures what a verdict rests on: how sharp the photos are, what they cover, and how well the result matches them."""

import statistics

import cv2
import numpy as np
from skimage.measure import blur_effect

from hardmine_nerf.captures.views import View
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.splats.photos import Photos, with_cuts
from hardmine_nerf.splats.scoring import Painter

_SAMPLED_VIEWS = 8
_BLUR_PIXELS, _MATCH_PIXELS = 500_000, 120_000
"""So that the figures don't depend on the photos' size. At the second, grass and noise count less than a ghost does."""


def blur(views: list[View]) -> float:
    """From 0 to 1, of the median photo: Crété-Roffet et al. 2007, "The Blur Effect"."""
    greys = (cv2.cvtColor(view.file.read().rgba, cv2.COLOR_RGBA2GRAY) for view in views[_sample(len(views))])
    return float(np.median([np.nan_to_num(blur_effect(_shrunk(grey, _BLUR_PIXELS))) for grey in greys]))


def match_psnr(paint: Painter, photos: Photos) -> float | None:
    """On training photos, and only where they and the picture are opaque, as it may show the subject alone."""
    some, scores = _sample(len(photos.views)), []
    for (view, cuts), gains in zip(with_cuts(photos.views[some]), photos.log_gains[some].exp().numpy(), strict=True):
        photo, picture = view.file.read(), paint(view, cuts).numpy()
        used = (picture[..., 3] > 0.95) & (photo.rgba[..., 3] == 255) & (photo.usable is None or photo.usable)
        errors = ((picture[..., :3] * gains).clip(0, 1) - photo.rgba[..., :3] / np.float32(255)) * used[..., None]
        if used.any():
            scores.append(mse_to_psnr(float(np.square(_shrunk(errors, _MATCH_PIXELS)).mean() / used.mean())))
    return statistics.fmean(scores) if scores else None


def _sample(count: int) -> slice:
    return slice(None, None, -(-count // _SAMPLED_VIEWS))


def _shrunk(image: np.ndarray, pixels: int) -> np.ndarray:
    scale = min((pixels / image.shape[0] / image.shape[1]) ** 0.5, 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
