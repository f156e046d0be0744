#!/usr/bin/env python
"""Times `hardmine-nerf export` as typed, and scores what it makes. Run nothing else meanwhile."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import tyro
from results_page import OUTPUTS, publish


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
    tyro.extras.subcommand_cli_from_dict({"files": files, "splats": splats}, description=__doc__)
