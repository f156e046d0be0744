#!/usr/bin/env python
"""Measures splats against the field that they are made from. Run nothing else meanwhile."""

import shlex
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import tyro
from results_page import OUTPUTS, publish
from trainer_runs import for_benchmark, in_own_process, parse_command

from hardmine_nerf.cli.splats import open_photos
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.splats import store
from hardmine_nerf.splats.photos import Photos, targets_of_photos, with_cuts
from hardmine_nerf.splats.refining import Refiner
from hardmine_nerf.splats.relocation import Population
from hardmine_nerf.splats.run import Plan, refine
from hardmine_nerf.splats.scoring import field_painter, score, splat_painter
from hardmine_nerf.splats.settings import DEFAULT_SPLATS, SplatSettings

_TIMED_VIEWS, _ROUNDS, _SCALING_STEPS = 6, 3, 200


def quality(
    scenes: tyro.conf.Positional[list[Path]],
    field_seconds: float = 60,
    splat_seconds: float = 60,
    max_splats: int = DEFAULT_SPLATS,
    race: bool = True,
    renders: bool = False,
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
        renders: Also refine splats from the field's own renders.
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
            figures |= in_own_process("refining", partial(_refine_and_score, config, settings, renders))
        key = {"scene": scene.name, "field_seconds": field_seconds, "splat_seconds": splat_seconds}
        publish(output_dir, "splats", key, figures)


def speed(config: tyro.conf.Positional[Path], output_dir: Path = OUTPUTS) -> None:
    """Times a frame and a full-size step, and how refining grows with the splats and the photos.

    Args:
        config: Of a run with kept splats.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    run = open_trained_run(config)
    photos, kept = open_photos(run, config)[0], store.find(config.parent, store.field_digest(run.scene), None)
    assert photos and kept, "the run needs its photos and its splats"
    some = slice(None, None, -(-len(photos.views) // _TIMED_VIEWS))
    few, own = (
        Photos(photos.views[some], photos.log_gains[some]),
        kept.splats.take(slice(kept.splats.size - kept.backdrop_size)),
    )
    targets, views = list(targets_of_photos(few, run.scene, float("inf"))), list(with_cuts(few.views))

    def frames(painter: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: [painter(*view) for view in views]

    def draws(splats: Splats, threads: int | None = None) -> Callable[[], Any]:
        blocks, rasteriser = Population.of(splats).blocks, Rasteriser(threads)
        return lambda: [rasteriser.draw(blocks, cuts[0].posed(view.pose, 0.01)) for view, cuts in views]

    def steps(threads: int | None = None) -> Callable[[], Any]:
        refiner = Refiner(own, targets, [], own.size, Rasteriser(threads), torch.Generator())
        return lambda: list(map(refiner.step, [0.99] * len(views)))

    jobs = {
        "frame": draws(kept.splats),
        "step": steps(),
        "frame, one thread": draws(kept.splats, 1),
        "step, one thread": steps(1),
    }
    jobs["field's frame"] = frames(field_painter(run.scene))
    rounds = [{name: _seconds(job) / len(views) for name, job in jobs.items()} for _ in range(_ROUNDS + 1)][1:]
    figures: dict[str, Any] = {name: statistics.median(each[name] for each in rounds) for name in jobs}

    def cost(photos: Photos, max_splats: int) -> tuple[float, int]:
        """Of a whole short run. The memory is the peak of NumPy's arrays: the photos, and the kernels' data."""
        plan = Plan.of(SplatSettings(None, _SCALING_STEPS, max_splats), None, "")
        tracemalloc.start()
        seconds = _seconds(partial(refine, plan, run.scene, run.training_cameras, photos, _ignore, _ignore))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    tenth = Photos(
        photos.views[: len(photos.views) // 10 * 10 : 10], photos.log_gains[: len(photos.views) // 10 * 10 : 10]
    )
    base, more_splats, more_photos = cost(tenth, 100_000), cost(tenth, 1_000_000), cost(photos, 100_000)
    for name, more in (("ten times the splats", more_splats), ("ten times the photos", more_photos)):
        figures[name] = [large / small for large, small in zip(more, base, strict=True)]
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


def _refine_and_score(config: Path, settings: SplatSettings, renders: bool) -> dict[str, Any]:
    run = open_trained_run(config)
    (photos, held_back), background = open_photos(run, config), run.training_cameras.background
    assert held_back, "the capture needs eval views"

    def refined(photos: Photos | None) -> store.Refined:
        plan = Plan.of(settings, None, store.field_digest(run.scene))
        return refine(plan, run.scene, run.training_cameras, photos, _ignore, _ignore)

    store.save(made := refined(photos), config.parent)
    painter, lens = splat_painter(made.splats, run.scene), held_back.views[0].lens
    backgrounds = {"splats": background, "over black": torch.zeros(3), "over white": torch.ones(3)}
    figures: dict[str, Any] = {name: score(painter, held_back, colour) for name, colour in backgrounds.items()}
    if renders:
        figures["field"] = score(field_painter(run.scene), held_back, background)
        figures["from renders"] = score(splat_painter(refined(None).splats, run.scene), held_back, background)
    eval_views = f"{len(held_back.views)} of {lens.width} x {lens.height}"
    return {**figures, "count": made.splats.size, "steps": made.budget.steps, "eval_views": eval_views}


def _seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _ignore(*_: Any) -> None:
    pass


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"quality": quality, "speed": speed}, description=__doc__)
