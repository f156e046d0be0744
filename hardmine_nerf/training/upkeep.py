"""The work between steps. It falls due by true steps, however a backend takes them."""

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.object_masks import object_hull
from hardmine_nerf.geometry.visibility import seen_and_empty_cells
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.radiance.corrections.base import STEPS_PER_UPDATE, Update
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.training.depth_prior import DepthPrior
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.schedule import YOUNG_STEPS, Phase, grid_update_at


class TrainingViews:
    """The pixels and their depth prior in the scene's coordinates, made from those in the world's."""

    def __init__(self, parts: Parts, table: PixelTable, depths: PatchDepths | None) -> None:
        self._parts, scene = parts, parts.scene
        self.table, self.depths = scene.space.table_to_scene(table), depths
        self.given_poses, self._poses_stale = self.table.poses.clone(), True
        self.depth_prior = DepthPrior.of(table, depths, scene.space.radius) if scene.preset.geometry_prior else None

    def correct(self, steps: int, phase: Phase) -> None:
        """Updates poses and exposures in place, where a recorded step will find them."""
        corrections, (updates, rest) = self._parts.corrections, divmod(steps, STEPS_PER_UPDATE)
        if updates and rest == 0:
            backend = self._parts.scene.backend
            for correction in corrections.enabled():
                correction.update(Update(backend, updates, self.given_poses, phase.rate_share, phase.pose_rate_share))
            self._poses_stale = True
        if self._poses_stale and corrections.poses.enabled:
            self.table.poses.copy_(corrections.corrected(self.given_poses))
            self._poses_stale = False


def empty_unseen_cells(scene: Scene, views: TrainingViews, alone: bool) -> None:
    """Unless these views are `alone`, others may fill the cells near their cameras, so those have to be trained."""
    clear = views.depth_prior.clear_distances(views.table) if views.depth_prior and alone else None
    seen, empty = seen_and_empty_cells(views.table, scene.space, len(scene.grid.densities), clear, views.depths)
    scene.grid.restrict_to(seen & ~empty)


def tighten_object_hull(scene: Scene, views: TrainingViews) -> None:
    """Once the grid is subdivided. In a federation the cells left out here would be rendered, but never trained."""
    if (hull := object_hull(views.table, scene.space, scene.grid.densities >= 0, views.depths)) is not None:
        scene.grid.restrict_to(hull)


def update_occupancy(scene: Scene, steps: int, phase: Phase) -> None:
    if update := grid_update_at(steps):
        if steps == YOUNG_STEPS and len(scene.grid.densities) < update.resolution:
            scene.grid.subdivide()
        probes = update.periods, update.turn, update.decay
        scene.grid.update(scene.backend, scene.field_params(), *probes, phase.empty_density)
