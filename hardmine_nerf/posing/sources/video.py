"""Picks sharp, well-spread frames of videos, and saves them upright, progressive, with square pixels and in sRGB."""

import signal
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hardmine_nerf.caveats import warn
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.sources.colour import to_srgb_filters
from hardmine_nerf.posing.sources.ffmpeg import (
    SHOW_FRAMES,
    LoggedFrame,
    Picture,
    Video,
    damage,
    last_complaint,
    logged_frames,
    reading,
    unreadable,
)
from hardmine_nerf.posing.sources.frame_scores import SIDE, Scores, is_combed, score_frames, stands_still
from hardmine_nerf.progress import Bar
from hardmine_nerf.settings import InputError

MAX_SECONDS = 30 * 60
_FRAMES_PER_SECOND, _FEWEST_FRAMES, _MOST_FRAMES = 2.2, 40, 200
_WINDOW_SHARE = 0.6
"""A frame comes from the middle of its stretch, so that two sharp neighbours don't leave a gap."""
_TIME_SHARE = 0.15
_AMPLE_CHOICE, _LEAST_CHOICE = 10, 3
"""Frames for each one wanted. With the first, only reference frames are decoded, if that leaves the second."""
_LONG_SECONDS = 10
_SCALING = "lanczos+accurate_rnd+full_chroma_int"
"""ffmpeg's quick conversion to RGB darkens a picture."""
_TO_JPEG = "format=rgb24,scale=out_color_matrix=bt601,format=yuvj444p"
"""Readers of a JPEG assume this matrix, but ffmpeg would keep the video's."""


class Clip(NamedTuple):
    """A video that has been read once."""

    video: Video
    options: list[str]
    """That it was read with. Others would number its frames differently."""
    scores: Scores

    @property
    def seconds(self) -> float:
        return self.video.seconds or self.scores.frames[-1].seconds - self.scores.frames[0].seconds


def usual_count(seconds: float) -> int:
    return int(np.clip(_FRAMES_PER_SECOND * seconds, _FEWEST_FRAMES, _MOST_FRAMES))


def share_frames(count: int, lengths: list[float]) -> list[int]:
    """In proportion, and at least one each (Sainte-Laguë's method)."""
    shares = np.ones(len(lengths), int)
    for _ in range(count - len(lengths) if lengths else 0):
        shares[np.argmax(np.divide(lengths, 2 * shares + 1))] += 1
    return shares.tolist()


def read_clip(video: Video, wanted: int) -> Clip:
    """`wanted` is about how many frames will be taken from it."""
    if video.seconds > _LONG_SECONDS and stands_still(video):
        clip = _read(video, ["-t", "1"])
        return clip._replace(scores=clip.scores._replace(moves=False))
    if video.seconds * video.rate >= _AMPLE_CHOICE * wanted:
        # Up to half of the frames need no decoding then, and encoders give the others the most detail.
        clip = _read(video, ["-skip_frame", "noref"])
        if len(clip.scores.frames) >= _LEAST_CHOICE * wanted and not damage(clip.scores.log, strict=True):
            return clip
    clip = _read(video, [] if video.seconds else ["-t", str(MAX_SECONDS + 1)])
    if complaint := damage(clip.scores.log):
        count = len(clip.scores.frames)
        warn(f"{video.label} is damaged ({complaint}). The {count} frames that can be read are used")
    return clip


def _read(video: Video, options: list[str]) -> Clip:
    total = video.seconds * video.rate / (2 if "noref" in options else 1)
    with Bar("Looking for sharp frames") as bar:
        scores = score_frames(video, options, lambda done: bar.show(done / total if total else None))
    if not scores.frames:
        raise unreadable(video, last_complaint(scores.log))
    return Clip(video, options, scores)


def choose_frames(sharpness: np.ndarray, motion: np.ndarray, count: int) -> list[int]:
    """The sharpest of each of `count` stretches of equal motion. A pause gets few, and a quick turn many."""
    if len(sharpness) <= count:
        return list(range(len(sharpness)))
    travelled = np.cumsum(motion + _TIME_SHARE * motion.mean() + 1e-9)
    places = count * travelled / travelled[-1] * (1 - 1e-9)
    merits = sharpness * np.where(np.abs(places % 1 - 0.5) <= _WINDOW_SHARE / 2, 1, 0.5)
    stretches = (np.flatnonzero(places.astype(int) == stretch) for stretch in range(count))
    return [int(frames[merits[frames].argmax()]) for frames in stretches if len(frames)]


