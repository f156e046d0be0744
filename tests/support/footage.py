"""Makes small videos, and takes sources as far as their saved images."""

import subprocess

import imageio_ffmpeg

from hardmine_nerf.posing.sources.listing import list_sources, unpacked
from hardmine_nerf.posing.sources.saving import save_shots

HEVC = ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none", "-crf", 8]
H264 = ["-c:v", "libx264", "-preset", "ultrafast", "-crf", 10, "-pix_fmt", "yuv420p"]


def ffmpeg(*words):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-nostdin", *map(str, words)], check=True)


def saved(*sources, out, frames=None, side=1600):
    with unpacked(list_sources(sources)) as listing:
        out.mkdir()
        return save_shots(listing, out, frames, side)
