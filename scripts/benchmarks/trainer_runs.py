"""Runs a benchmark through Nerfstudio's Trainer, as ns-train does, in a process of its own."""

import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tyro


def in_own_process(name: str, run: Callable[[], Any], release: Path | None = None) -> Any:
    """What it prints is shown only if it fails. `release` is a folder with another release in it."""
    # The fork server has imported this release, so another one needs a new interpreter.
    context: Any = multiprocessing.get_context("spawn" if release else "forkserver")
    context.set_forkserver_preload(["nerfstudio.scripts.train"])
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        process = context.Process(target=_logged, args=(sender, log, release, run))
        process.start()
        sender.close()
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            sys.exit(f"{log.read_text()[-3000:]}\nError: {name} failed.")
        finally:
            process.join()


def _logged(results: Any, log: Path, release: Path | None, run: Callable[[], Any]) -> None:
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if release:
        sys.path.insert(0, str(release))
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.

    results.send(run())


def parse_command(scene: Path, method: str, *flags: object) -> Any:
    from nerfstudio.configs.method_configs import AnnotatedBaseConfigUnion

    config = tyro.cli(AnnotatedBaseConfigUnion, args=[method, "--data", str(scene), *map(str, flags)])
    config.pipeline.datamanager.data = scene
    return config


def for_benchmark(config: Any, scratch: Path) -> Any:
    """Without the viewer, and without saves and evaluations along the way."""
    config.output_dir, config.vis, config.steps_per_save = scratch, "tensorboard", 0
    config.steps_per_eval_batch = config.steps_per_eval_image = config.steps_per_eval_all_images = 0
    config.set_timestamp()
    config.save_config()
    return config


def held_back_dataset(config: Any) -> Any:
    from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig

    manager = config.pipeline.datamanager
    if not isinstance(manager, HardmineDataManagerConfig):
        manager = HardmineDataManagerConfig(
            data=manager.data, dataparser=manager.dataparser, camera_res_scale_factor=manager.camera_res_scale_factor
        )
    return manager.setup(test_mode="test").eval_dataset


def score_views(pipeline: Any, dataset: Any, stride: int) -> float:
    """It also scores other releases, so it imports nothing of ours."""
    pipeline.eval()
    scores = []
    for index in range(len(dataset)):
        grid, batch = (slice(stride // 2, None, stride),) * 2, dataset[index]
        rays = dataset.cameras.generate_rays(index, coords=dataset.cameras.get_image_coords(index=(index,))[grid])
        outputs = pipeline.model.get_outputs_for_camera_ray_bundle(rays)
        if hasattr(pipeline.model, "exposed"):  # As `get_outputs_for_camera` does for ns-eval.
            outputs = pipeline.model.exposed(outputs, dataset.cameras[index : index + 1])
        errors = (outputs["rgb"].cpu() - batch["image"][grid]).square()
        errors = errors[batch["mask"][grid][..., 0]] if "mask" in batch else errors
        scores.append(-10 * float(errors.mean().log10()))
    pipeline.train()
    return statistics.fmean(scores)


def final_scores(pipeline: Any, dataset: Any, stride: int) -> dict[str, float]:
    """With a stride of 1, PSNR and SSIM of whole views. It takes no metric from the package, which may be another's."""
    from torchmetrics.functional.image import structural_similarity_index_measure as ssim

    if stride > 1 or "mask" in dataset[0]:
        return {"psnr": score_views(pipeline, dataset, stride)}
    pipeline.eval()
    pipeline.model.config.plain_outputs = True
    psnrs, ssims = [], []
    for index in range(len(dataset)):
        rendered = pipeline.model.get_outputs_for_camera(dataset.cameras[index : index + 1])["rgb"].cpu()
        ours, truth = (image.permute(2, 0, 1)[None] for image in (rendered, dataset[index]["image"]))
        psnrs.append(-10 * float((ours - truth).square().mean().log10()))
        ssims.append(float(ssim(ours, truth, data_range=1.0)))  # type: ignore[arg-type]
    pipeline.model.config.plain_outputs = False
    pipeline.train()
    return {"psnr": statistics.fmean(psnrs), "ssim": statistics.fmean(ssims)}
