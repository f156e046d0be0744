"""Makes ns-eval, ns-render and ns-export check their outputs before the work, and replace each whole or not at all.

They write the files themselves, so their modules are given other writers, once they have opened a run of ours.
"""

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import mediapy

from hardmine_nerf.export.formats.video import video_writer
from hardmine_nerf.files import replacing, require_writable
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.errors import explained
from hardmine_nerf.studio.eval.pictures import banded_colormaps
from hardmine_nerf.studio.patches.commands import Tool


def guard_outputs(tool: Tool) -> None:
    if guard := {"eval": _guard_eval, "render": _guard_render, "exporter": _guard_export}.get(tool.name):
        guard(tool.flags, tool.namespace)


def whole(write: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose first argument is the file. Open3D's return False for a failure."""

    @wraps(write)
    def write_whole(path: Path | str, *arguments: Any, **options: Any) -> Any:
        with explained(), replacing(Path(path)) as partial:
            if (result := write(str(partial) if isinstance(path, str) else partial, *arguments, **options)) is False:
                raise OSError("its writer failed")
        return result

    return write_whole


def _opened_whole(open_file: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    def open_whole(path: Path | str, *arguments: Any, **options: Any) -> Iterator[Any]:
        with explained(), replacing(Path(path)) as partial, open_file(partial, *arguments, **options) as file:
            yield file

    return open_whole


def _like(module: Any, **replaced: Any) -> Any:
    return SimpleNamespace(**{**vars(module), **replaced})


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"--output-path {path} is a folder")
    require_writable(path.parent, named=path)


class _WholePath(type(Path())):  # type: ignore[misc]
    def write_text(self, *arguments: Any) -> int:
        return whole(Path.write_text)(Path(self), *arguments)


def _guard_eval(flags: Any, namespace: dict[str, Any]) -> None:
    if flags.output_path.suffix != ".json":
        raise InputError(f"--output-path must end in .json, not {flags.output_path}")
    _require_file(flags.output_path)
    if flags.render_output_path is not None:
        require_writable(flags.render_output_path)
    flags.output_path = _WholePath(flags.output_path)


def _guard_render(flags: Any, namespace: dict[str, Any]) -> None:
    form = getattr(flags, "output_format", None)
    if form == "video":
        _require_file(flags.output_path)
    else:
        require_writable(flags.output_path.with_suffix("") if form == "images" else flags.output_path)
    namespace["media"] = _like(mediapy, write_image=whole(mediapy.write_image), VideoWriter=_video_writer)
    namespace["gzip"], namespace["colormaps"] = _like(gzip, open=_opened_whole(gzip.open)), banded_colormaps()


@contextmanager
def _video_writer(path: Path, **options: Any) -> Iterator[Any]:
    with explained(), video_writer(path, **options) as video:
        yield video


def _guard_export(flags: Any, namespace: dict[str, Any]) -> None:
    import open3d
    from nerfstudio.exporter import texture_utils, tsdf_utils

    def write_tsdf_mesh(mesh: Any, filename: str) -> None:
        with explained(), replacing(Path(filename)) as partial:
            try:
                stock_tsdf_mesh(mesh, str(partial))
            except Exception as error:  # PyMeshLab has a class of its own, whose last line is the cause.
                raise OSError(str(error).strip().rpartition("\n")[2]) from error

    def export_tsdf_mesh(*arguments: Any, **options: Any) -> None:
        with mock.patch.object(tsdf_utils.TSDF, "export_mesh", staticmethod(write_tsdf_mesh)):
            tsdf_utils.export_tsdf_mesh(*arguments, **options)

    def export_textured_mesh(*arguments: Any, **options: Any) -> None:
        """Its three files only fit each other, so none is replaced until all are written."""
        with explained(), ExitStack() as stack:

            def staged(write: Callable[..., Any]) -> Callable[..., Any]:
                return lambda path, *rest, **named: write(stack.enter_context(replacing(Path(path))), *rest, **named)

            media = _like(mediapy, write_image=staged(mediapy.write_image))
            with mock.patch.multiple(texture_utils, create=True, open=staged(open), media=media):
                texture_utils.export_textured_mesh(*arguments, **options)

    require_writable(flags.output_dir)
    stock_tsdf_mesh, old, new = tsdf_utils.TSDF.export_mesh, open3d.io, open3d.t.io
    namespace["o3d"] = _like(
        open3d,
        io=_like(
            old, write_point_cloud=whole(old.write_point_cloud), write_triangle_mesh=whole(old.write_triangle_mesh)
        ),
        t=_like(open3d.t, io=_like(new, write_point_cloud=whole(new.write_point_cloud))),
    )
    namespace["open"] = _opened_whole(open)
    namespace["tsdf_utils"] = _like(tsdf_utils, export_tsdf_mesh=export_tsdf_mesh)
    namespace["texture_utils"] = _like(texture_utils, export_textured_mesh=export_textured_mesh)
