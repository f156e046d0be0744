#!/usr/bin/env python
"""Times `hardmine-nerf export` as typed, and scores what it makes. Run nothing else meanwhile."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import tyro
from page_driver import open_page, picture, timed_frame
from results_page import OUTPUTS, publish

from hardmine_nerf import load_scene

_PAGE_SIZE = (320, 240)
_FIRST_FRAME = (
    "import sys, hardmine_nerf as h; s = h.load_scene(sys.argv[1]); s.render(*s.opening_view(320, 240), 320, 240)"
)
_COUNTING_READS = {
    "out vec4 pixel;": "out vec4 pixel; int reads = 0;\n#define texelFetch(a, b, c) (reads++, texelFetch(a, b, c))",
    "pixel = vec4(light + transmittance * BACKGROUND, 1.0);": "pixel = vec4(reads >> 8, reads & 255, 0, 255) / 255.0;",
}
_EDITING_SHADERS = f"""const {{ shaderSource }} = WebGL2RenderingContext.prototype;
WebGL2RenderingContext.prototype.shaderSource = function (shader, text) {{
  const edits = Object.entries({json.dumps(_COUNTING_READS)});
  shaderSource.call(this, shader, edits.reduce((source, edit) => source.replace(...edit), text));
}};"""


def _timed(*words: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout


def files(config: tyro.conf.Positional[Path], stride: int = 4, output_dir: Path = OUTPUTS) -> None:
    """Args:
    config: Of a finished run.
    stride: The scores use every stride-th row and column of the eval views.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    with tempfile.TemporaryDirectory() as scratch:
        scene, page = Path(scratch, "scene.nerf"), Path(scratch, "scene.html")
        seconds = _timed("hardmine-nerf", "export", "--load-config", config, "--output", scene)[0]
        _timed("hardmine-nerf", "export", "--load-config", scene, "--output", page)
        figures = {"time": seconds, "megabytes": [each.stat().st_size / 1e6 for each in (scene, page)]}
        key, scores = _scores(config, scene, stride)
    publish(output_dir, "exports", key, {**figures, "psnr": scores})


def splats(config: tyro.conf.Positional[Path]) -> None:
    """Args:
    config: Of a finished run. Its splats are refined first if it has none, and that is not timed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        _timed("hardmine-nerf", "export", "--load-config", config, "--output", Path(scratch, "first.ply"))
        for output in (Path(scratch, f"scene.{ending}") for ending in ("html", "ply", "spz", "mp4")):
            seconds = _timed("hardmine-nerf", "export", "--load-config", config, "--output", output)[0]
            print(f"{output.suffix}: {output.stat().st_size / 1e6:.2f} MB in {seconds:.1f} s")


def viewing(scene: tyro.conf.Positional[Path], output_dir: Path = OUTPUTS) -> None:
    """Args:
    scene: A .nerf file. Its page needs Chromium, and Playwright from the extra [test].
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    figures = {"first_frame": statistics.median(_timed(sys.executable, "-c", _FIRST_FRAME, scene)[0] for _ in range(3))}
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "scene.html")
        _timed("hardmine-nerf", "export", "--load-config", scene, "--output", page)
        with open_page(page, *_PAGE_SIZE) as tab:
            figures["page_time"], shown = timed_frame(tab), picture(tab)
        with open_page(page, *_PAGE_SIZE, first=_EDITING_SHADERS) as tab:
            figures["reads"] = float((picture(tab) @ (256, 1, 0)).mean())
    loaded = load_scene(scene)
    misses = loaded.render(*loaded.opening_view(*_PAGE_SIZE), *_PAGE_SIZE).colour - shown / 255
    publish(
        output_dir, "viewing", {"scene": loaded.name}, {**figures, "psnr": -10 * np.log10(np.square(misses).mean())}
    )


@torch.no_grad()
def _scores(config: Path, scene: Path, stride: int) -> tuple[dict[str, str], list[float]]:
    """Of the checkpoint, and of the same model with the file's values."""
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.
    from nerfstudio.utils.eval_utils import eval_setup
    from trainer_runs import score_views

    from hardmine_nerf.export.scene_file import read_scene_file

    run, pipeline, _, _ = eval_setup(config)
    before = score_views(pipeline, pipeline.datamanager.eval_dataset, stride)
    file, field = read_scene_file(scene), pipeline.model.scene.field
    field.table.copy_(file.table.values(field.layout, torch.zeros(field.table.shape)))
    field.weights.copy_(file.mlp_params)
    after = score_views(pipeline, pipeline.datamanager.eval_dataset, stride)
    return {"scene": run.experiment_name, "method": run.method_name, "seconds": run.max_seconds}, [before, after]


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"files": files, "splats": splats, "viewing": viewing}, description=__doc__)
