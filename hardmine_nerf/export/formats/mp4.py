"""`.mp4`: a flight through the scene, in the H.264 that every player takes."""

import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hardmine_nerf.export.formats.interface import MAKER, Format, PictureOptions, Source, unused_without_splats
from hardmine_nerf.settings import require_ranges
from hardmine_nerf.splats.settings import SplatSettings

_MARK = (8 + len(MAKER)).to_bytes(4, "big") + b"free" + MAKER.encode()
"""A last box that players skip. An editor drops it, where it would copy a tag into the user's own cut."""


@dataclass(frozen=True)
class VideoOptions:
    """Videos."""

    seconds: float | None = None
    """The video's length. Left out, an orbit takes 6, and a tour as long as it needs, up to 20."""

    def __post_init__(self) -> None:
        require_ranges(self, "", seconds=(0.05, 600))


def write(source: Source, path: Path, options: VideoOptions, picture: PictureOptions, settings: SplatSettings) -> None:
    from rich.progress import track

    from hardmine_nerf.export.camera_paths import FRAMES_PER_SECOND, camera_path
    from hardmine_nerf.export.frames import intrinsics_of
    from hardmine_nerf.export.splat_frames import SplatRenderer, depth_seen

    renderer = SplatRenderer(source.splats(settings)) if source.method else source.field()
    width, height = (side // 2 * 2 for side in picture.size(source))  # Chroma comes in pairs.
    poses = camera_path(renderer.stage, options.seconds, partial(depth_seen, renderer))
    lens = intrinsics_of(renderer.stage.tan_half_fov, width, height)
    colours = (renderer.render(pose, lens, width, height).colour for pose in track(poses, "Rendering", transient=True))
    encode(((255 * each + 0.5).astype("uint8").tobytes() for each in colours), width, height, FRAMES_PER_SECOND, path)


def encode(frames: Iterable[bytes], width: int, height: int, rate: int, path: Path) -> None:
    """From rows of 8-bit RGB. Left alone, ffmpeg would convert by BT.601 and not say so, and players assume BT.709."""
    import imageio_ffmpeg

    words = f"""-v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -
        -vf scale=out_color_matrix=bt709:out_range=tv:flags=accurate_rnd,format=yuv420p
        -colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv
        -c:v libx264 -preset faster -crf 20 -movflags +faststart -f mp4"""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *words.split(), str(path)]
    with tempfile.TemporaryFile() as log:
        ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        assert ffmpeg.stdin is not None
        try:
            with suppress(BrokenPipeError), ffmpeg.stdin:
                ffmpeg.stdin.writelines(frames)
            ffmpeg.wait()
        finally:
            ffmpeg.kill()
        log.seek(0)
        # Some versions exit with 0 after a failed write.
        if (complaint := " ".join(log.read().decode(errors="replace").split())) or ffmpeg.returncode:
            raise OSError(complaint[-200:] or "ffmpeg was stopped")
    with path.open("ab") as file:
        file.write(_MARK)


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_MARK), 0))
        return file.read() == _MARK


FORMAT = Format(
    ".mp4",
    "a video",
    (VideoOptions, PictureOptions, SplatSettings),
    write,
    is_ours,
    scene_flags=("up", "subject", "background"),
    unused=unused_without_splats,
)
