#!/usr/bin/env python
"""Scores federated-nerf against centralised training, lone clients and dense averaging, and plots PSNR against bytes.

Every run takes a fixed number of steps, so several may run at once. Each writes its own JSON file, and the table and
the plot take in all that the output folder holds.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Literal, get_args

import psutil
import tyro
from bare_runs import Scorer, new_learner, read_splits, train

from hardmine_nerf.captures.views import View, load_views
from hardmine_nerf.federated.agreement import agree
from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.grid import LOG2_TABLE_SIZE, GridPlan, renderable
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.ray_transport import RayTransport
from hardmine_nerf.federated.schedule import progress_at
from hardmine_nerf.federated.settings import CodecSettings, FederationSettings
from hardmine_nerf.federated.transport import LocalTransport
from hardmine_nerf.mining.budget import Budget
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.radiance.space import fit_space
from hardmine_nerf.settings import InputError

Variant = Literal["centralised", "sparse", "dense", "low-rank", "quarter", "sectors", "lone", "32-clients", "killed"]

_SEED, _CURVE_POINTS = 42, 2
_CODECS = {"dense": CodecSettings("dense"), "low-rank": CodecSettings(mlp_rank=8)}
_STEP_SHARES = {"quarter": 1 / 4, "32-clients": 1 / 8}


def main(
    scene: tyro.conf.Positional[Path],
    variants: tuple[Variant, ...] = get_args(Variant),
    steps: int = 6000,
    stride: int = 4,
    output_dir: Path = Path("outputs/benchmark-federated"),
) -> None:
    """Args:
    scene: A Blender scene, or a folder with a transforms.json.
    variants: All have 4 interleaved clients, 20 rounds and the sparse codec, but for what their name says. lone is
        the best client of sectors by itself. quarter and 32-clients take a quarter and an eighth of the steps.
        killed runs on Ray, and one actor gets SIGKILL halfway.
    steps: Of centralised training, and of each client.
    stride: Score every so-manieth row and column.
    output_dir: Where the results go.
    """
    if steps < 160 or stride < 1:
        sys.exit("Error: --steps must be at least 160, and --stride at least 1.")
    try:
        views, held_back = read_splits(scene)
    except InputError as error:
        sys.exit(f"Error: {error}.")
    output_dir.mkdir(parents=True, exist_ok=True)
    backend, scorer = choose_backend("auto"), Scorer(held_back, stride)
    for variant in variants:
        method = _alone if variant in ("centralised", "lone") else _federated
        result = {
            "scene": scene.name,
            "variant": variant,
            "steps": steps,
            **method(variant, views, backend, scorer, steps),
        }
        (output_dir / f"{scene.name}-{variant}-{steps}.json").write_text(json.dumps(result, indent=1))
        print(json.dumps(result), flush=True)
    _report([json.loads(path.read_text()) for path in sorted(output_dir.glob("*.json"))], output_dir)


def _alone(variant: str, views: list[View], backend: Backend, scorer: Scorer, steps: int) -> dict[str, Any]:
    """Centralised training costs each client its image files."""
    space, scores = fit_space(load_views(views)), []
    for own in [views] if variant == "centralised" else split(views, "sectors", 4):
        learner = new_learner(load_views(own), backend, MiningSettings(), _SEED, space)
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
    coordinator.admit(coordinator.drawn_clients())
    curve, seconds, peak = [], 0.0, 0
    for index in range(settings.rounds):
        if variant == "killed" and index == settings.rounds // 2:
            os.kill(transport.process_id(1), signal.SIGKILL)
        start, end = (progress_at(each, settings.rounds, warms_up=True) for each in (index, index + 1))
        began = time.perf_counter()
        coordinator.play_round(max(round(end * steps) - round(start * steps), 1), start, end)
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


def _report(results: list[dict[str, Any]], folder: Path) -> None:
    from matplotlib.figure import Figure

    lines = ["| Scene | Steps | Variant | PSNR | MB up | MB down |", "|---" * 6 + "|"]
    panels = sorted({(each["scene"], each["steps"]) for each in results})
    figure = Figure(figsize=(5 * len(panels), 3.8), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for each in (each for each in results if (each["scene"], each["steps"]) == panel):
            figures = (f"{value:.2f}" for value in (each["psnr"], each["up"] / 1e6, each["down"] / 1e6))
            lines.append(f"| {panel[0]} | {panel[1]} | {each['variant']} | {' | '.join(figures)} |")
            if each["variant"] == "lone":
                axes.axhline(each["psnr"], color="grey", linestyle=":", label="lone")
            else:
                axes.plot(
                    *zip(*((sent / 1e6, psnr) for sent, psnr in each["curve"]), strict=True),
                    "o-",
                    label=each["variant"],
                )
        axes.set(
            title=f"{panel[0]}, {panel[1]} steps", xscale="log", xlabel="MB a client, up and down", ylabel="PSNR (dB)"
        )
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    (folder / "results.md").write_text("\n".join([*lines, ""]))
    figure.savefig(folder / "results.png", dpi=100)
    print(f"Wrote results.md and results.png in {folder}.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
