"""Incremental mapping (Schönberger and Frahm 2016, "Structure-from-Motion Revisited"), from COLMAP's own steps.

COLMAP's loop around them tries hundreds of starts, and builds a model again for each image that it can't place.
"""

from collections.abc import Callable

import pycolmap

from hardmine_nerf.posing.sfm.graph import Cameras, ViewGraph
from hardmine_nerf.posing.sfm.models import Model, database_of, placed, rebuilt

_STARTS = ((100, 16), (50, 8), (25, 3))
"""The inliers and the degrees of parallax that are asked of a first pair, in turn."""
_TRIES = 3
_FOCAL_VIEWS, _DISTORTION_VIEWS = 3, 6
"""Fewer can't tell these, and let them run wild."""
_GROWTH = 1.5
"""All is adjusted whenever the model has grown by this factor."""


class Mapper:
    """For these cameras and the graph's links as they are now. An `eager` one also uses points that two images see."""

    def __init__(self, graph: ViewGraph, cameras: Cameras, images: set[int], eager: bool = False) -> None:
        self._graph, self._cameras, self._eager = graph, cameras, eager
        with database_of(graph, cameras, images) as database:
            self._cache = pycolmap.DatabaseCache.create(database, pycolmap.DatabaseCacheOptions(load_all_images=True))
        self._steps = pycolmap.IncrementalMapper(self._cache)
        options = pycolmap.IncrementalPipelineOptions(num_threads=graph.threads, random_seed=0)
        options.ba_global_max_num_iterations, options.ba_local_max_num_iterations = 15, 4
        options.ba_global_function_tolerance, options.ba_local_function_tolerance = 1e-3, 1e-3
        options.max_extra_param, options.max_focal_length_ratio = 100, 30  # A long lens has large terms.
        options.triangulation.ignore_two_view_tracks = not eager
        options.mapper.ba_global_ignore_redundant_points3D = True
        options.mapper.abs_pose_max_error = 8
        options.mapper.abs_pose_min_num_inliers = 20 if eager else 30
        self._options, self._triangulation = options.get_mapper(), options.get_triangulation()
        self._local, self._global = options.get_local_bundle_adjustment(), options.get_global_bundle_adjustment()
        self._global.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1

    def start(self, progress: Callable[[int], None]) -> Model | None:
        """A model of three images or more."""
        for self._options.init_min_num_inliers, self._options.init_min_tri_angle in _STARTS:
            self._steps.reset_initialization_stats()
            for _ in range(_TRIES):
                self._steps.begin_reconstruction(model := Model())
                first = self._steps.find_initial_image_pair(self._options, -1, -1)
                if first and self._seed(model, *first):
                    self._grow(model, progress)
                self._steps.end_reconstruction(len(placed(model)) < 3)
                if len(placed(model)) >= 3:
                    return model
                if not first:
                    break
        return None

    def extend(self, earlier: Model, progress: Callable[[int], None], keep_points: bool = True) -> Model:
        """A copy with more points and images. Points that other cameras have shaped are better not kept."""
        model = rebuilt(self._graph, earlier, self._cameras, None if keep_points else ())
        self._steps.begin_reconstruction(model)
        for image in sorted(placed(model)):
            self._steps.triangulate_image(self._triangulation, image)
        if not keep_points:
            self._adjust()
        self._steps.clear_modified_points3D()
        self._grow(model, progress)
        self._steps.end_reconstruction(False)
        return model

    def _seed(self, model: Model, pair: tuple[int, int], pose: pycolmap.Rigid3d) -> bool:
        self._steps.register_initial_image_pair(self._options, *pair, pose)
        for image in pair:
            self._steps.triangulate_image(self._triangulation, image)
        if model.num_points3D() < self._options.abs_pose_min_num_inliers:
            return False
        self._adjust()
        return True

    def _grow(self, model: Model, progress: Callable[[int], None]) -> None:
        """It ends, as COLMAP offers each image three times at most."""
        adjusted = count = model.num_reg_images()
        while True:
            if (image := self._register_next()) is not None:
                count += 1
                self._steps.triangulate_image(self._triangulation, image)
                self._steps.iterative_local_refinement(1, 0, self._options, self._local, self._triangulation, image)
                progress(count)
            elif adjusted == count:
                return
            if image is None or count >= _GROWTH * adjusted:
                self._adjust()
                adjusted = count

    def _register_next(self) -> int | None:
        for image in self._steps.find_next_images(self._options, False):
            if self._steps.register_next_image(self._options, image):
                return image
        for image in self._steps.find_next_images(self._options, True) if self._eager else ():
            if self._steps.register_next_structure_less_image(self._options, image):
                return image
        return None

    def _adjust(self) -> None:
        views = self._steps.reconstruction.num_reg_images()
        for options in (self._local, self._global):
            options.refine_focal_length, options.refine_extra_params = views >= _FOCAL_VIEWS, views >= _DISTORTION_VIEWS
        if self._steps.reconstruction.num_points3D():
            self._steps.iterative_global_refinement(1, 0, self._options, self._global, self._triangulation)
            self._steps.filter_frames(self._options)
