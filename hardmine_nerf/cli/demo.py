"""`hardmine-nerf demo`: from nothing to a trained scene, through the commands that a user would type."""

import io
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from datetime import datetime
from pathlib import Path

from hardmine_nerf.export.formats.page import is_ours as is_our_page
from hardmine_nerf.files import OwnFiles, require_replaceable, require_writable

_PICTURE = "truth_beside_render.png"


def demo(
    output_dir: Path = Path("outputs/demo"), max_seconds: float = 60, size: int = 200, overwrite: bool = False
) -> int:
    """Generates a small scene, trains it, scores it, and saves a picture and a web page of it.

    Args:
        output_dir: Where the scene, the run, the picture and the page go.
        max_seconds: Training time. The page's splats are refined for half as long again.
        size: Width and height of the generated images.
        overwrite: Replace files in that folder even if they are not an earlier demo's.
    """
    import numpy as np
    from PIL import Image

    from hardmine_nerf.demo.scene import write_scene

    if size < 16:
        print(f"Error: --size must be at least 16, not {size}.", file=sys.stderr)
        return 2
    scene, stamp = output_dir / "scene", datetime.now().strftime("%Y-%m-%d_%H%M%S")
    own, page = OwnFiles(output_dir, overwrite), output_dir / "scene.html"
    require_writable(output_dir, 1)
    require_replaceable(page, is_our_page, overwrite)
    own.require_replaceable([_PICTURE, "scene/transforms.json"])
    print(f"Generating the scene in {scene} ...", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_scene(Path(scratch, "scene"), size=size)
        own.write({each.relative_to(scratch).as_posix(): each.read_bytes() for each in Path(scratch).rglob("*.*")})
    train = [
        "--max-seconds",
        max_seconds,
        "--output-dir",
        output_dir,
        "--experiment-name",
        "runs",
        "--timestamp",
        stamp,
    ]
    run = output_dir / "runs" / "hardmine-ngp" / stamp
    config, scores, renders = run / "config.yml", run / "scores.json", run / "renders"
    export = ["--output", page, "--name", "Still life", "--max-seconds", max_seconds / 2, *["--overwrite"] * overwrite]
    # Nerfstudio's commands warn of torch's deprecations on import, before any code of ours can filter them.
    environment = {"PYTHONWARNINGS": "ignore::FutureWarning", **os.environ}
    for command in (
        _command("ns-train", "hardmine-ngp", *train, "blender-data", "--data", scene),
        _command("ns-eval", "--load-config", config, "--output-path", scores, "--render-output-path", renders),
        _command("hardmine-nerf", "export", run, *export),
    ):
        print(f"\n$ {shlex.join(command)}", flush=True)
        if status := subprocess.run(command, env=environment).returncode:
            return status
    pairs = [np.asarray(Image.open(path)) for path in sorted(renders.glob("eval_img_*.png"))[:3]]
    Image.fromarray(np.concatenate(pairs)).save(picture := io.BytesIO(), "png")
    own.write({_PICTURE: picture.getvalue()})
    results = json.loads(scores.read_text())["results"]
    print(
        "\nOn views that training never saw:",
        ", ".join(f"{name.upper()} {results[name]:.3f}" for name in ("psnr", "ssim", "lpips") if name in results),
    )
    print(f"Truth beside render: {output_dir / _PICTURE}")
    print(f"To look around, open this page in a browser: {page.absolute()}")
    print("For a scene of your own: hardmine-nerf scan VIDEO")
    return 0


def _command(name: str, *arguments: object) -> list[str]:
    """From this environment, which need not be activated."""
    beside = Path(sysconfig.get_path("scripts")) / name
    return [str(beside) if beside.exists() else name, *map(str, arguments)]
