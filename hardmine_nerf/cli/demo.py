"""`hardmine-nerf demo`: from nothing to a trained scene, through the commands that a user would type."""

import json
import shlex
import subprocess
import sys
import sysconfig
from datetime import datetime
from pathlib import Path


def demo(output_dir: Path = Path("outputs/demo"), max_seconds: float = 60, size: int = 200) -> int:
    """Generates a small scene, trains it, scores it, and saves a picture and a web page of it.

    Args:
        output_dir: Where the scene, the run, the picture and the page go.
        max_seconds: Training time.
        size: Width and height of the generated images.
    """
    import numpy as np
    from PIL import Image

    from hardmine_nerf.demo.scene import write_scene
    from hardmine_nerf.files import replacing

    if size < 16:
        print(f"Error: --size must be at least 16, not {size}.", file=sys.stderr)
        return 2
    scene, stamp = output_dir / "scene", datetime.now().strftime("%Y-%m-%d_%H%M%S")
    print(f"Generating the scene in {scene} ...", flush=True)
    write_scene(scene, size=size)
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
    page = output_dir / "scene.html"
    for command in (
        _command("ns-train", "hardmine-ngp", *train, "blender-data", "--data", scene),
        _command("ns-eval", "--load-config", config, "--output-path", scores, "--render-output-path", renders),
        _command("hardmine-nerf", "export", "--load-config", config, "--output", page, "--name", "Still life"),
    ):
        print(f"\n$ {shlex.join(command)}", flush=True)
        if status := subprocess.run(command).returncode:
            return status
    pairs = [np.asarray(Image.open(path)) for path in sorted(renders.glob("eval_img_*.png"))[:3]]
    with replacing(output_dir / "truth_beside_render.png") as partial:
        Image.fromarray(np.concatenate(pairs)).save(partial)
    results = json.loads(scores.read_text())["results"]
    print(
        "\nOn views that training never saw:",
        ", ".join(f"{name.upper()} {results[name]:.3f}" for name in ("psnr", "ssim", "lpips") if name in results),
    )
    print(f"Truth beside render: {output_dir / 'truth_beside_render.png'}")
    print(f"To look around, open this page in a browser: {page.absolute()}")
    return 0


def _command(name: str, *arguments: object) -> list[str]:
    """From this environment, which need not be activated."""
    beside = Path(sysconfig.get_path("scripts")) / name
    return [str(beside) if beside.exists() else name, *map(str, arguments)]
