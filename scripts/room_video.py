#!/usr/bin/env python
"""Films the corner of a generated room, for checks of `hardmine-nerf capture`.

python scripts/room_video.py room.mp4
"""

import sys
from collections.abc import Iterator

import imageio_ffmpeg
import numpy as np
import torch
from PIL import Image

from hardmine_nerf.geometry.staging import looking_at

WIDTH, HEIGHT, FOCAL = 320, 240, 300


def corner_of_a_room(count: int) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Photos of three blotchy planes, and their poses."""
    chance = np.random.default_rng(0)
    blots = [Image.fromarray(chance.integers(0, 256, (side, side, 3), np.uint8)) for side in (40, 130)]
    texture = np.mean([np.asarray(each.resize((1024, 1024), Image.Resampling.BICUBIC)) for each in blots], 0)
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    local = np.stack([(x - WIDTH / 2) / FOCAL, (HEIGHT / 2 - y) / FOCAL, -np.ones_like(x)], -1)
    for angle in np.linspace(0.3, 1.25, count):
        view = [[3 * np.cos(angle), 3 * np.sin(angle), 1.5 + 0.3 * np.sin(5 * angle)], [0.3, 0.3, 0.5], [0, 0, 1]]
        pose = looking_at(*torch.tensor(view)).numpy()
        rays = local @ pose[:, :3].T
        distances = np.where(rays < 0, -pose[:, 3] / np.minimum(rays, -1e-9), np.inf)
        hits = pose[:, 3] + distances.min(-1, keepdims=True) * rays
        u, v = ((hits @ np.array(mix) * 130).astype(int) % 1024 for mix in ((1, -1, 0), (-0.6, -0.6, 1.2)))
        yield Image.fromarray(texture[v, u].astype(np.uint8)), pose


if __name__ == "__main__":
    video = imageio_ffmpeg.write_frames(sys.argv[1], (WIDTH, HEIGHT), fps=12, quality=9)
    video.send(None)
    for photo, _ in corner_of_a_room(48):
        video.send(photo.tobytes())
    video.close()
