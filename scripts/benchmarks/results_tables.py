"""Each study's records as rows of a table, the first of which is its header."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, pstdev

import splat_tables
from splat_tables import Record, Rows

_MEASURED_MODES = ("combined", "paper", "off")
_BRDF_VARIANTS = ("ensemble", "tuned single")


def grouped(records: list[Record], *names: str) -> dict[tuple, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[name] for name in names)].append(record)
    return dict(sorted(groups.items()))


def _psnr(runs: list[Record]) -> str:
    scores = [run["psnr"] for run in runs]
    if len(scores) < 2:
        return "".join(f"{score:.2f}" for score in scores)
    return f"{fmean(scores):.2f} ± {pstdev(scores):.2f} ({len(scores)} seeds, {min(scores):.2f} to {max(scores):.2f})"


def _scores(records: list[Record]) -> Rows:
    kinds, cells = grouped(records, "seconds", "variant"), grouped(records, "scene", "seconds", "variant")
    return [
        ["PSNR (dB)", *(f"`{variant}`, {seconds:g} s" for seconds, variant in kinds)],
        *([scene, *(_psnr(cells.get((scene, *kind), [])) for kind in kinds)] for (scene,) in grouped(records, "scene")),
    ]


def _captures(records: list[Record]) -> Rows:
    titles = {"release": "0.1.0", "combined": "0.2.0", "no-points": "0.2.0, no points"}
    rows: Rows = [["PSNR (dB)", "Eval views", "Seconds", *titles.values(), "Peak MB"]]
    for (seconds, scene), runs in grouped(records, "seconds", "scene").items():
        scores = {variant: fmean(run["psnr"] for run in own) for (variant,), own in grouped(runs, "variant").items()}
        cells = {name: f"{score:.2f}" for name, score in scores.items()}
        for name in {"combined", "no-points"} & set(scores) if "release" in scores else ():
            cells[name] += f" ({scores[name] - scores['release']:+.2f})"
        views = " or ".join(sorted({run["eval_views"] for run in runs}))
        peak = max((run["peak_memory_mb"] for run in runs if run["variant"] == "combined"), default=0)
        rows.append([scene, views, f"{seconds:g}", *(cells.get(name, "") for name in titles), f"{peak:,.0f}"])
    return rows


def _long(records: list[Record]) -> Rows:
    """Frames are compared after equal training, as a longer run marches in finer steps."""
    header, *rows = _scores(records)
    frames = {}
    runs = {key: own[0] for key, own in grouped(records, "scene", "seconds", "variant").items()}
    for (scene, seconds, variant), now in runs.items():
        if variant == "combined" and (before := runs.get((scene, seconds, "release"))):
            frames[scene] = [
                f"{now[name]:.2f} s, {now[name] / before[name]:.0%} of `release`'s" for name in ("plain frame", "frame")
            ]
    header += ["A frame", "With normals and hard samples"]
    return [header, *([*row, *frames.get(row[0], ["", ""])] for row in rows)]


def _prior(records: list[Record]) -> Rows:
    rows = ([each["scene"], name, f"{value:.2f}"] for each in records for name, value in each["figures"].items())
    return [["Scene", "What", "Figure"], *rows]


def _depth(records: list[Record]) -> Rows:
    rows = ([each["views"], each["seed"], f"{each['without']:.2f}", f"{each['with']:.2f}"] for each in records)
    return [["Views", "Seed", "PSNR without depth maps", "With them"], *rows]


def _limits(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "Stage", "Time (ms)", "Arithmetic bound", "Memory bound"]]
    for each in records:
        for stage, times in each["stages"].items():
            rows.append([each["scene"], stage, *(f"{time:.2f}" if time else "" for time in times)])
    return rows


def _scaling(records: list[Record]) -> Rows:
    gains = ["A step's gain from all threads", "A bare matrix product's"]
    rows: Rows = [["Scene", "Samples a step", *gains, *(f"MB, `{mode}`" for mode in _MEASURED_MODES)]]
    for each in records:
        megabytes = (f"{each['MB'][mode]:.0f}" for mode in _MEASURED_MODES)
        ratios = (f"{each[name]:.2f}" for name in ("speed-up", "product's speed-up"))
        rows.append([each["scene"], f"{each['samples']:,}", *ratios, *megabytes])
    return rows


def _overheads(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "What", "Time, against the plain case"]]
    for each in records:
        steps = [(f"A step with {name}", ratio) for name, ratio in each["step time"].items() if name != "plain"]
        for name, ratio in (*steps, ("Rendering a sample, not scoring it", each["rendering ns"] / each["scoring ns"])):
            rows.append([each["scene"], name, f"{ratio:.2f}"])
    return rows


def _nerfacto(records: list[Record]) -> Rows:
    rows: Rows = [
        ["Scene", "Rule", "Samples kept at the end", "Step time against nerfacto", "Colour loss", "nerfacto's"]
    ]
    for each in records:
        mined, stock = each["hardmine-nerfacto"], each["nerfacto"]
        figures = (
            f"{mined['last_share']:.0%}",
            f"{each['ratio']:.2f}",
            *(f"{run['rgb_loss']:.4f}" for run in (mined, stock)),
        )
        rows.append([each["scene"], each["share"], *figures])
    return rows


def _megabytes(record: Record, *names: str) -> list[str]:
    return [f"{record[name] / 1e6:,.1f}" if record.get(name) else "" for name in names]


def _federation(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "Variant", "PSNR (dB)", "SSIM", "MB up", "MB down", "MB if dense", "MB of photos"]]
    central = {(each["scene"], each["steps"]): each["psnr"] for each in records if each["variant"] == "centralised"}
    for (scene, steps, variant), (each,) in grouped(records, "scene", "steps", "variant").items():
        gap = each["psnr"] - central.get((scene, steps), each["psnr"])
        score = f"{each['psnr']:.2f}" + (f" ({gap:+.2f})" if gap else "")
        ssim = f"{each['ssim']:.3f}" if "ssim" in each else ""
        rows.append([scene, variant, score, ssim, *_megabytes(each, "up", "down", "dense", "files")])
    return rows


def _low_rank(records: list[Record]) -> Rows:
    rows: Rows = [["Variant", "Before round 1 (dB)", "Equal work", "Equal wall time", "MB up", "MB down", "Minutes"]]
    for each in records:
        (first, quarter), alone = each["earlier"], each["variant"] == "centralised"
        scores = (f"{score:.2f}" for score in (first, each["psnr"] if alone else quarter, each["psnr"]))
        megabytes = _megabytes({} if alone else each, "up", "down")
        rows.append([each["variant"], *scores, *megabytes, f"{each['time'] / 60:.0f}"])
    return rows


def _frames(records: list[Record]) -> Rows:
    cases = list(max((each["named"] for each in records), key=len))
    rows: Rows = [["Named", *cases]]
    for each in records:
        named = {case: ", ".join(map(str, clients)) or "none" for case, clients in each["named"].items()}
        rows.append([each["scene"], *(named.get(case, "") for case in cases)])
    return rows


def _spread(figures: dict[str, float]) -> str:
    return f"{figures['mean']:.4f} ± {figures['deviation']:.4f}"


def _brdf_baselines(records: list[Record]) -> Rows:
    rows: Rows = [
        ["Held-out loss", "Seconds", *_BRDF_VARIANTS, "ensemble's worst", "tuned median", "tuned rate and batch"]
    ]
    for each in records:
        extremes = each["ensemble"]["worst"], each["tuned single"]["median"]
        spreads, tuning = (_spread(each[name]) for name in _BRDF_VARIANTS), f"{each['rate']:g}, {each['batch']}"
        rows.append(
            [each["material"], f"{each['seconds']:g}", *spreads, *(f"{value:.4f}" for value in extremes), tuning]
        )
    return rows


def _brdf_ablation(records: list[Record]) -> Rows:
    names = [name for name, value in records[0].items() if isinstance(value, dict)]
    header = ["HDR FLIP", *(each["material"] for each in records)]
    return [header, *([f"`{name}`", *(_spread(each[name]) for each in records)] for name in names)]


def _brdf_rank(records: list[Record]) -> Rows:
    header = ["Material", "Steps", "The survivor's rank of 64, in each run"]
    return [
        header,
        *([each["material"], f"{each['steps']:,}", ", ".join(map(str, sorted(each["ranks"])))] for each in records),
    ]


def _brdf_spread(records: list[Record]) -> Rows:
    rows: Rows = [["Material", "Steps", "Seeds", "Least loss", "The mean, over it", "The greatest, over it"]]
    for each in records:
        losses = each["losses"]
        ratios = (f"{loss / min(losses):.2f}" for loss in (fmean(losses), max(losses)))
        rows.append([each["material"], f"{each['steps']:,}", len(losses), f"{min(losses):.4f}", *ratios])
    return rows


def _brdf_paper(records: list[Record]) -> Rows:
    rows = (
        [each["material"], f"{each['steps']:,}", _spread(each["ensemble"]), _spread(each["single"]), each["rank"]]
        for each in records
    )
    return [["Held-out loss", "Steps", "ensemble", "single", "The survivor's rank"], *rows]


def _brdf_speed(records: list[Record]) -> Rows:
    names = ["ensemble over single", "torch over fused"]
    return [["Time", *names], *([each["material"], *(f"{each[name]:.2f}" for name in names)] for each in records)]


def _poses(records: list[Record]) -> Rows:
    rows: Rows = [["Source", "Placed", "Seconds", "Against", "Placed", "Seconds"]]
    for each in records:
        ours, rival = [each["scene"], f"{each['placed']} of {each['chosen']}", f"{each['time']:.0f}"], each["rival"]
        placed, over = ("stopped", "over ") if rival["placed"] is None else (rival["placed"], "")
        rows.append([*ours, rival["name"], placed, f"{over}{rival['time']:.0f}"])
    return rows


def _pose_scaling(records: list[Record]) -> Rows:
    rows = ([each["photos"], each["placed"], f"{each['matching']:.1f}", f"{each['time']:.0f}"] for each in records)
    return [["Photos", "Placed", "Seconds to match", "Seconds in all"], *sorted(rows)]


def _exports(records: list[Record]) -> Rows:
    rows: Rows = [["Run", "Checkpoint (dB)", "Its `.nerf`", "MB", "The page's MB", "Seconds to write"]]
    for each in records:
        (before, after), sizes = each["psnr"], (f"{size:.3f}" for size in each["megabytes"])
        run = f"{each['scene']}, `{each['method']}`, {each['seconds']:g} s"
        rows.append([run, f"{before:.2f}", f"{after - before:+.2f}", *sizes, f"{each['time']:.0f}"])
    return rows


def _up(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "Turned by 90°, 180° and 270°", "The same, if the file's axes say nothing"]]
    for each in records:
        rows.append(
            [each["scene"], *(", ".join(f"{angle:.1f}°" for angle in each[key]) for key in ("stated", "alone"))]
        )
    return rows


def _meshes(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "Triangles", "Closed", "Rays within 5% of the field's depth", "`.glb` (MB)", "Time (s)"]]
    for each in records:
        name, met = each["scene"] + ", `--subject`" * each["subject"], "" if each["subject"] else f"{each['met']:.1%}"
        closed = "Yes" if each["closed"] else "No"
        rows.append([name, f"{each['triangles']:,}", closed, met, f"{each['megabytes']:.1f}", f"{each['time']:.0f}"])
    return rows


def _viewing(records: list[Record]) -> Rows:
    columns = {
        "first_frame": ("`load_scene`'s first frame (s)", ".1f"),
        "psnr": ("The page against it (dB)", ".1f"),
        "page_time": ("The page's frame (s)", ".1f"),
        "reads": ("Its texture reads a pixel", ".0f"),
    }
    rows = ([each["scene"], *(format(each[key], form) for key, (_, form) in columns.items())] for each in records)
    return [["Scene", *(title for title, _ in columns.values())], *rows]


TABLES: dict[str, Callable[[list[Record]], Rows]] = {
    "captures": _captures,
    "poses": _poses,
    "pose-scaling": _pose_scaling,
    "exports": _exports,
    "viewing": _viewing,
    "meshes": _meshes,
    "up": _up,
    "scan": splat_tables.scans,
    "splats": splat_tables.quality,
    "splat-speed": splat_tables.speed,
    "splat-page": splat_tables.page,
    "stock": _scores,
    "real": _scores,
    "speed": _scores,
    "long": _long,
    "mining": _scores,
    "prior": _prior,
    "depth": _depth,
    "limits": _limits,
    "scaling": _scaling,
    "overheads": _overheads,
    "nerfacto": _nerfacto,
    "federation": _federation,
    "frames": _frames,
    "low-rank": _low_rank,
    "brdf-baselines": _brdf_baselines,
    "brdf-ablation": _brdf_ablation,
    "brdf-paper": _brdf_paper,
    "brdf-rank": _brdf_rank,
    "brdf-spread": _brdf_spread,
    "brdf-speed": _brdf_speed,
    "compact": _scores,
}


def _mining_gains(records: list[Record], mode: str, longer: float) -> list[float]:
    """The mode less an `off` that trained `longer` times as long, for each scene and seed that has both."""
    scores = {key: run["psnr"] for key, (run,) in grouped(records, "variant", "scene", "seed", "seconds").items()}
    pairs = (
        (psnr, scores.get(("off", scene, seed, longer * seconds)))
        for (variant, scene, seed, seconds), psnr in scores.items()
        if variant == mode
    )
    return [ours - plain for ours, plain in pairs if plain is not None]


def claims(records: dict[str, list[Record]]) -> Rows:
    rows: Rows = [["Paper", "Its claim", "Measured here"]]
    for longer, claim in ((1, "+1 dB at equal time"), (2, "Twice as fast to equal PSNR")):
        against = "`off`" if longer == 1 else "an `off` of twice the time"
        for mode, whose in (("paper", "Their rule"), ("combined", "Our variant")):
            if gains := _mining_gains(records.get("mining") or records.get("speed", []), mode, longer):
                spread = f"{min(gains):+.2f} to {max(gains):+.2f} in {len(gains)} pairs"
                found = f"{whose}, `{mode}`: {fmean(gains):+.2f} dB against {against} ({spread})"
                rows.append(["Korhonen et al.", claim, found])
    for each in records.get("scaling", []):
        if each["samples"] == 1 << 18:
            saved = {mode: 1 - each["MB"][mode] / each["MB"]["off"] for mode in ("paper", "combined")}
            found = " and ".join(f"{share:.0%} less with `{mode}`" for mode, share in saved.items())
            rows.append(["Korhonen et al.", "40% less memory at 2^18 samples", f"A step's buffers: {found}"])
    for figure, power, claim in (("mean", 1, "38% less loss"), ("deviation", 2, "88% less variance")):
        for study, name, against in (
            ("brdf-paper", "single", "one network, in a short run of its regime"),
            ("brdf-baselines", "tuned single", "a tuned network, at our settings"),
        ):
            if materials := records.get(study):
                ratios = [(each["ensemble"][figure] / max(each[name][figure], 1e-9)) ** power for each in materials]
                change = math.prod(ratios) ** (1 / len(ratios)) - 1
                over = f"geometric mean of {len(ratios)} materials" if len(ratios) > 1 else materials[0]["material"]
                rows.append(["Bitterli et al.", claim, f"{change:+.0%} against {against} ({over})"])
    for each in records.get("brdf-rank", []):
        share = f"In {sum(rank <= 6 for rank in each['ranks'])} of {len(each['ranks'])} runs, on {each['material']}"
        rows.append(["Bitterli et al.", "The survivor is among the best 6 of 64 in 99% of runs", share])
    return rows
