"""The tables of the studies of splats."""

from statistics import fmean
from typing import Any

Record = dict[str, Any]
Rows = list[list[Any]]

_TUNED = ("bonsai", "plush", "room")


def _pair(scores: list[float] | None, sign: str = "") -> str:
    return f"{scores[0]:{sign}.2f}, {scores[1]:{sign}.3f}" if scores else ""


def _gain(record: Record, name: str, over: str) -> list[float] | None:
    return [ours - theirs for ours, theirs in zip(record[name], record[over], strict=True)] if over in record else None


def quality(records: list[Record]) -> Rows:
    header = ["PSNR (dB), SSIM", "Eval views", "Seconds", "The field alone", "Field and splats", "Gain"]
    rows: Rows = [[*header, "Splats", "Steps", "Black less white (dB)", "From renders, against their field"]]
    for each in sorted(records, key=lambda each: (each["splat_seconds"], each["scene"] not in _TUNED, each["scene"])):
        run = [each["scene"], each["eval_views"], f"{each['field_seconds']:g} + {each['splat_seconds']:g}"]
        scores = _pair(each.get("field alone")), _pair(each["splats"]), _pair(_gain(each, "splats", "field alone"), "+")
        backgrounds = f"{each['over black'][0] - each['over white'][0]:+.2f}"
        renders = _pair(_gain(each, "from renders", "field"), "+")
        rows.append([*run, *scores, f"{each['count']:,}", f"{each['steps']:,}", backgrounds, renders])
    for title, tuned in (("Mean of those tuned on", True), ("Mean of the others", False)):
        own = (each for each in records if (each["scene"] in _TUNED) == tuned)
        if gains := [gain for each in own if (gain := _gain(each, "splats", "field alone"))]:
            rows.append(
                [title, *[""] * 4, _pair([fmean(column) for column in zip(*gains, strict=True)], "+"), *[""] * 4]
            )
    return rows


def speed(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "What", "Figure"]]
    for each in records:
        scene, field = f"{each['scene']}, {each['splats']:,} splats at {each['size']}", each["field's frame"]
        for name in ("frame", "step"):
            alone = each[f"{name}, one thread"] / each[name]
            figure = f"{each[name] * 1000:.0f} ms, 1/{field / each[name]:.0f} of the field's frame"
            rows.append([scene, f"A {name}", f"{figure}; {alone:.2f} times one thread's speed"])
            scene = ""
        for name in ("ten times the splats", "ten times the photos"):
            rows.append(["", name.capitalize(), "{:.1f} times the time, {:.1f} times the memory".format(*each[name])])
    return rows


def page(records: list[Record]) -> Rows:
    header = [
        "Scene",
        "Splats",
        "MB",
        "Quantising (dB)",
        "Against the rasteriser (dB)",
        "A frame (s)",
        "The marched page's",
    ]
    rows: Rows = [header]
    for each in records:
        marched = f"{each['marched'] / each['frame']:.0f} times as long" if "marched" in each else ""
        figures = (
            f"{each['megabytes']:.2f}",
            f"{each['quantising']:+.2f}",
            f"{each['psnr']:.1f}",
            f"{each['frame']:.2f}",
        )
        rows.append([each["scene"], f"{each['splats']:,}", *figures, marched])
    return rows


def scans(records: list[Record]) -> Rows:
    header = ["Source", "Kernels", "Minutes asked", "Wall time (s)", "Of it, field + splats", "Rows left"]
    rows: Rows = [[*header, "Page (MB)", "Verdict"]]
    for each in records:
        run = [each["scene"], each["kernels"], f"{each['minutes']:g}", f"{each['seconds']:.0f}"]
        shares = "{field_seconds:.0f} + {splat_seconds:.0f}".format(**each["schedule"])
        rows.append([*run, shares, each["rows"], f"{each['megabytes']:.1f}", each["verdict"]])
    return rows
