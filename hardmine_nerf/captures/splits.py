"""Which frames train, and which are held back. The defaults hold back the same views as Nerfstudio's parsers."""

import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hardmine_nerf.captures.paths import Finder, as_posix
from hardmine_nerf.captures.record import Capture, Frame, some
from hardmine_nerf.settings import InputError

SPLITS = ("train", "val", "test")
EvalMode = Literal["fraction", "filename", "interval", "all"]


class SplitRule(NamedTuple):
    """Any of the first three overrides the splits that the capture states."""

    mode: EvalMode | None = None
    interval: int | None = None
    fraction: float | None = None
    exclude: tuple[str, ...] = ()


def listed_frames(where: str, names: list[str], capture: Capture, finder: Finder) -> list[int]:
    """The frames that a list of photos names. The rest of the list is named in a warning."""
    by_key: dict[object, list[int]] = {}
    for index, frame in enumerate(capture.frames):
        for key in (as_posix(frame.name), str(frame.image), frame.image.name):
            by_key.setdefault(key, []).append(index)
    found = {name: by_key.get(as_posix(name)) or by_key.get(str(finder.image(name) or name)) for name in set(names)}
    lost = {as_posix(name).name for name in capture.not_numbers}
    if unknown := sorted(name for name, indices in found.items() if not indices and as_posix(name).name not in lost):
        capture.warnings.append(f"{where} lists photos that have no pose: {some(unknown)}. Take them off the list")
    return sorted({index for indices in found.values() for index in indices or ()})


def split_frames(capture: Capture, rule: SplitRule, need_photos: bool = True) -> tuple[dict[str, list[Frame]], str]:
    """The frames of train, val and test, and how they were chosen."""
    frames, order = capture.frames, list(range(len(capture.frames)))
    if capture.layout == "Nerfstudio":
        order.sort(key=lambda index: _sorted_as(capture, frames[index]))
    mode = rule.mode or ("interval" if rule.interval else "fraction" if rule.fraction else None)
    usable = {index for index in order if frames[index].images or not need_photos}
    if capture.splits and mode is None:
        chosen, how = _completed(capture.splits, order, usable), "as the capture lists them"
    else:
        if capture.layout == "Blender":  # Its val file often repeats its test file.
            order = list({frames[index].image: index for index in order}.values())
        if capture.layout in ("Instant-NGP", "Blender"):  # People prune those by deleting photos.
            order = [index for index in order if index in usable]
        mode = mode or ("interval" if capture.layout == "COLMAP" else "fraction")
        held_back, how = _held_back([frames[index] for index in order], mode, rule)
        evals = [index for index, held in zip(order, held_back, strict=True) if held]
        trains = order if mode == "all" else [index for index, held in zip(order, held_back, strict=True) if not held]
        chosen = {"train": trains, "val": evals, "test": evals}
    usable -= _excluded(capture, rule.exclude)
    return {split: [frames[index] for index in chosen[split] if index in usable] for split in SPLITS}, how


def _sorted_as(capture: Capture, frame: Frame) -> Path:
    return frame.images.get(1) or capture.source.parent / as_posix(frame.name)


def _completed(stated: dict[str, list[int]], order: list[int], usable: set[int]) -> dict[str, list[int]]:
    """val and test stand in for each other, and the frames on no list for a side that has none."""
    listed = {split: set(indices) for split, indices in stated.items()}
    rest = set(order).difference(*listed.values())
    val, test = (listed.get(split, set()) & usable for split in SPLITS[1:])
    unlisted = rest if listed.keys() == {"train"} else set()
    chosen = {"train": listed.get("train", rest), "val": val or test or unlisted, "test": test or val or unlisted}
    return {split: [index for index in order if index in indices] for split, indices in chosen.items()}


def _held_back(frames: list[Frame], mode: EvalMode, rule: SplitRule) -> tuple[list[bool], str]:
    count = len(frames)
    if mode == "interval":
        interval = rule.interval or 8
        return [index % interval == 0 for index in range(count)], f"one in {interval} held back"
    if mode == "fraction":
        fraction = rule.fraction or 0.9
        trains = set(np.linspace(0, count - 1, math.ceil(count * fraction), dtype=int).tolist())
        return [index not in trains for index in range(count)], f"{fraction:.0%} for training"
    if mode == "all":
        return [True] * count, "all used for both"
    names = [frame.image.name for frame in frames]
    if unmarked := [name for name in names if "train" not in name and "eval" not in name]:
        raise InputError(f'--eval-mode filename needs "train" or "eval" in each name, unlike {some(unmarked)}')
    return ["train" not in name for name in names], "by their names"


def _excluded(capture: Capture, patterns: tuple[str, ...]) -> set[int]:
    excluded = set()
    for pattern in patterns:
        named = {index for index, frame in enumerate(capture.frames) if frame.name == pattern}
        named = named or {
            index
            for index, frame in enumerate(capture.frames)
            if any(fnmatchcase(f"/{path}", f"*/{as_posix(pattern)}") for path in (frame.name, frame.image.as_posix()))
        }
        if not named:
            raise InputError(
                f"--exclude {pattern} matches no photo of {capture.source}, such as {capture.frames[0].name}"
            )
        excluded |= named
    return excluded
