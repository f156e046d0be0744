"""Picks sharp, well-spread frames of a video, and saves them upright and tone-mapped to SDR."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import imageio_ffmpeg
import numpy as np
from rich.progress import track

from hardmine_nerf.settings import InputError

MAX_SECONDS = 30 * 60
_FRAMES_PER_SECOND, _FEWEST_FRAMES, _MOST_FRAMES = 2.2, 40, 200
_SCORED_SIDE, _FLOW_SIDE = 384, 96
_WINDOW_SHARE = 0.6
"""A frame comes from the middle of its stretch, so that two sharp neighbours don't leave a gap."""
_TIME_SHARE = 0.15
_SCALING = "lanczos+accurate_rnd+full_chroma_int"
"""ffmpeg's quick conversion to RGB darkens a picture."""
_TO_JPEG = "format=rgb24,scale=out_color_matrix=bt601,format=yuvj444p"
"""Readers of a JPEG assume this matrix, but ffmpeg would keep the video's."""
_TO_SDR = (
    "zscale=t=linear:npl=203,format=gbr{alpha}pf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv,"
)
_NO_METADATA = ("-map_metadata", "-1", "-flags:v", "+bitexact")
"""The second keeps the encoder's name out of a JPEG's comment."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""ffmpeg's own decoders pass over a WebM file's alpha."""


class _Stream(NamedTuple):
    seconds: float
    is_hdr: bool
    has_alpha: bool
    decoder: str | None


def save_frames(video: Path, folder: Path, count: int | None, longest_side: int) -> dict[str, float]:
    """Gives their names in order, and about when each was taken."""
    stream = _probe(video)
    seconds = stream.seconds
    sharpness, motion = _score_frames(video, seconds)
    count = count or int(np.clip(_FRAMES_PER_SECOND * seconds, _FEWEST_FRAMES, _MOST_FRAMES))
    chosen = choose_frames(sharpness, motion, count)
    shrink = f"min(1,{longest_side}/max(iw*sar,ih))"
    size = f"'trunc(iw*sar*{shrink}/2)*2':'trunc(ih*{shrink}/2)*2'"
    filters = f"select='{_any_of(chosen)}',{_conversion(stream, f'scale={size}:flags={_SCALING},setsar=1,')}"
    filters += ",sidedata=delete"  # A frame's own EXIF.
    pattern = "frame_%05d.png" if stream.has_alpha else "frame_%05d.jpg"
    words = [*_reading(video, stream.decoder), "-vf", filters, *_NO_METADATA, "-q:v", "2", pattern]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    names = [pattern % number for number in range(1, len(chosen) + 1)]
    if done.returncode or not all((folder / name).exists() for name in names):
        killed = signal.strsignal(-done.returncode) if done.returncode < 0 else None
        raise InputError(
            f"The frames of {video} can't be written to --output-dir ({killed or _last_line(done.stderr)})"
        )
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


def _conversion(stream: _Stream, resize: str) -> str:
    tone_mapping = _TO_SDR.format(alpha="a" * stream.has_alpha) if stream.is_hdr else ""
    if not stream.has_alpha:
        return f"{resize}{tone_mapping}{_TO_JPEG}"
    # Premultiplying erases what alpha hides, before resizing can spread it.
    premultiplied = f"{tone_mapping}scale=flags={_SCALING},format=gbrap,premultiply=inplace=1"
    return f"{premultiplied},{resize}unpremultiply=inplace=1,format=rgba"


def _any_of(frames: list[int]) -> str:
    """As a tree, since ffmpeg limits an expression's depth."""
    half = len(frames) // 2
    return f"({_any_of(frames[:half])}+{_any_of(frames[half:])})" if half else f"eq(n,{frames[0]})"


def _opening(video: Path, decoder: str | None = None) -> list[str]:
    """A playlist could otherwise make ffmpeg open an address."""
    options = ["-hide_banner", "-nostdin", "-y", "-protocol_whitelist", "file", *(["-c:v", decoder] if decoder else [])]
    return [imageio_ffmpeg.get_ffmpeg_exe(), *options, "-i", f"file:{video.absolute()}"]


def _reading(video: Path, decoder: str | None = None) -> list[str]:
    return [*_opening(video, decoder), "-v", "error", "-map", "0:V:0", "-fps_mode", "passthrough"]


def _last_line(said: str) -> str:
    return said.strip().rpartition("\n")[2] or "ffmpeg was stopped"


def _probe(video: Path) -> _Stream:
    said = subprocess.run(_opening(video), capture_output=True, text=True, errors="replace").stderr
    stream, length = re.search(r"Stream #.*: Video: (\w*).*", said), re.search(r"Duration: (\d+):(\d+):([\d.]+)", said)
    if stream is None:
        cause = "it has no picture" if "Stream #" in said else _last_line(said)
        raise InputError(f"{video} can't be read as a video ({cause}). For photos, name their folder")
    seconds = (
        sum(float(part) * unit for part, unit in zip(length.groups(), (3600, 60, 1), strict=True)) if length else 0
    )
    if seconds > MAX_SECONDS:
        raise InputError(f"{video} lasts {seconds / 60:.0f} minutes, and the limit is {MAX_SECONDS // 60}. Trim it")
    decoder = _ALPHA_DECODERS.get(stream[1]) if re.search(r"(?i)alpha_mode *: 1", said) else None
    has_alpha = bool(decoder or re.search(r", (yuva|gbrap|rgba|bgra|argb|abgr|ayuv|vuya|ya\d|pal8)", stream[0]))
    return _Stream(seconds, bool(re.search("smpte2084|arib-std-b67", stream[0])), has_alpha, decoder)


def _score_frames(video: Path, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's sharpness, as the deviation of its Laplacian, and its mean optical flow (Kroeger et al. 2016)."""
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
    side, count = _SCORED_SIDE, 0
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
