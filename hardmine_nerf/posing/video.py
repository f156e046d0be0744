"""Picks sharp, well-spread frames of a video, and saves them upright and in standard range."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np
from rich.progress import track

from hardmine_nerf.settings import InputError

MAX_SECONDS = 30 * 60
_FRAMES_PER_SECOND, _FEWEST_FRAMES, _MOST_FRAMES = 2.2, 40, 200
_JUDGED_SIDE, _FLOW_SIDE = 384, 96
_WINDOW_SHARE = 0.6
"""A frame comes from the middle of its stretch, so that two sharp neighbours don't leave a gap."""
_TIME_SHARE = 0.15
_SCALING = "lanczos+accurate_rnd+full_chroma_int"
"""ffmpeg's quick conversion to RGB darkens a picture."""
_TO_JPEG = "format=rgb24,scale=out_color_matrix=bt601,format=yuvj444p"
"""Readers of a JPEG assume this matrix, but ffmpeg would keep the video's."""
_TO_STANDARD_RANGE = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv,"
)


def save_frames(video: Path, folder: Path, count: int | None, longest_side: int) -> dict[str, float]:
    """Gives their names in order, and about when each was taken."""
    seconds, is_hdr = _probe(video)
    sharpness, motion = _judge(video, seconds)
    count = count or int(np.clip(_FRAMES_PER_SECOND * seconds, _FEWEST_FRAMES, _MOST_FRAMES))
    chosen = choose_frames(sharpness, motion, count)
    shrink = f"min(1,{longest_side}/max(iw*sar,ih))"
    size = f"'trunc(iw*sar*{shrink}/2)*2':'trunc(ih*{shrink}/2)*2'"
    filters = f"select='{_any_of(chosen)}',scale={size}:flags={_SCALING},setsar=1,"
    filters += f"{_TO_STANDARD_RANGE if is_hdr else ''}{_TO_JPEG}"
    words = [*_reading(video), "-vf", filters, "-q:v", "2", "frame_%05d.jpg"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    names = [f"frame_{number:05d}.jpg" for number in range(1, len(chosen) + 1)]
    if done.returncode or not all((folder / name).exists() for name in names):
        raise InputError(f"The frames of {video} can't be written to {folder} ({_last_line(done.stderr)})")
    return {name: seconds * frame / len(sharpness) for name, frame in zip(names, chosen, strict=True)}


def choose_frames(sharpness: np.ndarray, motion: np.ndarray, count: int) -> list[int]:
    """The sharpest of each of `count` stretches of equal motion. A pause gets few, and a quick turn many."""
    if len(sharpness) <= count:
        return list(range(len(sharpness)))
    travelled = np.cumsum(motion + _TIME_SHARE * motion.mean() + 1e-9)
    places = count * travelled / travelled[-1] * (1 - 1e-9)
    merits = sharpness * np.where(np.abs(places % 1 - 0.5) <= _WINDOW_SHARE / 2, 1, 0.5)
    stretches = (np.flatnonzero(places.astype(int) == stretch) for stretch in range(count))
    return [int(frames[merits[frames].argmax()]) for frames in stretches if len(frames)]


def _any_of(frames: list[int]) -> str:
    """As a tree, since ffmpeg limits an expression's depth."""
    half = len(frames) // 2
    return f"({_any_of(frames[:half])}+{_any_of(frames[half:])})" if half else f"eq(n,{frames[0]})"


def _opening(video: Path) -> list[str]:
    """A playlist could otherwise make ffmpeg open an address."""
    options = ["-hide_banner", "-nostdin", "-y", "-protocol_whitelist", "file"]
    return [imageio_ffmpeg.get_ffmpeg_exe(), *options, "-i", f"file:{video.absolute()}"]


def _reading(video: Path) -> list[str]:
    return [*_opening(video), "-v", "error", "-map", "0:V:0", "-fps_mode", "passthrough"]


def _last_line(said: str) -> str:
    return said.strip().rpartition("\n")[2] or "ffmpeg was stopped"


def _probe(video: Path) -> tuple[float, bool]:
    said = subprocess.run(_opening(video), capture_output=True, text=True, errors="replace").stderr
    stream, length = re.search(r"Stream #.*: Video: .*", said), re.search(r"Duration: (\d+):(\d+):([\d.]+)", said)
    if stream is None:
        cause = "it has no picture" if "Stream #" in said else _last_line(said)
        raise InputError(f"{video} can't be read as a video ({cause}). For photos, name their folder")
    seconds = (
        sum(float(part) * unit for part, unit in zip(length.groups(), (3600, 60, 1), strict=True)) if length else 0
    )
    if seconds > MAX_SECONDS:
        raise InputError(f"{video} lasts {seconds / 60:.0f} minutes, and the limit is {MAX_SECONDS // 60}. Trim it")
    return seconds, bool(re.search("smpte2084|arib-std-b67", stream[0]))


def _judge(video: Path, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's sharpness, and how far it has moved from the one before."""
    flow, previous = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST), None
    sharpness, motion = [], []
    for frame in track(_grey_frames(video), "Looking for sharp frames", total=30 * seconds or None, transient=True):
        small = cv2.resize(frame, (_FLOW_SIDE, _FLOW_SIDE), interpolation=cv2.INTER_AREA)
        moves = np.zeros((1, 1, 2)) if previous is None else flow.calc(previous, small, None)  # type: ignore[call-overload]
        sharpness.append(float(cv2.meanStdDev(cv2.Laplacian(frame, cv2.CV_16S))[1][0, 0]))
        motion.append(float(np.linalg.norm(moves, axis=2).mean()))
        previous = small
    return np.array(sharpness), np.array(motion)


def _grey_frames(video: Path) -> Iterator[np.ndarray]:
    side, count = _JUDGED_SIDE, 0
    words = [*_reading(video), "-vf", f"scale={side}:{side}:flags=area,format=gray", "-f", "rawvideo", "pipe:"]
    with tempfile.TemporaryFile() as said, subprocess.Popen(words, stdout=subprocess.PIPE, stderr=said) as ffmpeg:
        assert ffmpeg.stdout is not None
        while len(frame := ffmpeg.stdout.read(side * side)) == side * side:
            count += 1
            yield np.frombuffer(frame, np.uint8).reshape(side, side)
        said.seek(0)
        complaint = said.read().decode(errors="replace")
    if count < 2:
        cause = _last_line(complaint) if complaint else "it has one frame"
        raise InputError(f"{video} can't be read as a video ({cause}). For photos, name their folder")
    if complaint:
        print(f"Warning: {video} is damaged ({_last_line(complaint)}). The {count} frames that can be read are used.")
