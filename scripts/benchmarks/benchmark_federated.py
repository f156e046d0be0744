#!/usr/bin/env python
"""Scores the federated methods, as ns-train runs them, against centralised training.

Every run takes a fixed number of steps, so several may run at once.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import tyro
from results_page import OUTPUTS, publish
from trainer_runs import final_scores, for_benchmark, held_back_dataset, in_own_process, parse_command, score_views

Variant = Literal[
    "centralised",
    "same-table",
    "equal-work",
    "sectors",
    "sectors-4x",
    "32-clients",
    "dense",
    "distil",
    "distil-16",
    "distil-16-4x",
]
PaperVariant = Literal["centralised", "low-rank", "dense", "low-rank-sectors", "dense-sectors"]

_ROUNDS = 20
_SECTORS = "--pipeline.partition sectors"
_DISTIL = f"{_SECTORS} --pipeline.aggregation distil"
_VARIANTS = {
    "equal-work": (1 / 4, ""),
    "sectors": (1 / 4, _SECTORS),
    "sectors-4x": (1, _SECTORS),
    "32-clients": (1 / 8, "--pipeline.clients 32"),
    "dense": (1 / 4, f"--pipeline.codec dense --pipeline.rounds {_ROUNDS}"),
    "distil": (1 / 4, _DISTIL),
    "distil-16": (1 / 16, f"{_DISTIL} --pipeline.clients 16"),
    "distil-16-4x": (1 / 4, f"{_DISTIL} --pipeline.clients 16"),
}
"""A client's share of the centralised steps, and the flags."""
_PAPER_NETWORK = "--pipeline.model.hidden-dim 128 --pipeline.model.coarse-samples 64 --pipeline.model.fine-samples 128"


def grid(
    scene: tyro.conf.Positional[Path],
    variants: tuple[Variant, ...] = ("centralised", "sectors"),
    steps: int = 6000,
    traffic_mb: float | None = None,
    stride: int = 1,
    pictures: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """federated-nerf against hardmine-ngp.

    Args:
        scene: A capture.
        variants: All have 4 interleaved clients that take a quarter of the steps each, but for what their name says.
            A client takes all of the steps in sectors-4x, and an eighth in 32-clients. Those that distil are in
            sectors, and a client takes a sixteenth of the steps in distil-16. same-table is centralised, with the
            smaller table that averaging has.
        steps: Of centralised training.
        traffic_mb: A limit on each client's bytes.
        stride: Score every so-manieth row and column. Only whole views have an SSIM.
        pictures: A folder for each run's eval views, depths, and views from off the cameras' path.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    from hardmine_nerf.federated.grid import LOG2_TABLE_SIZE

    if steps < 8 * _ROUNDS or stride < 1:
        sys.exit(f"Error: --steps must be at least {8 * _ROUNDS}, and --stride at least 1.")
    for variant in variants:
        words, limit = f"hardmine-ngp --max-num-iterations {steps}", None
        if variant == "same-table":
            words += f" --pipeline.model.log2-hashmap-size {LOG2_TABLE_SIZE}"
        elif variant != "centralised":
            (share, flags), limit = _VARIANTS[variant], traffic_mb
            words = f"federated-nerf --pipeline.local-steps {int(share * steps / _ROUNDS)} {flags}"
            words += f" --pipeline.traffic-mb {limit}" if limit else ""
        name = f"{variant}, {limit:g} MB" if limit else variant
        sheet = pictures and pictures / f"{scene.name}-{name}.png"
        figures = in_own_process(name, partial(train_and_score, scene, words.split(), stride, sheet))
        publish(output_dir, "federation", {"scene": scene.name, "steps": steps, "variant": name}, figures)


def paper(
    scene: tyro.conf.Positional[Path],
    variants: tuple[PaperVariant, ...] = ("centralised", "low-rank", "dense"),
    steps: int = 500,
    initial_steps: int = 800,
    rays: int = 256,
    scale: float = 0.5,
    stride: int = 4,
    pictures: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """federated-nerf-lowrank with the published network, scored after a quarter of the rounds and at the end.

    Args:
        scene: A capture.
        variants: dense averages whole matrices. centralised is one such client, with the photos of all four.
        steps: Of each client.
        initial_steps: Of the initial model, which runs in outputs/benchmark share where they can.
        rays: In a step. The paper has 1,024, but in a short run more steps teach more.
        scale: Of the photos.
        stride: Score every so-manieth row and column.
        pictures: A folder for each run's eval views, depths, and views from off the cameras' path.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for variant in variants:
        words = (
            f"federated-nerf-lowrank {_PAPER_NETWORK} --pipeline.datamanager.camera-res-scale-factor {scale} "
            f"--pipeline.initial-steps {initial_steps} --pipeline.local-steps {steps // _ROUNDS} "
            f"--pipeline.factorise {'low-rank' in variant} --pipeline.clients {1 if variant == 'centralised' else 4} "
            f"--pipeline.rays {rays} {_SECTORS if 'sectors' in variant else ''}"
        )
        sheet = pictures and pictures / f"{scene.name}-paper-{variant}.png"
        run = partial(train_and_score, scene, words.split(), stride, sheet, (0, _ROUNDS // 4))
        key = {"scene": scene.name, "steps": steps, "variant": variant}
        publish(output_dir, "low-rank", key, in_own_process(variant, run))


def train_and_score(
    scene: Path, words: list[str], stride: int, sheet: Path | None = None, scored_rounds: tuple[int, ...] = ()
) -> dict[str, Any]:
    """Bytes are means over the clients, but for `most`."""
    import torch
    from contact_sheet import save_contact_sheet

    torch.manual_seed(42)
    OUTPUTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = for_benchmark(parse_command(scene, *words), Path(scratch)).setup()
        trainer.runs_folder = OUTPUTS
        trainer.setup()
        pipeline, take_step, earlier = trainer.pipeline, trainer.train_iteration, []
        dataset = held_back_dataset(trainer.config)

        def scored_step(step: int) -> Any:
            if step in scored_rounds:
                earlier.append(score_views(pipeline, dataset, stride))
            return take_step(step)

        trainer.train_iteration = scored_step
        trainer.train()
    figures: dict[str, Any] = {**final_scores(pipeline, dataset, stride), "earlier": earlier}
    figures |= _distillation_work(pipeline) if hasattr(pipeline, "student") else {"time": pipeline.budget.seconds}
    if sheet:
        save_contact_sheet(pipeline.model, dataset, sheet)
    if hasattr(pipeline, "coordinator"):
        traffic = pipeline.coordinator.traffic
        figures |= {way: fmean(getattr(each, way) for each in traffic) for way in ("up", "down", "dense")}
        figures |= {"most": max(each.up + each.down for each in traffic), "files": fmean(pipeline.agreement.file_bytes)}
        figures["rounds"] = pipeline.coordinator.round
    return figures


def _distillation_work(pipeline: Any) -> dict[str, Any]:
    gathering, student = pipeline.gathering, pipeline.student
    figures = {way: fmean(getattr(each, way) for each in gathering.traffic) for way in ("up", "down")}
    figures |= {"most": max(each.up + each.down for each in gathering.traffic), "files": fmean(pipeline.file_bytes)}
    work = {"pixels": student.rendered_pixels, "rendering": student.rendering_seconds}
    work |= {"steps": student.budget.steps, "training": student.budget.seconds}
    return {**figures, "time": gathering.seconds, "coordinator": work}


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"grid": grid, "paper": paper}, description=__doc__)
