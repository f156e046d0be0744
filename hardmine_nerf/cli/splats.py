"""A run's splats for the exports: the kept ones, or newly refined, with a progress line and their scores."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from hardmine_nerf.captures.shots import read_shots
from hardmine_nerf.caveats import warn
from hardmine_nerf.cli.trained_runs import TrainedRun
from hardmine_nerf.files import require_writable
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.interrupts import raise_if_interrupted
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.progress import Bar, is_verbose
from hardmine_nerf.radiance.exposure import guess_log_gains
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats import store
from hardmine_nerf.splats.lenses import is_central
from hardmine_nerf.splats.photos import Photos
from hardmine_nerf.splats.refining import Refiner
from hardmine_nerf.splats.run import Plan, refine
from hardmine_nerf.splats.scoring import field_painter, score, splat_painter
from hardmine_nerf.splats.settings import SplatSettings
from hardmine_nerf.training.budget import Budget

_BYTES_PER_SPLAT = 4 * 38

RunPhotos = tuple[Photos | None, Photos | None]
"""Those to learn from, and the eval views."""


def refined_splats(
    run: TrainedRun,
    config: Path,
    photos_of_run: Callable[[], RunPhotos],
    settings: SplatSettings,
    subject: Subject | None = None,
) -> Splats:
    """In the field's world. The photos are only asked for if there is refining to do."""
    folder, field = config.resolve().parent, store.field_digest(run.scene)
    plan = Plan.of(settings, store.find(folder, field, settings.max_splats, subject is not None), field)
    if plan.kept and plan.budget.progress >= 1:
        done = f"{plan.budget.steps:,} steps in {plan.budget.seconds:.0f} s"
        print(
            f"Using the run's {plan.kept.splats.size:,} splats ({done}). A higher --max-seconds refines them further."
        )
        return plan.kept.splats
    can_keep = _can_keep(folder, plan.max_splats)
    photos, held_back = photos_of_run()
    with Bar("Sharpening the scene", logged=True) as bar:
        bar.show(None, "reading the photos")
        refined = refine(
            plan,
            run.scene,
            run.training_cameras,
            photos,
            lambda each: store.save(each, folder) if can_keep else None,
            partial(_show, bar, plan.budget.progress),
            subject=subject,
        )
    kept = f", and kept them in {store.path_of(folder, plan.max_splats, refined.of_subject)}" if can_keep else ""
    print(f"Refined {refined.splats.size:,} splats in {plan.budget.steps:,} steps{kept}.")
    if held_back and not subject:
        background = run.training_cameras.background.cpu().float()
        for name, painter in (
            ("field", field_painter(run.scene)),
            ("splats", splat_painter(refined.splats, run.scene)),
        ):
            if scores := score(painter, held_back, background):
                figures = f"PSNR {scores.psnr:.2f} dB, SSIM {scores.ssim:.3f}"
                print(f"The {name} on {len(held_back.views)} eval views: {figures}")
    return refined.splats


def open_photos(run: TrainedRun, config: Path, use: str = "The splats learn") -> RunPhotos:
    """It says why, if it has none to learn from."""
    from hardmine_nerf.studio.runs.opening import open_views

    def without(reason: str, held_back: Photos | None = None) -> tuple[None, Photos | None]:
        print(f"{use} from the field's own renders, which are less sharp than photos: {reason}.")
        return None, held_back

    try:
        train, held_back = open_views(config)
    except InputError as error:
        return without(str(error).rstrip("."))
    if not all(is_central(view.lens) for view in (*train, *held_back)):
        return without("the rays of this camera model don't meet in a point")
    unexposed = Photos(held_back, torch.zeros(len(held_back), 3)) if held_back else None
    if not train:
        return without("the clients keep their photos", unexposed)
    poses, trained = torch.stack([view.pose for view in train]).float(), run.training_cameras.poses.cpu().float()
    if poses.shape != trained.shape or not torch.allclose(poses, trained, rtol=1e-4, atol=1e-4):
        return without("the capture's views are no longer those that the field was trained on")
    if run.corrections is None:
        return Photos(train, torch.zeros(len(train), 3)), unexposed

    log_gains, motions = run.corrections.log_gains(), run.corrections.poses.motions()
    refined = torch.cat(
        [motions[..., :3] @ poses[..., :3], poses[..., 3:] + motions[..., 3:] * run.scene.space.radius], 2
    )
    photos = Photos([view._replace(pose=pose) for view, pose in zip(train, refined, strict=True)], log_gains)
    if not held_back or not run.scene.preset.interpolates_exposure:
        return photos, unexposed
    paths = [view.file.image for view in (*train, *held_back)]
    shots = read_shots(paths, torch.stack([view.pose for view in (*train, *held_back)]))
    guesses = guess_log_gains(shots.take(slice(len(train))), log_gains, shots.take(slice(len(train), None)))
    known = dict(zip(paths, log_gains, strict=False))
    return photos, Photos(
        held_back,
        torch.stack([known.get(view.file.image, guess) for view, guess in zip(held_back, guesses, strict=True)]),
    )


def _can_keep(folder: Path, max_splats: int) -> bool:
    try:
        require_writable(folder, _BYTES_PER_SPLAT * max_splats)
    except InputError as error:
        warn(f"{error}, so the next export will refine the splats again")
        return False
    return True


def _show(bar: Bar, first: float, budget: Budget, refiner: Refiner) -> None:
    raise_if_interrupted()
    figures = f", {mse_to_psnr(refiner.squared_error):.1f} dB, {refiner.population.size:,} splats"
    bar.show((budget.progress - first) / (1 - first), f"step {budget.steps:,}{figures * is_verbose()}")
