"""What is wrong with a capture that can be trained all the same. Each warning names the files and a remedy."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hardmine_nerf.captures.agreement import disagreeing_frames, parallax_degrees
from hardmine_nerf.captures.paths import Finder, as_posix, folded
from hardmine_nerf.captures.record import (
    MIN_VIEWS,
    Capture,
    Frame,
    SparsePoints,
    poses_of,
    some,
    too_few_views,
    with_flags,
)
from hardmine_nerf.caveats import Caveat
from hardmine_nerf.geometry.poses import strays
from hardmine_nerf.settings import InputError

_LEAST_PARALLAX = 2.0
"""In degrees. COLMAP triangulates no point from under 1.5."""
_MOST_EXCLUDED = 12
_NO_PHOTO = re.compile(r"^\.|mask|depth|normal|disp|alpha", re.IGNORECASE)


def check_trainable(capture: Capture, train: list[Frame]) -> None:
    if len(train) < MIN_VIEWS:
        if missing := [frame.name for frame in capture.frames if not frame.images]:
            flag = f". For another folder, {with_flags('--images-path FOLDER')}" if capture.layout == "COLMAP" else ""
            raise InputError(
                f"{capture.source} lists photos that do not exist, and too few are left: {some(missing)}{flag}"
            )
        raise too_few_views(capture.source, len(train))
    positions = poses_of(train)[..., 3]
    if np.ptp(positions, axis=0).max() <= 1e-12 * max(np.abs(positions).max(), 1e-6):
        key = "the pose" if capture.layout == "COLMAP" else '"transform_matrix"'
        raise InputError(
            f"{capture.source}: {key} puts every training frame at one place ({some(_names(train), 3)}), and depth "
            "needs a camera that moves. Are the matrices copies, transposed, or from world to camera?"
        )


def judge(capture: Capture, splits: dict[str, list[Frame]], points: SparsePoints | None) -> list[str]:
    """`points` are those that `vetted_points` gave."""
    used = frames_in(splits)
    return [
        *capture.warnings,
        *missing_photos(capture),
        *_unposed_photos(capture),
        *_unmasked_photos(used),
        *_stray_cameras(used),
        *_duplicates(splits["train"]),
        *_folded_lenses(capture, used),
        *_little_parallax(capture, splits["train"], points),
    ]


def frames_in(splits: dict[str, list[Frame]]) -> list[Frame]:
    return list({id(frame): frame for frames in splits.values() for frame in frames}.values())


def vetted_points(capture: Capture, frames: list[Frame], opens_photos: bool = True) -> SparsePoints | None:
    """The capture's points, unless most poses disagree with them. What is wrong joins its warnings."""
    points = capture.points
    if points is None or not (off := disagreeing_frames(frames, points, opens_photos)):
        return points
    problem = f"The poses of {some(_names(off))} disagree with the points in {points.source}"
    if 2 * len(off) <= len(frames):
        capture.warnings.append(f"{problem}. To leave those photos out, {_leaving_out(off)}")
        return points
    capture.warnings.append(
        f"{problem}, so the points are not used. Export poses and points again from one model, with the same axes. "
        f"If the poses in {capture.source} are known to be right, {with_flags('--load-3D-points False')}"
    )
    return None


def missing_photos(capture: Capture) -> Iterator[str]:
    """Instant-NGP's users drop a frame by deleting its photo, so there it is no fault."""
    if capture.layout != "Instant-NGP" and (missing := [frame for frame in capture.frames if not frame.images]):
        yield Caveat(
            f"{capture.source} has poses for photos that do not exist, which are left out: {some(_names(missing))}. "
            "If you did not delete them, put them back",
            "none",
        )


def _names(frames: list[Frame]) -> list[str]:
    return list(dict.fromkeys(frame.name for frame in frames))


def _leaving_out(frames: list[Frame]) -> str:
    names = _names(frames)
    more = ", and look again for the rest" if len(names) > _MOST_EXCLUDED else ""
    return with_flags(f"--exclude {shlex.join(names[:_MOST_EXCLUDED])}") + more


