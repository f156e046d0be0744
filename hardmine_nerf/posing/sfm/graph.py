"""The view graph: each image's features, the pairs that have been matched, and the links that held."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import pycolmap
from PIL import Image

from hardmine_nerf.posing.request import DATABASE, IMAGES, Pair, Request
from hardmine_nerf.posing.sfm.features import FEW, Features, find_features, shrinking
from hardmine_nerf.posing.sfm.matching import match
from hardmine_nerf.posing.sfm.store import Store
from hardmine_nerf.posing.sfm.two_view import Link, verify

Cameras = list[pycolmap.Camera]
"""Each image's. Those that share their intrinsics have the same `camera_id`."""
Progress = Callable[[float], None]
Item = TypeVar("Item")
Result = TypeVar("Result")
_STILL_PIXELS = 0.7
_MOST_THREADS = 8
"""SIFT takes 200 MB in each."""


class ViewGraph:
    """An image is known by its index among the shots, which is its `image_id` too."""

    def __init__(self, request: Request) -> None:
        self.shots, self.threads = request.shots, request.threads
        self.store = Store(DATABASE)
        self.full_sizes = [_size_of(Path(IMAGES, shot.name)) for shot in self.shots]
        self.sizes = [np.array(size) / shrinking(size) for size in self.full_sizes]
        self.pixels: list[np.ndarray] = []
        self.matches: dict[Pair, np.ndarray] = {}
        self.depths: dict[Pair, int] = {}
        self.links: dict[Pair, Link] = {}

    def __len__(self) -> int:
        return len(self.shots)

    def each(
        self, work: Callable[[Item], Result], items: Sequence[Item], progress: Progress | None = None
    ) -> Iterator[Result]:
        pool = ThreadPoolExecutor(min(self.threads, _MOST_THREADS))
        try:
            for done, result in enumerate(pool.map(work, items), 1):
                if progress:
                    progress(done / len(items))
                yield result
        finally:
            pool.shutdown(cancel_futures=True)

    def extract(self, progress: Progress) -> None:
        def pixels_of(image: int) -> np.ndarray:
            while (pixels := self.store.pixels(image)) is None:
                self.store.add_features(image, find_features(Path(IMAGES, self.shots[image].name)))
            return pixels

        self.pixels = list(self.each(pixels_of, range(len(self)), progress))

    def match(self, pairs: Iterable[Pair], depth: int = FEW, progress: Progress | None = None) -> list[Pair]:
        """Gives those that had not been matched as deeply."""

        def matches_of(pair: Pair) -> np.ndarray:
            if (matches := self.store.matches(pair, depth)) is None:
                one, other = (Features(self.pixels[i][:depth], self.store.descriptors(i, depth)) for i in pair)
                matches = match(one, other, eager=depth > FEW)
                self.store.add_matches(pair, depth, matches)
            return matches.astype(np.uint32)

        new = sorted(pair for pair in pairs if self.depths.get(pair, 0) < depth)
        for pair, matches in zip(new, self.each(matches_of, new, progress), strict=True):
            self.matches[pair], self.depths[pair] = matches, depth
        return new

    def verify(self, pairs: list[Pair], cameras: Cameras, progress: Progress | None = None) -> None:
        def link_of(pair: Pair) -> Link | None:
            matches = self.moving(pair)
            return verify([cameras[image] for image in pair], self.ends(pair, matches), matches)

        for pair, link in zip(pairs, self.each(link_of, pairs, progress), strict=True):
            self.links.pop(pair, None)
            if link:
                self.links[pair] = link

    def ends(self, pair: Pair, matches: np.ndarray) -> list[np.ndarray]:
        """The matches' pixels in each of the two images."""
        return [self.pixels[image][indices] for image, indices in zip(pair, matches.T, strict=True)]

    def shifts(self, pair: Pair, matches: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.subtract(*self.ends(pair, matches)), axis=1)

    def moving(self, pair: Pair) -> np.ndarray:
        """Without what travels with the camera: a date stamp, a logo, a car's bonnet."""
        return self.matches[pair][self.shifts(pair, self.matches[pair]) > _STILL_PIXELS]

    def keypoints(self) -> list[np.ndarray]:
        """Each image's pixels, as far as they have been matched."""
        depths = [FEW] * len(self)
        for pair, depth in self.depths.items():
            for image in pair:
                depths[image] = max(depths[image], depth)
        return [pixels[:depth] for pixels, depth in zip(self.pixels, depths, strict=True)]

    def strengths(self) -> np.ndarray:
        """(images, images): the number of verified matches."""
        counts = np.zeros((len(self), len(self)), int)
        for (one, other), link in self.links.items():
            counts[one, other] = counts[other, one] = len(link.matches)
        return counts


def _size_of(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size
