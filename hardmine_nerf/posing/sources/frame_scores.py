"""Looks at every frame of a video in small: how sharp it is, how far it has moved, and whether it has black bars."""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from hardmine_nerf.posing.sources.ffmpeg import SHOW_FRAMES, LoggedFrame, Video, logged_frames, reading

SIDE, _FLOW_SIDE = 384, 96
_FEWEST_CORNERS, _MOVED_SHARE = 20, 0.03
"""Noise loses fewer corners than the second."""
_SHAKE, _PARALLAX = round(0.06 * SIDE), 0.015 * SIDE
"""In pixels. A hand that holds still shifts the whole picture by less than the first, and its parts by the second."""
_GLIMPSES = (0, 0.53, 0.97, 0.24, 0.77, 0.11, 0.38, 0.66, 0.88)
"""Shares of a video's length, at uneven steps in case it repeats itself."""
_BLACK, _FEWEST_BARRED = 6, 10
_COMBED_FRAMES, _COMBED_SHARE = 12, 0.8

Thumbnail = UInt8[np.ndarray, "side side"]


class Scores(NamedTuple):
    frames: list[LoggedFrame]
    sharpness: Float[np.ndarray, " frames"]
    """The deviation of the Laplacian."""
    motion: Float[np.ndarray, " frames"]
    """The mean optical flow from the frame before (Kroeger et al. 2016)."""
    bars: Int[np.ndarray, "frames 2"]
    """The width of the black bars at the sides, and of those above and below, out of `SIDE`."""
    moves: bool
    log: str


def score_frames(video: Video, options: Sequence[str], advance: Callable[[int], None]) -> Scores:
    """`options` are ffmpeg's for the input. `advance` is told how many frames are done."""
    flow, previous = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST), None
    sharpness, motion, margins, moves = [], [], [], False
    with tempfile.TemporaryFile() as said:
        for index, frame in enumerate(_thumbnails(video, options, said)):
            small = cv2.resize(frame, (_FLOW_SIDE, _FLOW_SIDE), interpolation=cv2.INTER_AREA)
            shifts = np.zeros((1, 1, 2)) if previous is None else flow.calc(previous, small, None)  # type: ignore[call-overload]
            sharpness.append(float(cv2.meanStdDev(cv2.Laplacian(frame, cv2.CV_16S))[1][0, 0]))
            motion.append(float(np.hypot(shifts[..., 0], shifts[..., 1]).mean()))
            margins.append([_black_margin(frame.T), _black_margin(frame)])
            if previous is None:
                first = frame
            elif not moves and (index < 30 or index % 10 == 0):
                moves = _has_moved(first, frame)
            previous = small
            advance(index + 1)
        said.seek(0)
        log = said.read().decode(errors="replace")
    frames = logged_frames(log)[: len(sharpness)]
    bars = np.stack([_bars(*each.T) for each in np.array(margins, int).reshape(-1, 2, 2).swapaxes(0, 1)], 1)
    count = len(frames)
    return Scores(frames, np.array(sharpness[:count]), np.array(motion[:count]), bars[:count], moves, log)


def stands_still(video: Video) -> bool:
    """By a few frames all over it, so that a long video needn't be read. One that moves shows it in the second."""

    def glimpses() -> Iterable[Thumbnail | None]:
        for share in _GLIMPSES:
            with tempfile.TemporaryFile() as said:
                yield next(iter([*_thumbnails(video, ["-ss", f"{share * video.seconds:.2f}"], said, 1)]), None)

    frames = iter(glimpses())
    first = next(frames)
    return first is not None and not any(each is None or _has_moved(first, each) for each in frames)


def is_combed(video: Video, seconds: float) -> bool:
    """Whether the frames from then on are interlaced. Converting a video often loses the flag that says so."""
    words = reading(video, "idet", ["-noautorotate", "-noaccurate_seek", "-ss", f"{max(seconds, 0):.2f}"])
    words += ["-frames:v", str(_COMBED_FRAMES), "-f", "null", "-"]
    log = subprocess.run(words, capture_output=True, text=True, errors="replace").stderr
    found = re.findall(r"Single frame detection: TFF: *(\d+) BFF: *(\d+) Progressive: *(\d+) Undetermined: *(\d+)", log)
    counts = np.array(found, int).reshape(-1, 4).sum(0)
    return bool(counts[:2].max() > _COMBED_SHARE * counts.sum())


def _thumbnails(video: Video, options: Sequence[str], said: IO[bytes], most: int | None = None) -> Iterator[Thumbnail]:
    filters = f"sidedata=delete,{SHOW_FRAMES},scale={SIDE}:{SIDE}:flags=area,format=gray"
    words = [*reading(video, filters, options), *(["-frames:v", str(most)] if most else []), "-f", "rawvideo", "pipe:"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=said) as ffmpeg:
        assert ffmpeg.stdout is not None
        while len(frame := ffmpeg.stdout.read(SIDE * SIDE)) == SIDE * SIDE:
            yield np.frombuffer(frame, np.uint8).reshape(SIDE, SIDE)


def _has_moved(first: Thumbnail, later: Thumbnail) -> bool:
    """Whether corners have shifted or gone (Lucas and Kanade 1981). A subject that turns before the camera counts."""
    inner = np.pad(np.ones((SIDE - 2 * _SHAKE,) * 2, np.uint8), _SHAKE)
    corners = cv2.goodFeaturesToTrack(first, 300, 0.02, 8, mask=inner)
    if corners is None or len(corners) < _FEWEST_CORNERS:
        return float(cv2.absdiff(first, later).mean()) > 1
    # A change of exposure is no motion.
    later = cv2.convertScaleAbs(later, alpha=float(first.mean() / max(later.mean(), 1)))
    tracked, found, _ = cv2.calcOpticalFlowPyrLK(first, later, corners, None)  # type: ignore[call-overload]
    shift = np.median(tracked - corners, axis=0)
    moved = (np.linalg.norm(tracked - corners - shift, axis=2) > _PARALLAX) | (found == 0)
    return bool(np.linalg.norm(shift) > _SHAKE or moved.mean() > _MOVED_SHARE)


def _black_margin(frame: Thumbnail) -> tuple[int, bool]:
    """How many rows are black at both ends, and whether they end along a straight edge, as a bar does."""
    if frame[0].max() > _BLACK or frame[-1].max() > _BLACK:
        return 0, False
    (lit,) = (frame.max(1) > _BLACK).nonzero()
    if len(lit) < SIDE // 8:
        return SIDE, False
    before, after = int(lit[0]), SIDE - 1 - int(lit[-1])
    is_straight = (frame[[lit[2], lit[-3]]] > _BLACK).mean(1).min() > 0.5
    return min(before, after), bool(is_straight and abs(before - after) <= 2)


def _bars(margins: Int[np.ndarray, " frames"], are_straight: Int[np.ndarray, " frames"]) -> Int[np.ndarray, " frames"]:
    """A width counts if many frames have it. Widths that differ by compression's ringing are taken as their widest."""
    bars, counts = np.zeros_like(margins), Counter(margins[are_straight > 0].tolist())
    for width in sorted(width for width, count in counts.items() if count >= _FEWEST_BARRED and width > 1):
        bars[margins >= width - 3] = width
    return bars
