#!/usr/bin/env python
"""Trains variants for equal times, one after another, and scores them.

Each run is a fresh process that goes through Nerfstudio's Trainer, as ns-train does. Run nothing else meanwhile.
"""

import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import tyro
from compact_files import through_files
from results_page import OUTPUTS, publish
from trainer_runs import final_scores, for_benchmark, held_back_dataset, in_own_process, parse_command, score_views

Variant = Literal[
    "combined", "off", "paper", "rays", "torch", "nerfacto", "yardstick", "no-points", "release",
    "ensemble", "single", "ensemble-release",
]  # fmt: skip

_CURVE_PIXELS = 100_000
# A full evaluation of these would take hours on a CPU.
_SLOW_PIXELS = {"torch": 100_000, "nerfacto": 10_000}
_COMPACT = {
    "ensemble": "ensemble-nerf",
    "single": "ensemble-nerf --pipeline.members 1",
    "ensemble-release": "ensemble-nerf",
}
_COMMANDS = {
    "torch": "hardmine-ngp --pipeline.model.backend torch",
    **_COMPACT,
    "no-points": "hardmine-ngp",
}


def main(
    scenes: tyro.conf.Positional[list[Path]],
    variants: tuple[Variant, ...] = ("combined", "off"),
    seconds: tuple[float, ...] = (60,),
    seeds: tuple[int, ...] = (42,),
    points: int = 6,
    stride: int = 1,
    scale: float = 1.0,
    flags: str = "",
    yardstick: Path | None = None,
    release: Path | None = None,
    release_flags: str = "",
    table: Literal["speed", "mining", "captures", "stock", "long"] = "speed",
    pictures: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """Args:
    scenes: Capture folders.
    variants: The first four are hardmine-ngp's mining modes, and torch is combined on the torch backend. nerfacto is
        the stock method. no-points is combined without the capture's sparse points, and release is another release's.
        ensemble is ensemble-nerf, single is that with one member, and ensemble-release is another release's: these
        three are scored from their file.
    seconds: Training times. Each is a whole run, with its own schedule.
    seeds: A run for each.
    points: Scores along each curve. All but the last are on a subset of the pixels, and before the rate has decayed.
    stride: The last score uses every stride-th row and column. With 1 it is ns-eval's PSNR and SSIM.
    scale: Of the photos, for training and for scoring.
    flags: More flags for ns-train, in one string after an equals sign: --flags='--pipeline.mining.share 0.2'.
    yardstick: Another trainer's script, for that variant. It takes a scene, --seconds, --stride and --seed, and prints
        JSON with a psnr.
    release: For that variant, a folder that `pip install --no-deps --target` filled.
    release_flags: What that release needs after --flags to load the scene, such as a parser's name and flags.
    table: Where on the page the runs go. A table's runs are compared, so they must be of one machine. long also
        times a frame.
    pictures: A folder for each run's eval views, depths, and views from off the cameras' path.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    for scene in scenes:
        if not scene.exists():
            sys.exit(f"Error: the scene {scene} does not exist.")
    if not all(0 < each < math.inf for each in (*seconds, points, stride, scale)):
        sys.exit("Error: --seconds, --points, --stride and --scale must be positive.")
    if "yardstick" in variants and not (yardstick and yardstick.is_file()):
        sys.exit("Error: that variant needs --yardstick, the path of its script.")
    if any(each.endswith("release") for each in variants) and not (release and (release / "hardmine_nerf").is_dir()):
        sys.exit("Error: that variant needs --release, a folder with hardmine_nerf in it.")
    for scene, length, seed, variant in product(scenes, seconds, seeds, variants):
        sheet = pictures and pictures / f"{scene.name}-{variant}-{length:g}-{seed}.png"
        if variant == "yardstick":
            words = [sys.executable, yardstick, scene, "--seconds", length, "--stride", stride, "--seed", seed]
            printed = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout
            figures = {"psnr": json.loads(printed)["psnr"]}
        else:
            own = {"release": release_flags, "no-points": "hardmine-data --load-3D-points False"}.get(variant, "")
            settings = (length, points, stride, scale, seed, f"{flags} {own}", sheet, table == "long")
            run = partial(_run, scene, "combined" if variant == "release" else variant, *settings)
            figures = in_own_process(f"{variant} on {scene}", run, release if variant.endswith("release") else None)
        key = {"scene": scene.name, "variant": f"{variant} {flags}".strip(), "seconds": length, "seed": seed}
        study = "compact" if variant in _COMPACT else table
        publish(output_dir, study, key, figures)


def _run(
    scene: Path,
    variant: str,
    seconds: float,
    points: int,
    stride: int,
    scale: float,
    seed: int,
    flags: str,
    sheet: Path | None,
    times_frames: bool,
) -> dict[str, Any]:
    import torch
    from contact_sheet import save_contact_sheet

    from hardmine_nerf.studio.progress import peak_memory_mb

    with tempfile.TemporaryDirectory() as scratch:
        torch.manual_seed(seed)
        config = _config(scene, variant, seconds, flags, Path(scratch))
        config.pipeline.datamanager.camera_res_scale_factor *= scale
        trainer = config.setup()
        trainer.setup()
        pipeline, take_step = trainer.pipeline, trainer.train_iteration
        dataset = pipeline.datamanager.eval_dataset = held_back_dataset(trainer.config)
        pixels = int((dataset.cameras.width * dataset.cameras.height).sum())
        stride = max(stride, math.ceil(math.sqrt(pixels / _SLOW_PIXELS.get(variant, pixels))))
        coarse = max(stride, math.ceil(math.sqrt(pixels / _CURVE_PIXELS)))
        curve: list[tuple[float, float]] = []
        spent, steps = 0.0, 0

        def timed_step(step: int) -> Any:
            nonlocal spent, steps
            if spent >= (len(curve) + 1) * seconds / points and len(curve) < points - 1:
                curve.append((spent, score_views(pipeline, dataset, coarse)))
            start = time.perf_counter()
            outcome = take_step(step)
            spent, steps = spent + time.perf_counter() - start, steps + 1
            trainer.stop_training = trainer.stop_training or spent >= seconds
            return outcome

        trainer.train_iteration = timed_step
        trainer.train()
        peak = peak_memory_mb()
        stored = through_files(trainer, times_page=variant != "single") if variant in _COMPACT else {}
        scores = final_scores(pipeline, dataset, stride)
        curve.append((spent, scores["psnr"]))
        frames = _frame_seconds(pipeline, dataset) if times_frames else {}
        if sheet:
            save_contact_sheet(pipeline.model, dataset, sheet)
    if variant == "nerfacto":
        samples = (
            steps * pipeline.datamanager.get_train_rays_per_batch() * pipeline.model.config.num_nerf_samples_per_ray
        )
    else:
        samples = (pipeline.metrics if hasattr(pipeline, "metrics") else pipeline.figures).total_samples
    figures = {**scores, "curve": curve, "stride": stride, "steps": steps, "samples": samples}
    figures["eval_views"] = f"{len(dataset)} of {int(dataset.cameras.width[0])} x {int(dataset.cameras.height[0])}"
    return {**figures, **stored, **frames, "peak_memory_mb": peak}


def _frame_seconds(pipeline: Any, dataset: Any) -> dict[str, float]:
    """A mean over three eval views: with every output, as the viewer asks, and as ns-render does by default."""
    seconds, views = {}, range(len(dataset))[:: max(len(dataset) // 3, 1)][:3]
    pipeline.eval()
    for name, pipeline.model.config.plain_outputs in (("frame", False), ("plain frame", True)):
        start = time.perf_counter()
        for view in views:
            pipeline.model.get_outputs_for_camera(dataset.cameras[view : view + 1])
        seconds[name] = (time.perf_counter() - start) / len(views)
    pipeline.model.config.plain_outputs = False
    return seconds


def _config(scene: Path, variant: str, seconds: float, flags: str, scratch: Path) -> Any:
    import torch
    from nerfstudio.configs.method_configs import all_methods
    from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
    from stand_in_lpips import write_stand_in_alexnet

    if variant == "nerfacto":
        from hardmine_nerf.studio.data.parsing import suited_parser  # Not every release has it here.

        write_stand_in_alexnet(scratch)
        os.environ["TORCH_HOME"] = str(scratch)
        config = copy.deepcopy(all_methods["nerfacto"])
        parser = suited_parser(config.pipeline.datamanager.dataparser, scene)
        if hasattr(parser, "colmap_path"):  # Or it would ask to write smaller photos.
            parser.downscale_factor = 1
        # Its parallel loader would take a core from a CPU run.
        config.pipeline.datamanager = VanillaDataManagerConfig(
            data=scene, dataparser=parser, train_num_rays_per_batch=4096
        )
        config.machine.device_type = "cuda" if torch.cuda.is_available() else "cpu"
        if parser.__class__.__name__.startswith("Blender"):  # As Nerfstudio's own benchmark sets it for these scenes.
            model = config.pipeline.model
            model.background_color, model.near_plane, model.far_plane = "white", 2.0, 6.0
            model.proposal_initial_sampler, model.disable_scene_contraction = "uniform", True
            model.use_average_appearance_embedding, model.distortion_loss_mult = False, 0
            model.camera_optimizer.mode = "off"
    else:
        method = _COMMANDS.get(variant, f"hardmine-ngp --pipeline.mining.mode {variant}")
        config = parse_command(scene, *method.split(), "--max-seconds", seconds, *flags.split())
    return for_benchmark(config, scratch)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
