"""Smooth, upright paths that stay where the cameras were."""

import math
from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from scipy.sparse.csgraph import shortest_path
from torch import Tensor

from hardmine_nerf.geometry.gravity import turned, upright_turns
from hardmine_nerf.geometry.staging import Poses, Stage, Vector, level_axes, looking_at

FRAMES_PER_SECOND = 24
DepthSeen = Callable[[Float[Tensor, "3 4"]], float]
"""How far what a camera has in the middle of its picture lies from it."""

_ORBIT_SECONDS, _LONGEST_TOUR_SECONDS = 6, 20
_WIDEST_GAP, _LEAST_ARC, _ARC_SMOOTHING, _SECTOR, _PROBE_SPACING = 50, 40, 15, 20, 5
"""In degrees. Cameras that leave no wider gap than the first went all the way round."""
_ARC_SHARE, _LEAST_REACH, _BLOCKED_SHARE = 0.9, 0.7, 0.3
_TOUR_SPEED, _TOUR_SMOOTHING, _SIMILAR = 0.6, 0.2, 0.3
"""A tour is measured by how far the picture moves, in radians. Views as near as the last show much the same."""
_SHOWN_SHARE, _MOST_VIEWS, _LOOKING_DOWN = 0.95, 400, 0.9


def camera_path(stage: Stage, seconds: float | None, depth_seen: DepthSeen = lambda pose: math.inf) -> Poses:
    """An orbit of the subject, or else a tour. Without `seconds`, it is as long as it needs to be."""
    orbit = None if stage.subject is None else _orbit(stage, stage.subject, seconds or _ORBIT_SECONDS, depth_seen)
    return _tour(stage, seconds) if orbit is None else orbit


def _frames(seconds: float) -> int:
    return max(round(seconds * FRAMES_PER_SECOND), 2)


def _orbit(stage: Stage, subject: Vector, seconds: float, depth_seen: DepthSeen) -> Poses | None:
    """Once round, or there and back along the arc that was filmed. None if they walked towards it, and not round it."""
    axes = level_axes(stage.up, stage.opening_camera()[:, 3] - subject)
    offsets = ((stage.poses[:, :, 3] - subject) @ axes.T).numpy()
    # Close-ups and views from overhead reach round to where a wall may stand.
    reaches = np.hypot(offsets[:, 0], offsets[:, 2])
    offsets = offsets[reaches >= _LEAST_REACH * np.median(reaches)]
    ring = _filmed_ring(offsets)

    def pose_at(azimuth: float) -> Tensor:
        reach, height = (np.interp(azimuth, np.arange(360), each, period=360) for each in ring)
        local = [reach * math.sin(math.radians(azimuth)), height, reach * math.cos(math.radians(azimuth))]
        return looking_at(subject + subject.new_tensor(local) @ axes, subject, stage.up)

    azimuths = np.sort(_azimuths(offsets))
    gaps = np.diff(azimuths, append=azimuths[0] + 360)
    is_open = np.ones(360, bool)
    for start, gap in zip(azimuths[gaps > _WIDEST_GAP], gaps[gaps > _WIDEST_GAP], strict=True):
        is_open &= (np.arange(360) - start) % 360 > gap
    # A pillar or the end of a wall can stand in a narrower gap.
    probes = [pose_at(azimuth + _PROBE_SPACING / 2) for azimuth in range(0, 360, _PROBE_SPACING)]
    clear = np.repeat(
        [depth_seen(each) > _BLOCKED_SHARE * float((each[:, 3] - subject).norm()) for each in probes], _PROBE_SPACING
    )
    if clear[is_open].sum() > is_open.sum() / 2:  # Otherwise, what is so near is the subject.
        is_open &= clear
    times = np.arange(_frames(seconds)) / _frames(seconds)
    if is_open.all():
        return torch.stack([pose_at(azimuth) for azimuth in 360 * times])
    closed = np.flatnonzero(~is_open)
    arcs = np.diff(closed, append=closed[0] + 360)
    if arcs.max() < _LEAST_ARC:
        return None
    swing = closed[arcs.argmax()] + arcs.max() / 2 * (1 + _ARC_SHARE * np.sin(2 * np.pi * times))
    return torch.stack([pose_at(azimuth) for azimuth in swing])


def _azimuths(offsets: Float[np.ndarray, "views 3"]) -> Float[np.ndarray, " views"]:
    return np.degrees(np.arctan2(offsets[:, 0], offsets[:, 2])) % 360


