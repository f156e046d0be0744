#!/usr/bin/env python
"""Measures splats against the field that they are made from. Run nothing else meanwhile."""

import shlex
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tyro
from results_page import OUTPUTS, publish
from trainer_runs import for_benchmark, in_own_process, parse_command

from hardmine_nerf.cli.splats import open_photos
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.splats import store
from hardmine_nerf.splats.photos import Photos, with_cuts
from hardmine_nerf.splats.relocation import Population
from hardmine_nerf.splats.run import Plan, refine
from hardmine_nerf.splats.scoring import field_painter, score, splat_painter
from hardmine_nerf.splats.settings import DEFAULT_SPLATS, SplatSettings

_TIMED_VIEWS, _ROUNDS = 6, 3


def quality(
    scenes: tyro.conf.Positional[list[Path]],
    field_seconds: float = 60,
    splat_seconds: float = 60,
    max_splats: int = DEFAULT_SPLATS,
    race: bool = True,
    scale: float = 1.0,
    runs: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """Trains a field, refines its splats, and scores them on whole eval views.

    Args:
        scenes: Capture folders.
        field_seconds: Of the field that seeds the splats.
        splat_seconds: Of refining.
        max_splats: Their limit.
        race: Also train a field alone, for both times together.
        scale: Of the photos, for training and for scoring.
        runs: A folder that keeps the runs, with their splats.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for scene in scenes:
        with tempfile.TemporaryDirectory() as scratch:
            figures: dict[str, Any] = {}
            if race:
                alone = _train(scene, field_seconds + splat_seconds, scale, Path(scratch))
                figures["field alone"] = in_own_process("scoring", partial(_score_field, alone))
            config = _train(scene, field_seconds, scale, runs or Path(scratch))
            settings = SplatSettings(splat_seconds, None, max_splats)
            figures |= in_own_process("refining", partial(_refine_and_score, config, settings))
        key = {"scene": scene.name, "field_seconds": field_seconds, "splat_seconds": splat_seconds}
        publish(output_dir, "splats", key, figures)


def speed(config: tyro.conf.Positional[Path], output_dir: Path = OUTPUTS) -> None:
    """Times a frame of the splats and one of their field.

    Args:
        config: Of a run with kept splats.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    run = open_trained_run(config)
    photos, kept = open_photos(run, config)[0], store.find(config.parent, store.field_digest(run.scene), None)
    assert photos and kept, "the run needs its photos and its splats"
    some = slice(None, None, -(-len(photos.views) // _TIMED_VIEWS))
    few = Photos(photos.views[some], photos.log_gains[some])
    views, painter = list(with_cuts(few.views)), field_painter(run.scene)
    blocks, rasteriser = Population.of(kept.splats).blocks, Rasteriser()
    jobs: dict[str, Callable[[], Any]] = {
        "frame": lambda: [rasteriser.draw(blocks, cuts[0].posed(view.pose, 0.01)) for view, cuts in views],
        "field's frame": lambda: [painter(*view) for view in views],
    }
    rounds = [{name: _seconds(job) / len(views) for name, job in jobs.items()} for _ in range(_ROUNDS + 1)][1:]
    figures = {name: statistics.median(each[name] for each in rounds) for name in jobs}
    size = f"{few.views[0].lens.width} x {few.views[0].lens.height}"
    publish(output_dir, "splat-speed", {"scene": run.name}, {**figures, "splats": kept.splats.size, "size": size})


def _train(scene: Path, seconds: float, scale: float, folder: Path) -> Path:
    return in_own_process(f"training on {scene}", partial(_trained_config, scene, seconds, scale, folder))


def _trained_config(scene: Path, seconds: float, scale: float, folder: Path) -> Path:
    flags = f"--max-seconds {seconds} --pipeline.datamanager.camera-res-scale-factor {scale}"
    config = for_benchmark(parse_command(scene.resolve(), "hardmine-ngp", *shlex.split(flags)), folder.resolve())
    trainer = config.setup()
    trainer.setup()
    trainer.train()
    return config.get_base_dir() / "config.yml"


def _score_field(config: Path) -> Any:
    run = open_trained_run(config)
    held_back = open_photos(run, config)[1]
    assert held_back, "the capture needs eval views"
    return score(field_painter(run.scene), held_back, run.training_cameras.background)


def _refine_and_score(config: Path, settings: SplatSettings) -> dict[str, Any]:
    run = open_trained_run(config)
    (photos, held_back), background = open_photos(run, config), run.training_cameras.background
    assert held_back, "the capture needs eval views"
    plan = Plan.of(settings, None, store.field_digest(run.scene))
    made = refine(plan, run.scene, run.training_cameras, photos, _ignore, _ignore)
    store.save(made, config.parent)
    scores, lens = score(splat_painter(made.splats, run.scene), held_back, background), held_back.views[0].lens
    eval_views = f"{len(held_back.views)} of {lens.width} x {lens.height}"
    return {"splats": scores, "count": made.splats.size, "steps": made.budget.steps, "eval_views": eval_views}


def _seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _ignore(*_: Any) -> None:
    pass


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"quality": quality, "speed": speed}, description=__doc__)
