"""Targets from a run's photos, with their masks, alpha, exposures and refined poses."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from hardmine_nerf.captures.views import View
from hardmine_nerf.ops.splats.blocks import Triple
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats.lenses import OUTSIDE, Cut, cut_lens, pixel_directions, resampled
from hardmine_nerf.splats.targets import Target, make_target

_NEAR_RADII = 0.01
_PROBES, _CLEAR = 6000, 0.05
"""The field is asked about this many of a masked view's pixels, and is clear where it is less opaque than this."""


class Photos(NamedTuple):
    views: list[View]
    """With the poses that training ended on."""
    log_gains: Float[Tensor, "views 3"]


def near_plane(scene: Scene) -> float:
    return _NEAR_RADII * scene.space.radius


def with_cuts(views: list[View]) -> Iterator[tuple[View, list[Cut]]]:
    """Only the latest lens's cuts are held: each photo may have its own."""
    lens, cuts = None, []
    for view in views:
        if view.lens is not lens:
            lens, cuts = view.lens, cut_lens(view.lens)
        yield view, cuts


class PinholePhoto(NamedTuple):
    camera: PinholeCamera
    rgba: UInt8[np.ndarray, "height width 4"]
    """Premultiplied."""
    usable: Bool[np.ndarray, "height width"] | None
    masked: Bool[np.ndarray, "height width"] | None
    """What the capture's mask hides, if it has one. The other unusable pixels lie outside the photo."""
    gains: Triple


def pinhole_photos(photos: Photos, near: float) -> Iterator[PinholePhoto]:
    for (view, cuts), gains in zip(with_cuts(photos.views), photos.log_gains.exp().tolist(), strict=True):
        photo = view.file.read()
        premultiplied = cv2.cvtColor(photo.rgba, cv2.COLOR_RGBA2mRGBA)
        for cut in cuts:
            camera, rgba, usable = cut.posed(view.pose, near), premultiplied, photo.usable
            inside = np.ones((camera.height, camera.width), bool)
            if cut.sources is not None:
                rgba = resampled(rgba, cut.sources)
                rgba, inside = np.minimum(rgba, rgba[..., 3:]), cut.sources[..., 0] != OUTSIDE
                usable = inside if usable is None else inside & _warped(usable, cut.sources)
            if usable is None or usable.any():
                masked = None if usable is None or view.file.mask is None else inside & ~usable
                yield PinholePhoto(camera, rgba, usable, masked, tuple(gains))


def targets_of_photos(photos: Photos, scene: Scene, most_pixels: float) -> Iterator[Target]:
    for camera, rgba, usable, masked, gains in pinhole_photos(photos, near_plane(scene)):
        if usable is not None and masked is not None:
            # Nothing else would stop splats from spilling over a mask that holds the object.
            clear = masked & _field_is_clear(scene, camera)
            rgba, usable = rgba * ~clear[..., None], usable | clear
        yield make_target(camera, rgba, usable, gains, most_pixels)


def _warped(usable: Bool[np.ndarray, "height width"], sources: np.ndarray) -> Bool[np.ndarray, "height width"]:
    """Interpolation reaches two pixels, and must bring in nothing that is masked."""
    safe = cv2.erode(usable.view(np.uint8), np.ones((5, 5), np.uint8))
    return resampled(safe, sources, cv2.INTER_NEAREST) > 0


def _field_is_clear(scene: Scene, camera: PinholeCamera) -> Bool[np.ndarray, "height width"]:
    stride = math.ceil(math.sqrt(camera.width * camera.height / _PROBES))
    columns, rows = (torch.arange(0, size, stride) + (stride - 1) / 2 for size in (camera.width, camera.height))
    directions = pixel_directions(camera, columns, rows[:, None]).view(-1, 3).to(scene.backend.device)
    opacities = render(scene, camera.pose[:, 3].to(directions).expand_as(directions), directions).opacities
    clear = (opacities < _CLEAR).view(len(rows), len(columns)).cpu().numpy()
    return clear.repeat(stride, 0).repeat(stride, 1)[: camera.height, : camera.width]
