"""`.nerf`: the quantised field, for `load_scene` and for later exports."""

from pathlib import Path

from hardmine_nerf.export.formats.interface import (
    Format,
    FrameOptions,
    SizeOptions,
    Source,
    start_of,
    unused_when_quantised,
)


def write(source: Source, path: Path, size: SizeOptions, frame: FrameOptions) -> None:
    file = source.scene_file(size.megabytes)
    if frame.capture_coordinates:
        file.header.require_capture_coordinates()
    elif source.options.height_metres:
        file = file._replace(header=file.header.in_coordinates(source.to_upright()))
    elif file.header.is_georeferenced:
        offset = ", ".join(f"{each:.12g}" for each in file.header.centre)
        file = file._replace(header=file.header.without_map_position())
        print(
            f"The capture is geo-referenced, so the file leaves out where it is: ({offset}) becomes the origin. "
            "--capture-coordinates keeps it."
        )
    path.write_bytes(file.to_bytes())


def is_ours(path: Path) -> bool:
    from hardmine_nerf.export.scene_file import MAGIC

    return start_of(path).startswith(MAGIC)


FORMAT = Format(
    ".nerf",
    "the quantised field",
    (SizeOptions, FrameOptions),
    write,
    is_ours,
    scene_flags=("name", "up", "height_metres", "background"),
    unused=unused_when_quantised,
)
