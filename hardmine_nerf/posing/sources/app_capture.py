"""Makes a capture from an app's export, with the poses that the app found."""

import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from hardmine_nerf.captures.app_exports import AppExport
from hardmine_nerf.captures.cameras import TERMS, Camera
from hardmine_nerf.captures.images import Size, is_rescale, stored_size
from hardmine_nerf.captures.record import Capture, Frame, poses_of
from hardmine_nerf.captures.transforms.reader import read_transforms
from hardmine_nerf.caveats import warn
from hardmine_nerf.files import write_files
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.posing.layout import POINTS, TRANSFORMS
from hardmine_nerf.posing.request import IMAGES
from hardmine_nerf.posing.sources.app_depths import save_depths
from hardmine_nerf.posing.sources.listing import MAX_PHOTOS, Listing
from hardmine_nerf.posing.sources.photos import Copying, numbered, save_photos
from hardmine_nerf.posing.sources.saving import name_left_out
from hardmine_nerf.posing.sources.source import Source
from hardmine_nerf.posing.verdict import FEWEST_SHOTS
from hardmine_nerf.settings import InputError

Converter = Callable[[AppExport, dict[Path, Path], Path], Path]
"""Takes the copy of each photo and a scratch folder, and gives a transforms file that names the copies."""

_RECORDED_FRAMES, _MOST_POINTS = 300, 500_000
_LEAST_SHARPNESS = 25
"""Of Polycam's blur score, as `ns-process-data` has it."""
_ON_THE_GLOBE = 1e4
"""Coordinates beyond this are those of a map."""


def convert_capture(listing: Listing, work: Path, convert: Converter, count: int | None, longest_side: int) -> bool:
    """False if the poses can't be used. That is said, and the images are removed again."""
    (folder, export), *others = {each.poses.resolve(): (folder, each) for folder, each in listing.exports}.values()
    if others:
        print("The sources hold several apps' exports, whose poses lie in different frames. They are found again.")
        return False
    left_out = {reason: list(files) for reason, files in listing.left_out.items()}
    photos = _chosen(listing, export, count, left_out)
    copying = Copying(longest_side, upright=False, border=export.border)
    saved = save_photos(photos, work / IMAGES, copying)
    shots = numbered(list(saved.values()), work / IMAGES)
    copies = {photo: (work / IMAGES / shot.name).absolute() for photo, shot in zip(saved, shots, strict=True)}
    # The converter's files may tell the place, so they stay out of the output folder.
    with tempfile.TemporaryDirectory(prefix="hardmine-nerf-") as scratch:
        try:
            file = convert(export, {photo.path: copy for photo, copy in copies.items()}, Path(scratch))
            capture = _read(file)
            frames = _posed(capture, copies, export, left_out)
        except InputError as error:
            where = folder.within(export.poses).label
            warn(f"{export.app}'s poses in {where} are not used. {error}. They are found again")
            for copy in copies.values():
                copy.unlink()
            return False
        depths = save_depths(export, {photo.path: copies[photo] for photo in frames}, work)
        _write(work, capture, frames, depths)
    for photo in copies.keys() - frames.keys():
        copies[photo].unlink()
    name_left_out(left_out)
    with_depths = f", {len(depths)} of them with depth maps" if depths else ""
    print(f"Took {export.app}'s poses of {len(frames)} photos{with_depths}.")
    return True


def _chosen(listing: Listing, export: AppExport, count: int | None, left_out: dict[str, list[Source]]) -> list[Source]:
    photos = [each for each in listing.photos if export.photo_folder in (None, each.path.parent)]
    unposed = set(listing.photos) - set(photos)
    if export.app == "Polycam":
        scores = {each: _sharpness(export.poses / f"{each.path.stem}.json") for each in photos}
        unposed |= {each for each in photos if scores[each] is None}
        blurred = [each for each, score in scores.items() if score is not None and score < _LEAST_SHARPNESS]
        left_out["blurred"] = blurred if 2 * len(blurred) < len(photos) else []
        photos = [each for each in photos if each not in unposed and each not in left_out["blurred"]]
    left_out[_no_pose(export)] = [each for each in listing.photos if each in unposed] + listing.videos
    count = count or (_RECORDED_FRAMES if export.app == "Record3D" else MAX_PHOTOS)
    if len(photos) <= count:
        return photos
    print(f"Of {export.app}'s {len(photos):,} photos, {count} are taken at even steps. --frames sets how many.")
    return [photos[index] for index in np.linspace(0, len(photos) - 1, count).round().astype(int)]


