"""What `--height-metres` measures, and the frame in metres that follows from it."""

from contextlib import suppress

import numpy as np

from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.subject.finding import find_subject
from hardmine_nerf.geometry.subject.framing import framed
from hardmine_nerf.geometry.surfaces import Surfaces
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError

_STRAY_SHARE, _LOOKING_DOWN = 0.005, 0.9
_FAR = 3
"""In usual viewing distances. What lies beyond is sky, or the view through a window."""


def to_metres(field: FieldRenderer, cameras: TrainingCameras, subject: Subject | None, metres: float) -> Similarity:
    """From scene coordinates to the upright frame, with the foot of what is measured at y = 0.

    `cameras` and a `subject` that is already known are in scene coordinates. It says what it has measured.
    """
    stage = framed(field.stage, subject) if subject else field.stage
    with suppress(InputError):
        subject = subject or find_subject(field.cast, cameras, field.stage)
    up = field.stage.up.numpy()
    if subject:
        low, high = (subject.shell @ up).min(), (subject.points_of(subject.seen) @ up).max()
        print(f"The subject is taken to be {metres:g} m high.")
    else:
        low, high, what = scene_span(Surfaces.seen(cameras.poses, cameras.tan_half_fovs, field.render), field.stage)
        print(f"With no subject, {metres:g} m is taken from {what}.")
    rotation, centre, _ = stage.to_upright()
    return Similarity(rotation, centre + (low - centre @ up) * up, float(metres / (high - low)))


def scene_span(surfaces: Surfaces, stage: Stage) -> tuple[float, float, str]:
    """Two heights, and what they are in words. Flat land has no height worth measuring, but a flight's is known."""
    heights = (surfaces.points[surfaces.distances < _FAR * surfaces.distances.median()] @ stage.up).numpy()
    if len(heights) < 2:
        raise InputError("--height-metres has nothing to measure, as the scene has no surfaces. Train for longer")
    if (stage.poses[:, :, 2] @ stage.up).median() > _LOOKING_DOWN:
        return np.median(heights), float((stage.poses[:, :, 3] @ stage.up).median()), "the ground to the cameras"
    low, high = np.quantile(heights, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    return low, high, "the lowest to the highest surface that the photos show"