def _filmed_ring(offsets: Float[np.ndarray, "views 3"]) -> tuple[np.ndarray, np.ndarray]:
    """For each degree round the subject, the cameras' usual level distance and height.

    It stays inside the polygon of each sector's farthest camera, which no flat wall can cut.
    """
    azimuths, reaches, degrees = _azimuths(offsets), np.hypot(offsets[:, 0], offsets[:, 2]), np.arange(360)
    weights = np.exp((np.cos(np.radians(degrees[:, None] - azimuths)) - 1) / math.radians(_ARC_SMOOTHING) ** 2)
    weights /= weights.sum(1, keepdims=True)
    elevations = weights @ np.arctan2(offsets[:, 1], reaches).clip(-1, 0.7)
    usual = weights @ np.linalg.norm(offsets, axis=1) * np.cos(elevations)

    by_reach = np.argsort(-reaches)
    corners = by_reach[np.unique(azimuths[by_reach] // _SECTOR, return_index=True)[1]]
    # Along a chord, 1 / reach is a sinusoid of the azimuth.
    after = np.searchsorted(azimuths[corners], degrees)
    first, second = corners[after - 1], corners[after % len(corners)]
    since, until = np.radians([(degrees - azimuths[first]) % 360, (azimuths[second] - degrees) % 360])
    with np.errstate(divide="ignore", invalid="ignore"):
        chords = np.sin(since + until) / (np.sin(until) / reaches[first] + np.sin(since) / reaches[second])
    bridged = (since + until > 0) & (since + until < math.radians(_WIDEST_GAP + 2 * _SECTOR))
    reach = np.minimum(usual, np.where(bridged, chords, np.minimum(reaches[first], reaches[second])))
    # Eroded as widely as it is then blurred, so that smoothing never takes it farther out.
    reach = minimum_filter1d(reach, 2 * _SECTOR + 1, mode="wrap")
    reach = gaussian_filter1d(reach, _SECTOR / 2, mode="wrap", truncate=2)
    return reach, reach * np.tan(elevations)


def _tour(stage: Stage, seconds: float | None) -> Poses:
    """From the opening camera to the views that stand for most others, by way of the cameras between them."""
    opening = stage.opening_camera()
    poses = torch.cat([opening[None], stage.poses[:: -(-len(stage.poses) // _MOST_VIEWS)]])
    # Looking down, the horizon says nothing and the heading flips with each row, so the opening photo's up is kept.
    top = turned(opening[None], upright_turns(opening[None], stage.up))[0, :, 1]
    up = top if (poses[:, :, 2] @ stage.up).median() > _LOOKING_DOWN else stage.up
    axes = level_axes(up, opening[:, 2])
    places, backs = (poses[:, :, 3] / stage.radius).numpy(), (poses[:, :, 2] @ axes.T).numpy()
    moves = np.linalg.norm(places[:, None] - places, axis=2)
    apart = np.hypot(moves, np.arccos((backs @ backs.T).clip(-1, 1)))
    stops = _stops(apart, 1.25 * _TOUR_SPEED * (seconds or _LONGEST_TOUR_SECONDS))

    # Squares favour many short hops, which follow the way that was walked, over a long one through a wall.
    before = shortest_path(apart**2 + 3 * moves**2 + 1e-6, indices=stops, return_predecessors=True)[1]
    route = [0]
    for towards, stop in zip(before, stops, strict=True):
        while route[-1] != stop:
            route.append(towards[route[-1]])
    yaws, pitches = np.unwrap(np.radians(_azimuths(backs[route]))), np.arcsin(backs[route, 1].clip(-0.95, 0.95))
    track = np.column_stack([places[route], yaws, pitches])
    length, track = _resampled(track, np.linspace(0, 1, 1000))
    track = gaussian_filter1d(track, min(1000 * _TOUR_SMOOTHING / max(length, 1e-9), 60), axis=0, mode="nearest")
    seconds = seconds or min(
        max(_resampled(track, np.zeros(1))[0] / _TOUR_SPEED, _ORBIT_SECONDS), _LONGEST_TOUR_SECONDS
    )
    times = np.linspace(0, 1, _frames(seconds))
    covered = np.cumsum(np.minimum(times, 1 - times).clip(1e-6, 0.1))  # It eases in and out.
    places, yaws, pitches = torch.from_numpy(_resampled(track, covered / covered[-1])[1]).split([3, 1, 1], 1)
    looks = -torch.cat([pitches.cos() * yaws.sin(), pitches.sin(), pitches.cos() * yaws.cos()], 1) @ axes
    return torch.stack([looking_at(at, at + look, up) for at, look in zip(places * stage.radius, looks, strict=True)])


def _stops(apart: Float[np.ndarray, "views views"], longest: float) -> list[int]:
    """From view 0. Each new stop shows the most that is not yet shown, and goes where it lengthens the way least."""
    similar = apart <= min(_SIMILAR, apart.max() / 8)
    stops, unshown, length = [0], ~similar[0], 0.0
    while unshown.mean() > 1 - _SHOWN_SHARE:
        view = int((similar & unshown).sum(1).argmax())
        detours = apart[view, stops] + np.append(apart[view, stops[1:]] - apart[stops[:-1], stops[1:]], 0)
        if len(stops) == 1 or length + detours.min() <= longest:
            stops.insert(int(detours.argmin()) + 1, view)
            length += detours.min()
        unshown &= ~similar[view]
    return stops


def _resampled(track: Float[np.ndarray, "points axes"], shares: np.ndarray) -> tuple[float, np.ndarray]:
    """Its length, and its points at those shares of it."""
    along = np.append(0, np.linalg.norm(np.diff(track, axis=0), axis=1).cumsum())
    return along[-1], np.column_stack([np.interp(shares * along[-1], along, each) for each in track.T])