def _unposed_photos(capture: Capture) -> Iterator[str]:
    posed = [frame.image for frame in capture.frames if frame.images]
    masks = {mask for frame in capture.frames for mask in (frame.masks or {}).values()}
    known, endings = {(each.parent, folded(each.stem)) for each in posed}, {each.suffix.lower() for each in posed}
    known |= {(folder, folded(as_posix(name).stem)) for folder, _ in known for name in capture.not_numbers}
    finder = Finder(capture.source)
    files = (
        folder / name
        for folder in sorted({each.parent for each in posed})
        for names in finder.listing(folder).values()
        for name in names
        if not _NO_PHOTO.search(name)
    )
    unposed = [
        file
        for file in files
        if file.suffix.lower() in endings and (file.parent, folded(file.stem)) not in known and file not in masks
    ]
    if unposed:
        yield Caveat(
            f"{len(unposed)} of the photos in {unposed[0].parent} have no pose in {capture.source}, and are left out: "
            f"{some([file.name for file in unposed])}. If they show a part that the others don't, find the poses again "
            "with `hardmine-nerf capture`, or shoot that part with more overlap",
            "none",
        )


def _unmasked_photos(frames: list[Frame]) -> Iterator[str]:
    if 0 < len(bare := [frame for frame in frames if not frame.masks]) < len(frames):
        yield (
            f"Some photos have masks, but these have none and are used whole: {some(_names(bare))}. "
            f"Give them masks, or {_leaving_out(bare)}"
        )


def _stray_cameras(frames: list[Frame]) -> Iterator[str]:
    if far := [frame for frame, stray in zip(frames, strays(poses_of(frames)), strict=True) if stray]:
        yield (
            f"Stray cameras lie far from all others, so their poses are probably wrong: {some(_names(far))}. "
            f"To leave them out, {_leaving_out(far)}"
        )


def _duplicates(frames: list[Frame]) -> Iterator[str]:
    by_pose, by_photo = defaultdict(list), defaultdict(list)
    for frame in frames:
        by_photo[frame.image].append(frame)
    if repeated := [group[0] for group in by_photo.values() if len(group) > 1]:
        yield f"Duplicate frames list the same photo: {some(_names(repeated))}. Keep one entry for each"
    poses = poses_of([group[0] for group in by_photo.values()])
    poses[..., 3] -= np.median(poses[..., 3], axis=0)
    poses[..., 3] /= np.median(np.linalg.norm(poses[..., 3], axis=1)) or 1
    for (frame, *_), pose in zip(by_photo.values(), poses.round(6) + 0.0, strict=True):
        by_pose[pose.tobytes(), frame.camera].append(frame)
    if groups := [group for group in by_pose.values() if len(group) > 1]:
        yield (
            f"Duplicate cameras have the very same pose, as when tracking is lost: "
            f"{some([' = '.join(_names(group)[:3]) for group in groups], 3)}. "
            f"To keep the first of each, {_leaving_out([frame for group in groups for frame in group[1:]])}"
        )


def _folded_lenses(capture: Capture, frames: list[Frame]) -> Iterator[str]:
    bad = {camera for camera in {frame.camera for frame in frames} if camera.folds_over()}
    if bent := [frame for frame in frames if frame.camera in bad]:
        remedy = "Find the poses again with one camera for all photos, or a fisheye model for a wide lens"
        yield (
            f"{capture.source}: the distortion (k1, k2) is too strong to be undone at the edges of "
            f"{some(_names(bent))}, so the rays there are wrong. {remedy}"
        )


def _little_parallax(capture: Capture, frames: list[Frame], points: SparsePoints | None) -> Iterator[str]:
    degrees = parallax_degrees(frames, points)
    if degrees is not None and degrees < _LEAST_PARALLAX:
        yield Caveat(
            f"There is too little parallax in {capture.source}: seen from the scene, its cameras span {degrees:.1f} "
            f"degrees ({some(_names(frames), 3)}). Depth will be a guess. Shoot again, and walk instead of turning",
            "no depth",
        )
