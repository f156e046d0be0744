#!/usr/bin/env python
"""Trains variants for equal times, one after another, and writes PSNR against time as JSON, a table and a plot.

Each run is a fresh process that goes through Nerfstudio's Trainer, as ns-train does. Run nothing else meanwhile.
"""

import copy
import json
import math
import multiprocessing
import os
import platform
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import tyro

Variant = Literal["combined", "off", "paper", "rays", "torch", "nerfacto"]

_CURVE_PIXELS = 100_000
# A full evaluation of these would take hours on a CPU.
_SLOW_PIXELS = {"torch": 100_000, "nerfacto": 10_000}


def main(
    scenes: tyro.conf.Positional[list[Path]],
    variants: tuple[Variant, ...] = ("combined", "off", "paper", "rays", "torch", "nerfacto"),
    seconds: float = 120,
    points: int = 6,
    stride: int = 1,
    seed: int = 42,
    flags: str = "",
    output_dir: Path = Path("outputs/benchmark"),
) -> None:
    """Args:
    scenes: Capture folders.
    variants: Mining modes on the default backend; torch is combined on the torch backend; nerfacto is the stock method.
    seconds: Training time of each run.
    points: Scores along each curve. All but the last are on a subset of the pixels, and before the rate has decayed.
    stride: The last score uses every stride-th row and column. With 1 it is ns-eval's PSNR.
    seed: Of every run.
    flags: More flags for hardmine-ngp, in one string.
    output_dir: Where results.json, results.md and results.png go.
    """
    for scene in scenes:
        if not scene.exists():
            sys.exit(f"Error: the scene {scene} does not exist.")
    if not (seconds > 0 and points > 0 and stride > 0):
        sys.exit("Error: --seconds, --points and --stride must be positive.")
    output_dir.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nerfstudio.scripts.train"])
    runs = []
    for scene in scenes:
        for variant in variants:
            receiver, sender = context.Pipe(duplex=False)
            log = output_dir / f"{scene.name}-{variant}.log"
            process = context.Process(
                target=_run, args=(sender, log, scene, variant, seconds, points, stride, seed, flags)
            )
            process.start()
            sender.close()
            try:
                runs.append({"scene": scene.name, "variant": variant, **receiver.recv()})
            except EOFError:
                sys.exit(f"Error: {variant} failed on {scene}; see {log}.")
            process.join()
            print(_row(runs[-1]), flush=True)
            report = {"command": sys.argv, "processor": platform.machine(), "cores": os.cpu_count(), "runs": runs}
            (output_dir / "results.json").write_text(json.dumps(report, indent=1))
    header = (
        "| Scene | Variant | Seconds | PSNR | Pixel stride | Steps | Samples a second | Peak MB |\n" + "|---" * 8 + "|"
    )
    (output_dir / "results.md").write_text("\n".join([header, *map(_row, runs), ""]))
    _plot(runs, output_dir / "results.png")
    print(f"Wrote results.json, results.md and results.png in {output_dir}.")


def _row(run: dict[str, Any]) -> str:
    seconds, psnr = run["curve"][-1]
    cells = [run["scene"], run["variant"], f"{seconds:.0f}", f"{psnr:.2f}", run["stride"], run["steps"]]
    return (
        "| "
        + " | ".join(map(str, [*cells, f"{run['samples'] / seconds:,.0f}", f"{run['peak_memory_mb']:,.0f}"]))
        + " |"
    )