def _no_pose(export: AppExport) -> str:
    return f"{export.app} has no pose for them"


def _sharpness(camera_file: Path) -> float | None:
    try:
        return float(json.loads(camera_file.read_bytes()).get("blur_score", math.inf))
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _read(file: Path) -> Capture:
    if not json.loads(file.read_bytes())["frames"]:
        raise InputError("They are of none of the source's photos")
    try:
        return read_transforms(file)
    except InputError as error:
        raise InputError(f"Once converted{str(error).removeprefix(str(file))}") from error


def _posed(
    capture: Capture, copies: dict[Source, Path], export: AppExport, left_out: dict[str, list[Source]]
) -> dict[Source, Frame]:
    by_copy, frames = {Path(frame.name): frame for frame in capture.frames}, {}
    for photo, copy in copies.items():
        if copy in map(Path, capture.not_numbers):
            warn(f"{photo.label} is left out, as its pose or camera is not a number", "none")
        elif (frame := by_copy.get(copy)) is None:
            left_out[_no_pose(export)].append(photo)
        elif not is_rescale(size := stored_size(copy), frame.camera.size):
            left_out.setdefault("cropped or turned since their poses were found", []).append(photo)
        else:
            frames[photo] = frame._replace(camera=_resized(frame.camera, size))
    if len(frames) < FEWEST_SHOTS:
        raise InputError(f"Only {len(frames)} of them fit a photo of the source, by its name and its shape")
    return frames


def _resized(camera: Camera, size: Size) -> Camera:
    across, down = size[0] / camera.width, size[1] / camera.height
    pinhole = camera.fx * across, camera.fy * down, camera.cx * across, camera.cy * down
    return Camera(camera.model, *size, *pinhole, camera.terms)


def _off_the_map(capture: Capture, frames: list[Frame]) -> Similarity:
    """A map's coordinates are a GPS position. Unless z is up, so is the frame's tilt against the ground."""
    poses = poses_of(frames)
    if np.abs(centre := poses[..., 3].mean(0)).max() < _ON_THE_GLOBE:
        return Similarity()
    right, up, back = poses[0, :, :3].T
    return Similarity(np.eye(3) if capture.orientation == "none" else np.array([right, -back, up]), centre)


def _write(work: Path, capture: Capture, frames: dict[Source, Frame], depths: dict[Path, str]) -> None:
    moved, entries = _off_the_map(capture, list(frames.values())), []
    for (photo, frame), pose in zip(frames.items(), moved.poses(poses_of(list(frames.values()))), strict=True):
        camera = frame.camera
        entry = {"file_path": f"{IMAGES}/{frame.image.name}", "original_name": photo.origin}
        entry |= {"depth_file_path": depths[photo.path]} if photo.path in depths else {}
        keys = "w", "h", "fl_x", "fl_y", "cx", "cy", *TERMS[camera.model]
        lens = dict(zip(keys, (*camera[1:7], *camera.terms), strict=True))
        entries.append({**entry, "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]], **lens})
    meta: dict[str, Any] = {"camera_model": camera.model}
    files = {}
    if capture.orientation:
        meta["orientation_override"] = capture.orientation
    if points := capture.points:
        some = slice(None, None, len(points.positions) // _MOST_POINTS + 1)
        colours = np.full(points.positions.shape, 128, np.uint8) if points.colours is None else points.colours
        cloud = trimesh.PointCloud(moved.points(points.positions[some]), colours[some])
        meta["ply_file_path"], files[POINTS] = POINTS, cloud.export(file_type="ply")
    write_files(work, {**files, TRANSFORMS: json.dumps({**meta, "frames": entries}, indent=1).encode()})