def save_frames(clip: Clip, number: int, folder: Path, count: int, longest_side: int) -> list[Shot]:
    """`number` tells the clip from others in the folder. Each kind of picture in it is a camera, and takes a pass."""
    video, scores = clip.video, clip.scores
    # A cut is no motion, and would take the frames of many stretches.
    motion = np.minimum(scores.motion, 3 * np.quantile(scores.motion, 0.95))
    brisk = int(np.argmax(np.convolve(motion, np.ones(10))[: len(motion)]))
    combed = scores.moves and is_combed(video, scores.frames[max(brisk - 10, 0)].seconds)
    kinds: dict[tuple[Picture, tuple[int, ...]], list[int]] = defaultdict(list)
    for index in choose_frames(scores.sharpness, motion, count):
        picture = scores.frames[index].picture
        bars = (0, 0) if video.has_alpha else tuple(scores.bars[index].tolist())
        kinds[picture._replace(is_interlaced=picture.is_interlaced or combed), bars].append(index)
    shots = {}
    with Bar("Saving the frames"):
        for kind, ((picture, bars), indices) in enumerate(kinds.items()):
            pattern = f"clip_{number}_{kind}_%05d.{'png' if video.has_alpha else 'jpg'}"
            before, after, size = _filters(video, picture, bars, longest_side)
            wanted = {index: scores.frames[index] for index in indices}
            camera = str((size, "clip", number, picture.width, picture.height))
            for index, name in _extract(clip, wanted, before, after, folder / pattern).items():
                seconds = wanted[index].seconds
                origin = f"the frame at {seconds:.2f} s"
                shots[index] = Shot(name, origin, camera, number, seconds, is_spherical=video.is_spherical)
    return [shots[index] for index in sorted(shots)]


def _filters(video: Video, picture: Picture, bars: tuple[int, ...], side: int) -> tuple[str, str, tuple[int, int]]:
    """Those for all frames, those for the chosen ones, and the size that they give."""
    deinterlacing = "bwdif=mode=send_frame," * picture.is_interlaced
    if video.is_turned and deinterlacing:  # ffmpeg has made its fields columns.
        deinterlacing = f"transpose,{deinterlacing}transpose,"
    # The thumbnail's next pixel is partly black too.
    width, height = (
        whole if not bar else 2 * int(whole * (0.5 - (bar + 1) / SIDE))
        for whole, bar in zip(picture[:2], bars, strict=True)
    )
    crop = f"crop='min(iw,{width})':'min(ih,{height})'," * any(bars)
    shrink = min(1, side / max(width * picture.pixel_aspect, height))
    across, down = (max(2 * int(each * shrink / 2 + 1e-6), 2) for each in (width * picture.pixel_aspect, height))
    resize = f"scale={across}:{down}:flags={_SCALING},"
    colour = to_srgb_filters(picture.primaries, picture.transfer, video.has_alpha)
    if not video.has_alpha:
        return deinterlacing, f"{crop}{resize}{colour}{_TO_JPEG},setsar=1", (across, down)
    # Premultiplying erases what alpha hides, before resizing can spread it.
    premultiplied = f"{colour}scale=flags={_SCALING},format=gbrap,premultiply=inplace=1"
    return deinterlacing, f"{premultiplied},{resize}unpremultiply=inplace=1,format=rgba,setsar=1", (across, down)


def _extract(clip: Clip, wanted: dict[int, LoggedFrame], before: str, after: str, pattern: Path) -> dict[int, str]:
    """The files' names, by the frames' indices."""
    # The last filter drops a frame's own EXIF, and `bitexact` keeps the encoder's name out of a JPEG's comment.
    filters = f"{before}select='{_any_of(list(wanted.values()))}',{after},sidedata=delete,{SHOW_FRAMES}"
    words = [*reading(clip.video, filters, clip.options), "-frames:v", str(len(wanted)), "-flags:v", "+bitexact"]
    done = subprocess.run(
        [*words, "-q:v", "2", pattern.name], cwd=pattern.parent, capture_output=True, text=True, errors="replace"
    )
    names = [pattern.name % (number + 1) for number in range(len(wanted))]
    names = [name for name in names if pattern.with_name(name).exists()]
    if done.returncode:
        killed = signal.strsignal(-done.returncode) if done.returncode < 0 else None
        cause = killed or last_complaint(done.stderr)
        raise InputError(f"The frames of {clip.video.label} can't be written to --output-dir ({cause})")
    if len(names) == len(wanted):
        return dict(zip(wanted, names, strict=True))
    # The deinterlacer loses the frame that it holds when the picture changes.
    times = (frame.seconds for frame in logged_frames(done.stderr))
    indices = (min(wanted, key=lambda index: abs(wanted[index].seconds - seconds)) for seconds in times)
    return dict(zip(indices, names, strict=False))


def _any_of(frames: list[LoggedFrame]) -> str:
    """As a tree, since ffmpeg limits an expression's depth. Neither a frame's number nor its time need be unique."""
    if half := len(frames) // 2:
        return f"({_any_of(frames[:half])}+{_any_of(frames[half:])})"
    number, seconds, _ = frames[0]
    return f"eq(n,{number})*lt(abs(t{-seconds:+.2f}),.02)"
