"""Which pairs are matched, and how. None of this needs COLMAP."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from hardmine_nerf.posing.pairs import suggested_pairs
from hardmine_nerf.posing.request import Findings
from hardmine_nerf.posing.sfm.features import Features
from hardmine_nerf.posing.sfm.matching import match
from hardmine_nerf.posing.sfm.retrieval import PAIRS_PER_IMAGE, alike_pairs, similarities
from hardmine_nerf.posing.shot import Fix, Shot
from hardmine_nerf.posing.verdict import refusal, remarks


def descriptors(values):
    return (512 * np.abs(values) / np.linalg.norm(values, axis=1, keepdims=True)).clip(max=255).astype(np.uint8)


def test_shuffled_views_of_a_strip_find_their_neighbours_with_a_fixed_number_of_pairs():
    chance = np.random.default_rng(0)
    strip, places = descriptors(chance.normal(size=(3200, 128)) ** 2), chance.permutation(60)
    pairs = alike_pairs(similarities(60, lambda image: strip[50 * places[image] :][:200]), [None] * 60)
    neighbours = {(min(pair), max(pair)) for pair in zip(np.argsort(places), np.argsort(places)[1:], strict=False)}
    assert neighbours <= pairs and len(pairs) == PAIRS_PER_IMAGE * 60


def test_bursts_of_near_copies_are_joined():
    bursts = np.arange(90) // 30
    alike = np.where(bursts[:, None] == bursts, 0.9, 0.1) + np.random.default_rng(0).uniform(0, 0.05, (90, 90))
    np.fill_diagonal(alike, -np.inf)
    joined = np.zeros((90, 90))
    joined[tuple(np.transpose(list(alike_pairs(alike, [None] * 90))))] = 1
    assert connected_components(joined)[0] == 1


def test_gps_finds_the_neighbours_in_a_grid_across_the_date_line_and_a_wrong_fix_takes_none_away():
    step = 20 / 111_000
    fixes = [Fix(60 + row * step, (2 * (column - 3) * step) % 360 - 180) for row in range(7) for column in range(7)]
    neighbours = {(index, index + 7) for index in range(42)}
    shots = [Shot("", "", gps=fix) for fix in fixes]
    assert neighbours <= set(suggested_pairs(shots))
    assert neighbours <= set(suggested_pairs([*shots, Shot("", "", gps=Fix(0, 0)), Shot("", "")]))


def test_eager_matching_takes_doubtful_matches_only_where_their_neighbours_agree():
    chance = np.random.default_rng(0)
    looks, pixels = chance.normal(5, 1, (400, 128)), chance.uniform(0, 500, (400, 2))
    one, blurred = Features(pixels, descriptors(looks)), descriptors(chance.normal(looks, 1.4))
    strict, eager = (match(one, Features(pixels + 9, blurred), each) for each in (False, True))
    assert len(eager) > 1.3 * len(strict) and (eager[:, 0] == eager[:, 1]).mean() > 0.99
    assert len(match(one, Features(chance.permutation(pixels), blurred), True)) < len(strict) + 10


def test_the_advice_follows_the_cause():
    frames = [Shot(name, f"the frame {name}", clip=0) for name in "abcdefgh"]
    apart, dark = (Findings(None, dict.fromkeys("efgh", cause), ["ordinary"]) for cause in ("separate", "featureless"))
    assert refusal(apart, frames, 4, "auto") is None
    warning = remarks(apart, frames, 4, 100, "auto")[-1]
    assert "sharing no view" in warning and "raise --frames" in warning and "shoot" not in warning
    assert "bright light" in refusal(dark, frames, 0, "auto")
    assert "without --lens fisheye" in refusal(apart, frames, 0, "fisheye")