def _run(
    results: Any, log: Path, scene: Path, variant: str, seconds: float, points: int, stride: int, seed: int, flags: str
) -> None:
    import torch

    from hardmine_nerf.studio.progress import peak_memory_mb

    with log.open("w") as file, tempfile.TemporaryDirectory() as scratch:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        torch.manual_seed(seed)
        trainer = _config(scene, variant, seconds, flags, Path(scratch)).setup()
        trainer.setup()
        pipeline, take_step = trainer.pipeline, trainer.train_iteration
        dataset = pipeline.datamanager.eval_dataset = _test_split(trainer.config)
        pixels = int((dataset.cameras.width * dataset.cameras.height).sum())
        stride = max(stride, math.ceil(math.sqrt(pixels / _SLOW_PIXELS.get(variant, pixels))))
        coarse = max(stride, math.ceil(math.sqrt(pixels / _CURVE_PIXELS)))
        curve: list[tuple[float, float]] = []
        spent, steps = 0.0, 0

        def timed_step(step: int) -> Any:
            nonlocal spent, steps
            if spent >= (len(curve) + 1) * seconds / points and len(curve) < points - 1:
                curve.append((spent, _psnr(pipeline, dataset, coarse)))
            start = time.perf_counter()
            outcome = take_step(step)
            spent, steps = spent + time.perf_counter() - start, steps + 1
            trainer.stop_training = trainer.stop_training or spent >= seconds
            return outcome

        trainer.train_iteration = timed_step
        trainer.train()
        peak = peak_memory_mb()
        curve.append((spent, _psnr(pipeline, dataset, stride)))
    if variant == "nerfacto":
        samples = (
            steps * pipeline.datamanager.get_train_rays_per_batch() * pipeline.model.config.num_nerf_samples_per_ray
        )
    else:
        samples = pipeline.figures.total_samples
    results.send({"curve": curve, "stride": stride, "steps": steps, "samples": samples, "peak_memory_mb": peak})


def _config(scene: Path, variant: str, seconds: float, flags: str, scratch: Path) -> Any:
    import torch
    from nerfstudio.configs.method_configs import AnnotatedBaseConfigUnion, all_methods
    from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
    from stand_in_lpips import write_stand_in_alexnet

    from hardmine_nerf.studio.parsing import suited_parser

    if variant == "nerfacto":
        write_stand_in_alexnet(scratch)
        os.environ["TORCH_HOME"] = str(scratch)
        config = copy.deepcopy(all_methods["nerfacto"])
        parser = suited_parser(config.pipeline.datamanager.dataparser, scene)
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
        choice = ["--pipeline.model.backend", "torch"] if variant == "torch" else ["--pipeline.mining.mode", variant]
        arguments = ["hardmine-ngp", "--data", str(scene), "--max-seconds", str(seconds), *choice, *flags.split()]
        config = tyro.cli(AnnotatedBaseConfigUnion, args=arguments)
        config.pipeline.datamanager.data = scene
    config.output_dir, config.vis, config.steps_per_save = scratch, "tensorboard", 0
    config.steps_per_eval_batch = config.steps_per_eval_image = config.steps_per_eval_all_images = 0
    config.set_timestamp()
    config.save_config()
    return config


def _test_split(config: Any) -> Any:
    from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig

    manager = config.pipeline.datamanager
    if not isinstance(manager, HardmineDataManagerConfig):
        manager = HardmineDataManagerConfig(data=manager.data, dataparser=manager.dataparser)
    return manager.setup(test_mode="test").eval_dataset


def _psnr(pipeline: Any, dataset: Any, stride: int) -> float:
    from hardmine_nerf.studio.metrics import psnr

    pipeline.eval()
    scores = []
    for index in range(len(dataset)):
        grid, batch = (slice(stride // 2, None, stride),) * 2, dataset[index]
        rays = dataset.cameras.generate_rays(index, coords=dataset.cameras.get_image_coords(index=(index,))[grid])
        errors = (pipeline.model.get_outputs_for_camera_ray_bundle(rays)["rgb"].cpu() - batch["image"][grid]).square()
        scores.append(psnr(float((errors[batch["mask"][grid][..., 0]] if "mask" in batch else errors).mean())))
    pipeline.train()
    return statistics.fmean(scores)


def _plot(runs: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    scenes = list(dict.fromkeys(run["scene"] for run in runs))
    figure = Figure(figsize=(4.5 * len(scenes), 3.6), layout="constrained")
    for axes, scene in zip(figure.subplots(1, len(scenes), squeeze=False)[0], scenes, strict=True):
        for run in runs:
            if run["scene"] == scene:
                axes.plot(*zip(*run["curve"], strict=True), marker=".", label=run["variant"])
        axes.set(title=scene, xlabel="Training time (s)", ylabel="PSNR (dB)", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
