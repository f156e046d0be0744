#!/usr/bin/env python
"""Scores federated-nerf against centralised training, lone clients and dense averaging, and plots PSNR against bytes.

Every run takes a fixed number of steps, so several may run at once.
"""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Literal, get_args

import psutil
import tyro
from bare_runs import Scorer, new_learner, read_splits
from results_page import OUTPUTS, publish

from hardmine_nerf.captures.views import View, load_views, points_of
from hardmine_nerf.federated.agreement import agree
from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.grid import LOG2_TABLE_SIZE, GridPlan, renderable
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.ray_transport import RayTransport
from hardmine_nerf.federated.schedule import progress_at
from hardmine_nerf.federated.settings import CodecSettings, FederationSettings
from hardmine_nerf.federated.transport import LocalTransport
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.radiance.space import locate_scene
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.loop import train

Variant = Literal["centralised", "sparse", "dense", "quarter", "sectors", "lone", "32-clients", "killed"]

_SEED, _CURVE_POINTS = 42, 2
_CODECS = {"dense": CodecSettings("dense")}
_STEP_SHARES = {"quarter": 1 / 4, "32-clients": 1 / 8}


def main(
    scene: tyro.conf.Positional[Path],
    variants: tuple[Variant, ...] = get_args(Variant),
    steps: int = 6000,
    stride: int = 4,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    scene: A Blender scene, or a folder with a transforms.json.
    variants: All have 4 interleaved clients, 20 rounds and the sparse codec, but for what their name says. lone is
        the best client of sectors by itself. quarter and 32-clients take a quarter and an eighth of the steps.
        killed runs on Ray, and one actor gets SIGKILL halfway.
    steps: Of centralised training, and of each client.
    stride: Score every so-manieth row and column.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    if steps < 160 or stride < 1:
        sys.exit("Error: --steps must be at least 160, and --stride at least 1.")
    try:
        views, held_back = read_splits(scene)
    except InputError as error:
        sys.exit(f"Error: {error}.")
    backend, scorer = choose_backend("auto"), Scorer(held_back, stride)
    for variant in variants:
        figures = (_alone if variant in ("centralised", "lone") else _federated)(variant, views, backend, scorer, steps)
        publish(output_dir, "federation", {"scene": scene.name, "steps": steps, "variant": variant}, figures)


def _alone(variant: str, views: list[View], backend: Backend, scorer: Scorer, steps: int) -> dict[str, Any]:
    """Centralised training costs each client its image files."""
    space, scores = locate_scene(load_views(views), points_of(views))[0], []
    for own in [views] if variant == "centralised" else split(views, "sectors", 4):
        learner = new_learner(load_views(own), backend, MiningSettings(), _SEED, space, points_of(own))
        train(learner, Budget(steps))
        scores.append(scorer(learner.parts.scene))
    sent = sum(view.file.image.stat().st_size for view in views) / 4 if variant == "centralised" else 0
    return {"psnr": max(scores), "all_psnr": scores, "up": sent, "down": 0, "curve": [(sent, max(scores))]}


def _federated(variant: str, views: list[View], backend: Backend, scorer: Scorer, steps: int) -> dict[str, Any]:
    settings, steps = FederationSettings(), round(steps * _STEP_SHARES.get(variant, 1))
    sources: Any = split(
        views, "sectors" if variant == "sectors" else "interleave", 32 if variant == "32-clients" else 4
    )
    transport: Any = RayTransport(sources, "auto", None) if variant == "killed" else LocalTransport(sources, backend)
    agreement = agree(transport, "auto", settings.deadline)
    scene = Scene(SceneSettings(log2_table_size=LOG2_TABLE_SIZE), agreement.space, backend, _SEED)
    codec = _CODECS.get(variant, CodecSettings())
    plan = GridPlan(
        agreement.space, agreement.allowed_cells, scene.recipe, MiningSettings(), "off", False, codec, _SEED
    )
    coordinator = Coordinator(settings, plan, transport, agreement.views, _SEED, print)
    curve, seconds, peak = [], 0.0, 0
    for index in range(settings.rounds):
        if variant == "killed" and index == settings.rounds // 2:
            os.kill(transport.process_id(1), signal.SIGKILL)
        start, end = (progress_at(each, settings.rounds, warms_up=True) for each in (index, index + 1))
        clients, began = coordinator.admit(), time.perf_counter()
        coordinator.play_round(clients, max(round(end * steps) - round(start * steps), 1), start, end)
        seconds, peak = seconds + time.perf_counter() - began, max(peak, psutil.Process().memory_info().rss)
        means = {
            way: sum(vars(each)[way] for each in coordinator.traffic) / len(sources) for way in ("up", "down", "dense")
        }
        if (index + 1) % (settings.rounds // _CURVE_POINTS) == 0:
            curve.append(
                (means["up"] + means["down"], scorer(renderable(scene, coordinator.model, agreement.allowed(), end)))
            )
    transport.close()
    overhead = None if variant == "killed" else 1 - coordinator.local_seconds / seconds
    files = sum(agreement.file_bytes) / len(sources)
    return {
        "psnr": curve[-1][1],
        **means,
        "files": files,
        "overhead": overhead,
        "resident_mb": peak / 1e6,
        "curve": curve,
    }


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
