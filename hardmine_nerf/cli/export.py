"""`hardmine-nerf export`: a trained scene as a file that others can open."""

from pathlib import Path
from types import SimpleNamespace

from hardmine_nerf.files import require_writable, write_files
from hardmine_nerf.settings import InputError, require_ranges

_ENDINGS = (".html", ".nerf", ".mp4", ".glb")
_MEGABYTES, _UNSHIPPED_MEGABYTES = 3.0, 12.0


def export(
    load_config: Path,
    output: Path,
    megabytes: float | None = None,
    name: str | None = None,
    seconds: float = 6,
    height: int = 480,
    crop: float = 1,
    capture_coordinates: bool = False,
) -> None:
    """Writes a web page, a scene file, a video or a mesh, by the output's ending. It needs no photos.

    Args:
        load_config: A run's config.yml, or a .nerf file.
        output: An .html page, a .nerf scene, an .mp4 video or a .glb mesh.
        megabytes: The most that a run's scene may take. Left out, it is 3, or 0.256 for ensemble-nerf.
        name: The scene's name. Left out, it is the run's experiment name.
        seconds: The video's length.
        height: The video's height in pixels.
        crop: Scales the box that the mesh is cut to, which holds the subject.
        capture_coordinates: Leave the mesh where the capture's poses have it, and not level with y up.
    """
    from hardmine_nerf.cli.trained_runs import open_trained_run
    from hardmine_nerf.export.compression.packing import pack
    from hardmine_nerf.export.compression.quantised_training import ENSEMBLE_BYTES
    from hardmine_nerf.export.scene_file import read_scene_file

    flags, ending = (
        SimpleNamespace(megabytes=megabytes, seconds=seconds, height=height, crop=crop),
        output.suffix.lower(),
    )
    require_ranges(flags, "", megabytes=(0.01, 200), seconds=(0.05, 600), height=(16, 4320), crop=(0.01, 100))
    if ending not in _ENDINGS or output.is_dir():
        raise InputError(
            f"--output must be a file that ends in {', '.join(_ENDINGS[:-1])} or {_ENDINGS[-1]}, not {output}"
        )
    if not load_config.is_file():
        raise InputError(f"--load-config {load_config} is not a file. It names a run's config.yml, or a .nerf file")
    require_writable(output.parent, named=output)
    if load_config.suffix.lower() == ".nerf":
        if megabytes is not None:
            raise InputError("--megabytes needs a run's config.yml, as a .nerf file is already rounded")
        file = read_scene_file(load_config)
    else:
        run = open_trained_run(load_config)
        usual = ENSEMBLE_BYTES / 1e6 if run.method == "ensemble-nerf" else _MEGABYTES
        megabytes = megabytes or (usual if ending in (".html", ".nerf") else _UNSHIPPED_MEGABYTES)
        file = pack(run.scene, run.training_cameras, round(megabytes * 1e6), run.grading)
        name = run.name if name is None else name
    if name is not None:
        file = file._replace(
            header=file.header.model_copy(update={"name": name[:200].encode(errors="replace").decode()})
        )

    if ending == ".mp4":
        from hardmine_nerf.export.formats.video import write_video

        write_video(file, output, seconds, height)
    elif ending == ".glb":
        from hardmine_nerf.export.formats.mesh import mesh_bytes

        write_files(output.parent, {output.name: mesh_bytes(file, crop, capture_coordinates)})
    else:
        from hardmine_nerf.export.formats.web_page import page_bytes

        write_files(output.parent, {output.name: page_bytes(file) if ending == ".html" else file.to_bytes()})
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.2f} MB).")
