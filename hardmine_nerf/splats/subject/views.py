"""Targets that show the subject alone: the photos, cropped to it and matted."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float

from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats.lenses import pixel_directions, project
from hardmine_nerf.splats.photos import Photos, PinholePhoto, near_plane, pinhole_photos
from hardmine_nerf.splats.subject.matting import matted
from hardmine_nerf.splats.targets import Target, make_target

_CROP_MARGIN, _LEAST_SIDE = 0.05, 8
_MATTE_RAYS, _OCCLUSION_STRIDE = 25_000, 4
_DOUBT_CELLS, _LEAST_DOUBT = 1.0, 2.0
"""Of the field's outline: in the subject's cells, and in pixels."""
_IN_FRONT_CELLS = 6


def matted_targets(
    photos: Photos, whole: Scene, isolated: Scene, subject: Subject, most_pixels: float
) -> Iterator[Target]:
    """A lone subject has its photos' own alpha or masks for its outline, and any other the field's."""
    for uncropped in pinhole_photos(photos, near_plane(whole)):
        if (photo := _cropped(uncropped, subject)) is None:
            continue
        camera, rgba, usable, masked, gains = photo
        has_outline = subject.is_lone and uncropped.rgba[..., 3].min() < 128
        if subject.is_lone and not has_outline and usable is not None and masked is not None:
            rgba, usable = rgba * ~masked[..., None], usable | masked
        elif not has_outline:
            rough, hidden = _field_matte(camera, whole, isolated, subject)
            doubt = max(_DOUBT_CELLS * _pixels_per_cell(camera, subject), _LEAST_DOUBT)
            is_clear = cv2.distanceTransform((rough < 0.1).view(np.uint8), cv2.DIST_L2, 3) > doubt
            usable = is_clear | (~hidden if usable is None else usable & ~hidden)
            rgba = matted(rgba[..., :3], rough, doubt)
        if rgba[..., 3].any():
            yield make_target(camera, rgba, usable, gains, most_pixels)


def _pixels_per_cell(camera: PinholeCamera, subject: Subject) -> float:
    return camera.fx * subject.cell_size / float(np.median(np.abs(project(camera, subject.shell[::10])[1])))


def _cropped(photo: PinholePhoto, subject: Subject) -> PinholePhoto | None:
    camera, size = photo.camera, (photo.camera.width, photo.camera.height)
    pixels = project(camera, subject.shell)[0].clip(0, size)
    margin = _CROP_MARGIN * np.ptp(pixels, axis=0).max() + 3
    if np.ptp(pixels, axis=0).min() < _LEAST_SIDE:
        return None
    (left, top), (right, bottom) = (
        np.clip([pixels.min(0) - margin, pixels.max(0) + margin], 0, size).astype(int).tolist()
    )
    camera = camera._replace(cx=camera.cx - left, cy=camera.cy - top, width=right - left, height=bottom - top)
    usable, masked = (None if each is None else each[top:bottom, left:right] for each in (photo.usable, photo.masked))
    return PinholePhoto(camera, photo.rgba[top:bottom, left:right], usable, masked, photo.gains)


def _field_matte(
    camera: PinholeCamera, whole: Scene, isolated: Scene, subject: Subject
) -> tuple[Float[np.ndarray, "height width"], Bool[np.ndarray, "height width"]]:
    """The subject's opacity, and where something else stands in front of it."""
    size, shrink = (camera.width, camera.height), max(math.sqrt(camera.width * camera.height / _MATTE_RAYS), 1)
    columns, rows = ((torch.arange(count := math.ceil(side / shrink)) + 0.5) * side / count - 0.5 for side in size)
    directions = pixel_directions(camera, columns, rows[:, None]).to(whole.backend.device)
    origins = camera.pose[:, 3].to(directions).expand_as(directions)
    _, opacities, depths, *_ = render(isolated, origins.flatten(0, 1), directions.flatten(0, 1))
    opacities, depths = opacities.view(len(rows), -1), depths.view(len(rows), -1)

    some = (slice(None, None, _OCCLUSION_STRIDE),) * 2
    met = opacities[some] > 0.5
    fars = depths[some][met] - _IN_FRONT_CELLS * subject.cell_size
    hidden = met.clone()
    if met.any():
        hidden[met] = render(whole, origins[some][met], directions[some][met], fars=fars).opacities > 0.5
    grown = cv2.dilate(hidden.byte().cpu().numpy(), np.ones((3, 3), np.uint8))
    return cv2.resize(opacities.cpu().numpy(), size), cv2.resize(grown, size, interpolation=cv2.INTER_NEAREST) > 0
