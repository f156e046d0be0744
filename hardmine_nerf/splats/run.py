"""A refining run: from a field and its views, or from kept splats, to the end of a budget."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.backends import announcing_compilation, limited_torch_threads
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.ops.splats.rasteriser import Rasteriser
from hardmine_nerf.radiance.isolating import IsolatedScene
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats import backdrop, refining
from hardmine_nerf.splats.field_views import guides_of_field, targets_of_field
from hardmine_nerf.splats.photos import Photos, targets_of_photos
from hardmine_nerf.splats.refining import Refiner
from hardmine_nerf.splats.seeding import seed_splats
from hardmine_nerf.splats.settings import DEFAULT_SECONDS, DEFAULT_SPLATS, SplatSettings
from hardmine_nerf.splats.store import Refined
from hardmine_nerf.splats.subject import lining
from hardmine_nerf.splats.subject.outlines import outline_guides
from hardmine_nerf.splats.subject.views import matted_targets
from hardmine_nerf.training.budget import Budget

_SEEDED_SHARE = 0.5
_PIXELS_PER_SPLAT = 7
"""Larger photos are halved: the splats could not hold their detail."""
_FEWEST_STEPS = 30
"""Even if seeding used up the time: seeds alone are a blur."""
_SECONDS_PER_SAVE = 15


class Plan(NamedTuple):
    kept: Refined | None
    """To go on from."""
    budget: Budget
    max_splats: int
    field: str

    @staticmethod
    def of(settings: SplatSettings, kept: Refined | None, field: str) -> "Plan":
        """What isn't asked for is as it was. A higher limit on splats starts the clock again."""
        max_splats = settings.max_splats or (kept.max_splats if kept else DEFAULT_SPLATS)
        budget = Budget(settings.max_steps, settings.max_seconds)
        if budget.max_steps is None and budget.max_seconds is None:
            budget = Budget(kept.budget.max_steps, kept.budget.max_seconds) if kept else Budget(None, DEFAULT_SECONDS)
        if kept and kept.max_splats == max_splats:
            budget.steps, budget.seconds = kept.budget.steps, kept.budget.seconds
        return Plan(kept, budget, max_splats, field)


def refine(
    plan: Plan,
    scene: Scene,
    cameras: TrainingCameras,
    photos: Photos | None,
    keep: Callable[[Refined], None],
    show: Callable[[Budget, Refiner], None],
    say: Callable[[str], None] = print,
    subject: Subject | None = None,
) -> Refined:
    """Calls `show` after each step, and `keep` now and then, and however the run ends.

    The clock leaves out compiling and reading the photos, as a field's does. With a `subject`, they show it alone.
    """
    kept, budget, max_splats, field = plan
    generator, rasteriser = torch.Generator().manual_seed(budget.steps), Rasteriser()
    with announcing_compilation(say, "Compiling the splat kernels. This takes under a minute, once."):
        refining.compile_kernels(rasteriser)
    with limited_torch_threads("cpu"):
        shown, most_pixels = IsolatedScene(scene, subject) if subject else scene, _PIXELS_PER_SPLAT * max_splats
        targets = []
        if photos and subject:
            targets = list(matted_targets(photos, scene, shown, subject, most_pixels))
        elif photos:
            targets = list(targets_of_photos(photos, scene, most_pixels))
        with budget.clock():
            guides = guides_of_field(scene, targets, budget, generator) if targets and not subject else []
            targets = targets or list(targets_of_field(shown, cameras, budget, generator))
            # Splats that close the picture are added after refining, or the others would lean on them.
            close, most_added = backdrop.backdrop, 0
            if subject:
                guides = outline_guides(subject, targets)
                close, most_added = partial(lining.lining, subject), min(lining.MOST_SPLATS, max_splats // 4)
            elif scene.space.contracted and backdrop.has_surroundings(targets):
                most_added = min(backdrop.MOST_SPLATS, max_splats // 4)
            if kept:
                splats = kept.splats.take(slice(min(kept.splats.size - kept.backdrop_size, max_splats - most_added)))
            else:
                splats = seed_splats(shown, targets, int(_SEEDED_SHARE * max_splats), generator)
            refiner = Refiner(splats, targets, guides, max_splats - most_added, rasteriser, generator)

        def so_far() -> Refined:
            own = refiner.population.splats()
            whole = Splats.join([own, close(own, targets, most_added)]) if most_added else own
            return Refined(whole, whole.size - own.size, max_splats, budget, field, subject is not None)

        # New splats start their schedule after the time that their seeds and views took.
        saved, start = budget.seconds, 0.0 if kept else min(budget.progress, 0.9)
        try:
            while budget.progress < 1 or budget.steps < min(_FEWEST_STEPS, budget.step_limit):
                with budget.clock():
                    refiner.step((budget.progress - start) / (1 - start))
                budget.steps += 1
                show(budget, refiner)
                if budget.seconds > saved + _SECONDS_PER_SAVE and budget.progress < 0.95:
                    saved = budget.seconds
                    keep(so_far())
        finally:
            keep(refined := so_far())
    return refined
