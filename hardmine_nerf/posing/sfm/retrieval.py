"""Which images look alike, by VLAD over their SIFT features, and the pairs that follow from it.

Jégou et al. 2010, "Aggregating Local Descriptors into a Compact Image Representation", with the normalisation of
Arandjelović and Zisserman 2013, "All About VLAD". The vocabulary is learned from the capture itself.
"""

from collections.abc import Callable, Iterable

import numpy as np

from hardmine_nerf.posing.request import Pair

_WORDS, _SAMPLES, _ROUNDS = 64, 12_000, 6
_RANKS = (0, 1, 2, 3, 5, 8, 12, 4, 6, 7, 9, 10, 11, 13, 14, 15)
"""Some lower ranks come early: where images are dense, the most alike have the shortest baselines."""
PAIRS_PER_IMAGE, _PAIRS_PER_FURTHER_IMAGE, _FIRST_IMAGES = 6, 4, 100
"""Large captures are dense, so that each of their pairs holds more matches."""
_LOOP_GAP = 10


def similarities(count: int, descriptors_of: Callable[[int], np.ndarray]) -> np.ndarray:
    """(images, images), with minus infinity on the diagonal."""
    chance = np.random.default_rng(0)
    samples = np.concatenate([chance.permutation(descriptors_of(i))[: _SAMPLES // count] for i in range(count)])
    vectors = np.zeros((count, _WORDS * 128), np.float32)
    if len(samples) >= _WORDS:
        words = chance.permutation(samples)[:_WORDS].astype(np.float32)
        for _ in range(_ROUNDS):  # k-means. SciPy's takes longer to import than this to run.
            residuals, members = _residuals(samples, words)
            words += residuals / members.clip(min=1)
        for image in range(count):
            vectors[image] = _unit(_residuals(descriptors_of(image), words)[0]).ravel()
    vectors = _unit(vectors)
    alike = vectors @ vectors.T
    np.fill_diagonal(alike, -np.inf)
    return alike


def _residuals(descriptors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the sum of the offsets of the descriptors that are nearest to it, and their number."""
    descriptors = descriptors.astype(np.float32)
    nearest = (descriptors @ words.T - (words**2).sum(1) / 2).argmax(1)
    belongs = np.eye(len(words), dtype=np.float32)[nearest].T
    members = belongs.sum(1, keepdims=True)
    return belongs @ descriptors - members * words, members


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9)


def pairs_of(image: int, others: Iterable[int]) -> set[Pair]:
    return {(int(min(image, other)), int(max(image, other))) for other in others if other != image}


def alike_pairs(alike: np.ndarray, clips: list[int | None]) -> set[Pair]:
    """A fixed number for each image, which join all of them. A video's frames also get one far off, to close loops."""
    count, ranked = len(alike), np.argsort(-alike, axis=1, kind="stable")
    pairs, first = _spanning_tree(alike), min(count, _FIRST_IMAGES)
    budget = PAIRS_PER_IMAGE * first + _PAIRS_PER_FURTHER_IMAGE * (count - first)
    for rank in (rank for rank in _RANKS if rank < count - 1):
        for image in range(count):
            if len(pairs) < budget:
                pairs |= pairs_of(image, [ranked[image, rank]])
    for image, clip in enumerate(clips):
        if clip is not None:
            far = (other for other in ranked[image] if clips[other] != clip or abs(other - image) > _LOOP_GAP)
            pairs |= pairs_of(image, [next(far, image)])
    return pairs


def _spanning_tree(alike: np.ndarray) -> set[Pair]:
    """Prim's. Bursts of near copies would otherwise only be matched among themselves."""
    joined, best, partners = np.zeros(len(alike), bool), np.full(len(alike), -np.inf), np.zeros(len(alike), int)
    pairs: set[Pair] = set()
    image = 0
    for _ in range(len(alike) - 1):
        joined[image] = True
        partners[alike[image] > best], best = image, np.maximum(best, alike[image])
        image = int(np.where(joined, -np.inf, best).argmax())
        pairs |= pairs_of(image, [partners[image]])
    return pairs
