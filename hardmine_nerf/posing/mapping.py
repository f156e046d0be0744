"""Finds poses and points with COLMAP. Its database keeps features and matches, so a second try goes on from them."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import PIL.Image  # noqa: F401  Before pycolmap, or writing a PNG can abort the process.
import pycolmap
from rich.progress import Progress, track

from hardmine_nerf.ops.cpu.runtime.threads import default_threads
from hardmine_nerf.posing.photos import Shot

_FEATURES, _FEATURE_SIDE = 2048, 1000
_PEAK_THRESHOLD = 0.002
"""A third of COLMAP's, as plain walls and toys have only faint features."""
_PHOTOS_PER_BATCH, _PAIRS_PER_BATCH = 8, 100
_ENOUGH_SHARE = 0.9


def find_model(work: Path, shots: list[Shot], pairs: list[tuple[int, int]]) -> Any:
    """The largest, or None."""
    pycolmap.logging.minloglevel = 3
    pycolmap.set_random_seed(0)
    database, images = work / "database.db", work / "images"
    _extract(database, images, shots)
    _match(database, [f"{shots[one].name} {shots[other].name}\n" for one, other in pairs])
    best = None
    for model in _models(database, images, len(shots)):
        best = model if best is None or model.num_reg_images() > best.num_reg_images() else best
        if best.num_reg_images() >= _ENOUGH_SHARE * len(shots):
            break
    return best


def _batches(items: list, size: int) -> list[list]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _extract(database: Path, images: Path, shots: list[Shot]) -> None:
    options = pycolmap.FeatureExtractionOptions(max_image_size=_FEATURE_SIDE, num_threads=default_threads())
    options.sift.max_num_features, options.sift.peak_threshold = _FEATURES, _PEAK_THRESHOLD
    options.sift.max_num_orientations = 1
    for _, group in groupby(sorted(shots, key=lambda shot: shot.camera), lambda shot: shot.camera):
        names = [shot.name for shot in group]
        pycolmap.Database.open(database).close()
        pycolmap.import_images(database, images, pycolmap.CameraMode.SINGLE, names)
    for names in track(_batches([shot.name for shot in shots], _PHOTOS_PER_BATCH), "Finding features", transient=True):
        pycolmap.extract_features(database, images, names, extraction_options=options, device=pycolmap.Device.cpu)


def _match(database: Path, pairs: list[str]) -> None:
    options, listing = pycolmap.FeatureMatchingOptions(num_threads=default_threads()), database.with_name("pairs.txt")
    for batch in track(_batches(pairs, _PAIRS_PER_BATCH), "Matching photos", transient=True):
        listing.write_text("".join(batch))
        pairing = pycolmap.ImportedPairingOptions(match_list_path=listing)
        pycolmap.match_image_pairs(database, options, pairing, device=pycolmap.Device.cpu)


def _models(database: Path, images: Path, count: int) -> Iterator[Any]:
    output = database.with_name("models")
    output.mkdir(exist_ok=True)
    with Progress(transient=True) as progress:
        task = progress.add_task("Placing the cameras", total=count)
        options = pycolmap.IncrementalPipelineOptions(num_threads=default_threads(), random_seed=0, min_model_size=3)
        options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
        options.ba_global_max_refinements, options.ba_local_max_refinements = 2, 1
        options.ba_global_max_num_iterations, options.ba_local_max_num_iterations = 25, 10
        options.ba_global_function_tolerance = options.ba_local_function_tolerance = 1e-5
        placed = {"next_image_callback": lambda: progress.advance(task)}
        yield from pycolmap.incremental_mapping(database, images, output, options, **placed).values()
