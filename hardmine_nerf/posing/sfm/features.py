"""SIFT features (Lowe 2004), by OpenCV, which takes a quarter of the time of COLMAP's."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

FEW, MANY = 2048, 8192
"""How many features are matched at first, and for an image that is hard to place."""
_PIXELS, _SPHERE_PIXELS = 1000 * 750, 1600 * 800
_CONTRAST = 0.006
"""A seventh of OpenCV's, as plain walls and toys have only faint features."""
_CELLS = 8


class Features(NamedTuple):
    """The most useful come first."""

    pixels: np.ndarray
    """(features, 2), in the image shrunk by `shrinking`, whose first pixel has its centre at 0.5."""
    descriptors: np.ndarray
    """(features, 128) bytes, of length 512."""


def shrinking(size: tuple[int, int]) -> float:
    """All of the search works in pixels this many times as large as the image's."""
    budget = _SPHERE_PIXELS if abs(size[0] / size[1] - 2) < 0.02 else _PIXELS
    return max(1.0, float(np.sqrt(size[0] * size[1] / budget)))


def find_features(path: Path) -> Features:
    with Image.open(path) as image:
        size = np.array(image.size) / shrinking(image.size)
        whole = (max(round(size[0]), 1), max(round(size[1]), 1))
        grey = image.convert("L").resize(whole, Image.Resampling.LANCZOS)
        mask = np.uint8(np.asarray(image.getchannel("A").resize(whole)) > 127) if image.mode == "RGBA" else None
    sift = cv2.SIFT.create(MANY, 3, _CONTRAST, 10, 1.6, cv2.CV_32F, True)
    keypoints, histograms = sift.detectAndCompute(np.asarray(grey), mask)  # type: ignore[call-overload]
    if not keypoints:
        return Features(np.zeros((0, 2), np.float32), np.zeros((0, 128), np.uint8))
    places = (np.array([each.pt for each in keypoints]) + 0.5) / whole
    order = _ranking(places, np.array([each.response * each.size**0.5 for each in keypoints]))[:MANY]
    # RootSIFT: Arandjelović and Zisserman 2012, "Three Things Everyone Should Know to Improve Object Retrieval".
    roots = np.sqrt(histograms[order] / histograms[order].sum(1, keepdims=True).clip(min=1))
    return Features((places[order] * size).astype(np.float32), (512 * roots).round().clip(max=255).astype(np.uint8))


def _ranking(places: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Strong ones first, but less so in a crowded cell, so that one patterned thing doesn't take them all."""
    cells = (places * _CELLS).astype(int) @ (1, _CELLS + 1)
    order = np.lexsort((-strengths, cells))
    stronger = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.argsort(-strengths[order] / np.sqrt(8 + stronger), kind="stable")]
