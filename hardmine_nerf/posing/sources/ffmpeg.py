"""Runs ffmpeg on a video, and reads its log."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg

from hardmine_nerf.settings import InputError

SHOW_FRAMES = "showinfo=checksum=0"
"""A filter that logs each frame, for `logged_frames`."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""ffmpeg's own decoders pass over a WebM file's alpha."""
_FRAME = re.compile(
    r"\bn: *(?P<number>\d+) pts: *\S+ pts_time:(?P<seconds>-?\d[\d.e+-]*) .*?"
    r"sar:(?P<wide>\d+)/(?P<high>\d+) s:(?P<width>\d+)x(?P<height>\d+) i:(?P<fields>\w)"
    r"|color_primaries:(?P<primaries>[\w-]+)|color_trc:(?P<transfer>[\w-]+)"
)
_COMPLAINT = re.compile(r"^(?:\[(.*?) @ \w+\] )*\[(?:error|fatal|panic)\] (.*)$")
_AT_A_CUT = re.compile(
    "(?i)mmco|co located POCs|reference picture|reference frames|ref with POC|frame RPS|non-existing [PS]PS|"
    "PPS id out of range|no frame|decode_slice_header|invalid undecodable NALU|Invalid frame dimensions 0x0"
)
"""What a decoder says of a clip that was trimmed or joined between two keyframes."""
_BESIDE_THE_PICTURE = re.compile(r"\bSEI\b|\bRPU\b|\bAPP fields|(?i:timecode|edit list)")


class Video(NamedTuple):
    path: Path
    label: str
    """For messages."""
    seconds: float = 0
    """0 if its header doesn't say, as in a browser's recording."""
    rate: float = 0
    has_alpha: bool = False
    decoder: str | None = None
    is_turned: bool = False
    """By a flag, and by a quarter."""
    is_spherical: bool = False
    is_live_photo: bool = False


class Picture(NamedTuple):
    """How frames are stored, once a rotation flag is applied. It can change within a video."""

    width: int
    height: int
    pixel_aspect: float
    is_interlaced: bool
    primaries: str = "unknown"
    transfer: str = "unknown"


class LoggedFrame(NamedTuple):
    number: int
    """ffmpeg counts from 0 again whenever the picture changes."""
    seconds: float
    picture: Picture


def opening(video: Video, *options: str) -> list[str]:
    """A playlist could otherwise make ffmpeg open an address."""
    logging = ["-hide_banner", "-nostats", "-nostdin", "-y", "-loglevel", "repeat+level+info"]
    options += ("-protocol_whitelist", "file", *(["-c:v", video.decoder] if video.decoder else []))
    return [imageio_ffmpeg.get_ffmpeg_exe(), *logging, *options, "-i", f"file:{video.path.absolute()}"]


def reading(video: Video, filters: str, options: Sequence[str] = ()) -> list[str]:
    """Every frame once. They get new times on the way out, as a muxer complains of those of a changing rate."""
    timing = ["-fps_mode", "passthrough", "-enc_time_base", "demux", "-bsf:v", "setts=ts=N"]
    return [*opening(video, *options), "-map", "0:V:0", "-map_metadata", "-1", "-vf", filters, *timing]


def unreadable(video: Video, cause: str) -> InputError:
    return InputError(f"{video.label} can't be read as a video ({cause})")


def last_complaint(log: str) -> str:
    found = [match[2].strip() for match in map(_COMPLAINT.match, log.splitlines()) if match]
    return found[-1].rstrip(".") if found else "ffmpeg was stopped"


def probe(path: Path, label: str) -> Video:
    video = Video(path, label)
    log = subprocess.run(opening(video), capture_output=True, text=True, errors="replace").stderr
    stream = re.search(r"Stream #.*: Video: (\w*)(?!.*attached pic).*", log)
    if stream is None:
        raise unreadable(video, "it has no picture" if "Stream #" in log else last_complaint(log))
    length, rate = re.search(r"Duration: (\d+):(\d+):([\d.]+)", log), re.search(r"([\d.]+) fps", stream[0])
    decoder = _ALPHA_DECODERS.get(stream[1]) if re.search(r"(?i)alpha_mode *: 1", log) else None
    with_alpha = re.search(r", (yuva|gbrap|rgba|bgra|argb|abgr|ayuv|vuya|ya\d|pal8)", stream[0])
    return video._replace(
        seconds=3600 * int(length[1]) + 60 * int(length[2]) + float(length[3]) if length else 0,
        rate=float(rate[1]) if rate else 0,
        has_alpha=bool(decoder or with_alpha),
        decoder=decoder,
        is_turned=bool(re.search(r"rotation of -?(90|270)\.", log)),
        is_spherical=bool(re.search(r"(?i)spherical( mapping)?: equirectangular", log)),
        is_live_photo="com.apple.quicktime.content.identifier" in log,
    )


def logged_frames(log: str) -> list[LoggedFrame]:
    frames: list[LoggedFrame] = []
    for match in _FRAME.finditer(log.partition("Stream mapping:")[2]):
        if match["number"]:
            aspect = int(match["wide"]) / max(int(match["high"]), 1) or 1.0
            picture = Picture(int(match["width"]), int(match["height"]), aspect, match["fields"] != "P")
            frames.append(LoggedFrame(int(match["number"]), float(match["seconds"]), picture))
        elif frames:
            picture = frames[-1].picture
            primaries, transfer = match["primaries"] or picture.primaries, match["transfer"] or picture.transfer
            frames[-1] = frames[-1]._replace(picture=picture._replace(primaries=primaries, transfer=transfer))
    return frames


def damage(log: str, strict: bool = False) -> str | None:
    """The last complaint that means lost or garbled frames. With `strict`, a missing reference frame counts too."""
    header, _, decoding = log.partition("Stream mapping:")
    demuxer = re.search(r"Input #0, (\S+), from", header)
    # While it opens a file, ffmpeg also tries the sound, and frames that it will decode again.
    opened = [each for each in map(_COMPLAINT.match, header.splitlines()) if each and demuxer]
    found = [each[2] for each in opened if demuxer and re.fullmatch(rf"{re.escape(demuxer[1])}|in#0.*", each[1] or "")]
    started = False
    for line in decoding.splitlines():
        started |= "pts_time:" in line
        match = _COMPLAINT.match(line)
        # Before the first frame, the decoder refuses packets until it meets a keyframe.
        if match and (started or "decod" not in match[2].lower()) and (strict or not _AT_A_CUT.search(match[2])):
            found.append(match[2])
    return next((each.strip().rstrip(".") for each in reversed(found) if not _BESIDE_THE_PICTURE.search(each)), None)
