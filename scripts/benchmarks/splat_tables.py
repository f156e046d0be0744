"""The tables of the studies of splats."""

from statistics import fmean
from typing import Any

Record = dict[str, Any]
Rows = list[list[Any]]

_TUNED = ("bonsai", "plush", "room")


def _pair(scores: list[float] | None, sign: str = "") -> str:
    return f"{scores[0]:{sign}.2f}, {scores[1]:{sign}.3f}" if scores else ""


def _gain(record: Record) -> list[float] | None:
    alone = record.get("field alone")
    return [ours - theirs for ours, theirs in zip(record["splats"], alone, strict=True)] if alone else None


def quality(records: list[Record]) -> Rows:
    rows: Rows = [["PSNR (dB), SSIM", "Seconds", "The field alone", "Field and splats", "Gain"]]
    for each in sorted(records, key=lambda each: (each["splat_seconds"], each["scene"])):
        scores = _pair(each.get("field alone")), _pair(each["splats"]), _pair(_gain(each), "+")
        rows.append([each["scene"], f"{each['field_seconds']:g} + {each['splat_seconds']:g}", *scores])
    for title, tuned in (("Mean, tuned on", True), ("Mean, the others", False)):
        if gains := [gain for each in records if (each["scene"] in _TUNED) == tuned and (gain := _gain(each))]:
            rows.append([title, "", "", "", _pair([fmean(column) for column in zip(*gains, strict=True)], "+")])
    return rows


def speed(records: list[Record]) -> Rows:
    rows = (
        [f"{each['scene']}, {each['size']}", *(f"{each[name] * 1000:.0f}" for name in ("field's frame", "frame"))]
        for each in records
    )
    return [["A frame (ms)", "The field", "Its splats"], *rows]


def page(records: list[Record]) -> Rows:
    rows: Rows = [["Page", "Splats", "MB", "Quantisation (dB)", "A frame (s)"]]
    for each in records:
        figures = f"{each['megabytes']:.2f}", f"{each['quantising']:+.2f}", f"{each['frame']:.2f}"
        rows.append([each["scene"], f"{each['splats']:,}", *figures])
    return rows


def scans(records: list[Record]) -> Rows:
    rows: Rows = [["Source", "Kernels", "Seconds", "Of them, field + splats", "Page (MB)"]]
    for each in records:
        shares = "{field_seconds:.0f} + {splat_seconds:.0f}".format(**each["schedule"])
        rows.append([each["scene"], each["kernels"], f"{each['seconds']:.0f}", shares, f"{each['megabytes']:.1f}"])
    return rows
