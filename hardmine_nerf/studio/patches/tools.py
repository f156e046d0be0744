"""Nerfstudio's tools check little before their work, and end in tracebacks. These act on a tool's parsed flags."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nerfstudio.utils import install_checks

from hardmine_nerf.files import require_writable
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.datamanager import HardmineDataManager
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.patches.depth_colours import colour_depths_by_quantiles
from hardmine_nerf.studio.patches.point_clouds import bound_point_clouds
from hardmine_nerf.studio.patches.viewer_class import use_own_viewer

_OWN_EXPORTS = {"ExportGaussianSplat": ("splatfacto", "scene.ply"), "ExportMarchingCubesMesh": ("SDF", "scene.glb")}
_VIEWS_NEEDED = {"RenderInterpolated": 2, "SpiralRender": 1}


def prepare_tool(flags: Any) -> None:
    """Before the run is loaded."""
    kind = type(flags).__name__
    if kind in _OWN_EXPORTS:
        models, output = _OWN_EXPORTS[kind]
        command = f"hardmine-nerf export {shlex.quote(str(flags.load_config))} --output {output}"
        raise InputError(f"This export of Nerfstudio's only takes {models} runs. Use `{command}`")
    if kind == "RunViewer":
        use_own_viewer(flags)
        # Its default is to listen on every address, and its flags can't tell that from the same value typed.
        typed = any("websocket-host" in word.replace("_", "-") for word in sys.argv)
        if flags.viewer.websocket_host == "0.0.0.0" and not typed:
            flags.viewer.websocket_host = "127.0.0.1"
    elif kind == "ComputePSNR":
        if flags.output_path.suffix != ".json":
            raise InputError(f"--output-path must end in .json, not {flags.output_path}")
        _require_file(flags.output_path)
        require_writable(flags.render_output_path or flags.output_path.parent)
    elif hasattr(flags, "rendered_output_names"):
        if (form := getattr(flags, "output_format", None)) == "video":
            _require_file(flags.output_path)
        else:
            require_writable(flags.output_path.with_suffix("") if form == "images" else flags.output_path)
        colour_depths_by_quantiles(flags)
        import imageio_ffmpeg
        import mediapy  # Here, as it brings IPython and pyplot.

        # ns-render looks for an ffmpeg on the path, even to write images. It gets the one that our commands use.
        install_checks.check_ffmpeg_installed = lambda: mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())
    elif hasattr(flags, "output_dir"):
        require_writable(flags.output_dir)
        bound_point_clouds(flags)


def needs_no_photos(flags: Any) -> bool:
    return type(flags).__name__ in ("RunViewer", "RenderCameraPath")


def asks_only_for(flags: Any, *outputs: str) -> bool:
    """`ns-render dataset` also takes each output raw, or as the truth."""
    asked = getattr(flags, "rendered_output_names", None)
    return asked is not None and all(name.removeprefix("raw-").removeprefix("gt-") in outputs for name in asked)


def supply_eval_views(flags: Any, manager: HardmineDataManager) -> None:
    """ns-render fails obscurely on too few."""
    kind, views = type(flags).__name__, len(manager.eval_dataset)
    if kind == "DatasetRender" and flags.split != "train" and views == 0:
        raise manager.no_eval_images()
    if views < _VIEWS_NEEDED.get(kind, 0) and getattr(flags, "pose_source", "eval") == "eval":
        say(f"ns-render uses the training cameras: this run has {'one' if views else 'no'} eval view.")
        flags.pose_source = "train"
        manager.eval_dataloader = SimpleNamespace(get_camera=lambda image_idx: (manager.train_dataset.cameras[:1], {}))


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"--output-path {path} is a folder")
    require_writable(path.parent, named=path)
