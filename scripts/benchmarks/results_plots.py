"""The plots of the results page."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from results_tables import Record, grouped

_COLOURS = {"combined": "crimson", "off": "steelblue", "paper": "green", "rays": "orange", "yardstick": "dimgrey"}


def draw(records: dict[str, list[Record]], folder: Path) -> None:
    for study in ("speed", "mining"):
        _draw_times(records.get(study, []), folder / f"{study}.png")
    _draw_bytes(records.get("federation", []), folder / "federation.png")


def _draw_times(records: list[Record], path: Path) -> None:
    for axes, runs in _panels(records, "Training time (s)", path):
        for (variant,), own in grouped(runs, "variant").items():
            ends = [
                (seconds, fmean(run["psnr"] for run in each)) for (seconds,), each in grouped(own, "seconds").items()
            ]
            (line,) = axes.plot(*zip(*ends, strict=True), "o-", label=variant, color=_COLOURS.get(variant))
            for run in own:
                axes.plot(*zip(*run.get("curve", []), strict=True), color=line.get_color(), alpha=0.25, linewidth=1)


def _draw_bytes(records: list[Record], path: Path) -> None:
    limited = {each["scene"] for each in records if each["variant"].endswith(" MB")}
    for axes, runs in _panels([each for each in records if each["scene"] in limited], "MB a client, both ways", path):
        curve = sorted((run["most"] / 1e6, run["psnr"]) for run in runs if run["variant"].startswith("equal-work"))
        axes.plot(*zip(*curve, strict=True), "o-", label="equal work", color="crimson")
        for run in runs:
            if run["variant"] == "centralised":
                axes.axhline(run["psnr"], label="centralised", color="dimgrey")
            elif run["variant"] == "equal-work":
                axes.axvline(run["files"] / 1e6, label="a client's photos", color="steelblue", linestyle=":")


def _panels(records: list[Record], across: str, path: Path) -> Iterator[tuple[Any, list[Record]]]:
    """One for each scene, the fullest first. The figure is saved once the caller has drawn in all."""
    scenes = grouped(records, "scene")
    if not scenes:
        return
    columns, rows = min(len(scenes), 3), math.ceil(len(scenes) / 3)
    figure = Figure(figsize=(3.8 * columns, 3 * rows), layout="constrained")
    for index, ((scene,), runs) in enumerate(sorted(scenes.items(), key=lambda each: -len(each[1]))):
        axes = figure.add_subplot(rows, columns, index + 1, xscale="log")
        yield axes, runs
        axes.set(title=scene, xlabel=across, ylabel="PSNR (dB)")
        low, high = axes.get_xlim()
        ticks = [tick for power in range(-2, 6) for digit in (1, 2, 3, 5) if low <= (tick := digit * 10**power) <= high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)
