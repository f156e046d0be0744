"""A scene as a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mediapy

from hardmine_nerf.files import replacing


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
