"""The only module that imports pycolmap. It runs in a process of its own, which must never load torch.

On macOS each of the two bundles OpenMP, and the second to load aborts. It reads one request from its input, works in
the current folder, and prints its progress. The database keeps features and matches, so a second try resumes from them.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pycolmap

from hardmine_nerf.posing.request import DATABASE, IMAGES, MAPPED, PROGRESS, Request

_FEATURES, _FEATURE_SIDE = 2048, 1000
_PEAK_THRESHOLD = 0.002
"""A third of COLMAP's, as plain walls and toys have only faint features."""
_PHOTOS_PER_BATCH, _PAIRS_PER_BATCH = 8, 100


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for COLMAP to return.
    request = Request(*json.loads(sys.stdin.readline()))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pycolmap.logging.minloglevel, pycolmap.logging.logtostderr = 3, True
    pycolmap.set_random_seed(0)
    _extract(request)
    _match(request)
    if models := _map(request):
        Path(MAPPED).mkdir()
        max(models, key=lambda model: model.num_reg_images()).write_binary(MAPPED)


def _exit_with_parent() -> None:
    """The input ends when the parent does, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _report(stage: str, done: int, total: int) -> None:
    print(PROGRESS + json.dumps([stage, done, total]), flush=True)


def _batches(stage: str, items: list, size: int) -> Iterator[list]:
    for first in range(0, len(items), size):
        _report(stage, first, len(items))
        yield items[first : first + size]


def _extract(request: Request) -> None:
    options = pycolmap.FeatureExtractionOptions(max_image_size=_FEATURE_SIDE, num_threads=request.threads)
    options.sift.max_num_features, options.sift.peak_threshold = _FEATURES, _PEAK_THRESHOLD
    options.sift.max_num_orientations = 1
    pycolmap.Database.open(DATABASE).close()
    for names in request.cameras:
        pycolmap.import_images(DATABASE, IMAGES, pycolmap.CameraMode.SINGLE, names)
    for names in _batches("Finding features", request.names, _PHOTOS_PER_BATCH):
        pycolmap.extract_features(DATABASE, IMAGES, names, extraction_options=options, device=pycolmap.Device.cpu)


def _match(request: Request) -> None:
    options, listing = pycolmap.FeatureMatchingOptions(num_threads=request.threads), Path("pairs.txt")
    for batch in _batches("Matching photos", request.pairs, _PAIRS_PER_BATCH):
        listing.write_text("".join(f"{one} {other}\n" for one, other in batch))
        pairing = pycolmap.ImportedPairingOptions(match_list_path=listing)
        pycolmap.match_image_pairs(DATABASE, options, pairing, device=pycolmap.Device.cpu)


def _map(request: Request) -> list[Any]:
    """Incremental structure from motion: Schönberger and Frahm 2016, "Structure-from-Motion Revisited"."""
    options = pycolmap.IncrementalPipelineOptions(num_threads=request.threads, random_seed=0, min_model_size=3)
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_global_max_refinements, options.ba_local_max_refinements = 2, 1
    options.ba_global_max_num_iterations, options.ba_local_max_num_iterations = 25, 10
    options.ba_global_function_tolerance = options.ba_local_function_tolerance = 1e-5
    registered, total = 0, len(request.names)

    def advance() -> None:
        nonlocal registered
        _report("Placing the cameras", registered, total)
        registered += 1

    advance()
    Path("models").mkdir(exist_ok=True)
    return list(pycolmap.incremental_mapping(DATABASE, IMAGES, "models", options, next_image_callback=advance).values())
