"""A scene as a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import mediapy
from rich.progress import track

from hardmine_nerf.export.camera_paths import camera_path
from hardmine_nerf.export.frames import FrameRenderer
from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.files import replacing
from hardmine_nerf.geometry.staging import Stage

FRAMES_PER_SECOND = 24


def write_video(file: SceneFile, path: Path, seconds: float, height: int) -> None:
    """4:3, in the H.264 that every player takes."""
    renderer, (width, height) = FrameRenderer(file), (height * 2 // 3 * 2, height // 2 * 2)
    poses = camera_path(Stage.of(file.poses), max(round(seconds * FRAMES_PER_SECOND), 2))
    mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())
    options = {"fps": FRAMES_PER_SECOND, "crf": 20, "ffmpeg_args": ["-movflags", "+faststart"]}
    with video_writer(path, shape=(height, width), **options) as video:
        for pose in track(poses, "Rendering", transient=True):
            video.add_image(renderer.render(pose, renderer.intrinsics(width, height), width, height).colour)


@contextmanager
def video_writer(path: Path, **options: Any) -> Iterator[Any]:
    """Mediapy's, for a file that is replaced whole or not at all."""
    with replacing(path) as partial:
        try:
            with mediapy.VideoWriter(partial, **options) as video:
                yield video
        except RuntimeError as error:
            _, names_file, complaint = str(error).partition(f"{partial}':")
            if not names_file:
                raise
            raise OSError(" ".join(complaint.split())[-200:] or "ffmpeg was stopped") from error
