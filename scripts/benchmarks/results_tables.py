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


def _score(runs: list[Record]) -> str:
    """PSNR, with its deviation over seeds, and then SSIM if the runs have it."""
    if not runs:
        return ""
    psnrs, ssims = [run["psnr"] for run in runs], [run["ssim"] for run in runs if "ssim" in run]
    deviation = f" ± {pstdev(psnrs):.2f}" if len(runs) > 1 else ""
    return f"{fmean(psnrs):.2f}{deviation}" + (f", {fmean(ssims):.3f}" if ssims else "")


def _scores(records: list[Record]) -> Rows:
    kinds, cells = grouped(records, "seconds", "variant"), grouped(records, "scene", "seconds", "variant")
    scenes = sorted({each["scene"] for each in records})
    title = "PSNR (dB), SSIM" if any("ssim" in each for each in records) else "PSNR (dB)"
    rows = ([scene, *(_score(cells.get((scene, *each), [])) for each in kinds)] for scene in scenes)
    return [[title, *(f"`{variant}`, {seconds:g} s" for seconds, variant in kinds)], *rows]


def _captures(records: list[Record]) -> Rows:
    header, *rows = _scores(records)
    for row, runs in zip(rows, grouped(records, "scene").values(), strict=True):
        row.append(f"{max(run.get('peak_memory_mb', 0) for run in runs):,.0f}")
    return [[*header, "Peak MB"], *rows]


def _long(records: list[Record]) -> Rows:
    header, *rows = _scores(records)
    for row, runs in zip(rows, grouped(records, "scene").values(), strict=True):
        timed = next((run for run in runs if run["variant"] == "combined" and "frame" in run), None)
        row += [f"{timed[name]:.2f}" if timed else "" for name in ("plain frame", "frame")]
    return [[*header, "A frame (s)", "With normals and hard samples"], *rows]


def _compact(records: list[Record]) -> Rows:
    header, *rows = _scores(records)
    timed = sorted({run["variant"] for run in records if "page frame" in run})
    for row, runs in zip(rows, grouped(records, "scene").values(), strict=True):
        frames = ([run["page frame"] for run in runs if run["variant"] == variant] for variant in timed)
        row += [f"{fmean(each):.2f}" if each else "" for each in frames]
    return [[*header, *(f"`{variant}`'s page, a frame (s)" for variant in timed)], *rows]


def _depth(records: list[Record]) -> Rows:
    rows = ([each["views"], f"{each['without']:.2f}", f"{each['with']:.2f}"] for each in records)
    return [["Views", "PSNR without depth maps", "With them"], *rows]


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


def _startup(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "From the command to the first step", "From the last step to the exit"]]
    for each in records:
        seconds = (f"{each['this'][interval]:.1f} s" for interval in ("start", "exit"))
        rows.append([f"{each['scene']} {each['flags']}".strip(), *seconds])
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
    rows[0] += ["Coordinator's work"] * any("coordinator" in each for each in records)
    central = {(each["scene"], each["steps"]): each["psnr"] for each in records if each["variant"] == "centralised"}
    for (scene, steps, variant), (each,) in grouped(records, "scene", "steps", "variant").items():
        gap = each["psnr"] - central.get((scene, steps), each["psnr"])
        score = f"{each['psnr']:.2f}" + (f" ({gap:+.2f})" if gap else "")
        ssim = f"{each['ssim']:.3f}" if "ssim" in each else ""
        row = [scene, variant, score, ssim, *_megabytes(each, "up", "down", "dense", "files"), _coordinators_work(each)]
        rows.append(row[: len(rows[0])])
    return rows


def _coordinators_work(record: Record) -> str:
    if not (work := record.get("coordinator")):
        return ""
    times = (work["rendering"] + work["training"]) / record["time"]
    return f"{work['pixels'] / 1e6:.0f} M pixels and {work['steps']:,} steps: {times:.1f} times all clients' seconds"


def _low_rank(records: list[Record]) -> Rows:
    rows: Rows = [["Variant", "Before round 1 (dB)", "Equal work", "Equal wall time", "MB up", "MB down", "Minutes"]]
    for each in records:
        (first, quarter), alone = each["earlier"], each["variant"] == "centralised"
        scores = (f"{score:.2f}" for score in (first, each["psnr"] if alone else quarter, each["psnr"]))
        megabytes = _megabytes({} if alone else each, "up", "down")
        rows.append([each["variant"], *scores, *megabytes, f"{each['time'] / 60:.0f}"])
    return rows


def _frames(records: list[Record]) -> Rows:
    """Client 1 has the wrong frame, where any has."""

    def judged_rightly(partition: str, frame: str) -> str:
        named = [each["named"][case] for each in records if (case := f"{partition}, {frame}") in each["named"]]
        return f"{named.count([] if frame == 'right' else [1])} of {len(named)}"

    frames = {"right": "All frames right", "turned": "One rotated by 10°", "scaled": "One scaled by 1.2"}
    rows = ([name, *(judged_rightly(name, frame) for frame in frames)] for name in ("sectors", "interleave"))
    return [["Partition", *frames.values()], *rows]


def _spread(figures: dict[str, float]) -> str:
    return f"{figures['mean']:.4f} ± {figures['deviation']:.4f}"


def _brdf_baselines(records: list[Record]) -> Rows:
    rows = (
        [each["material"], f"{each['seconds']:g}", *(_spread(each[name]) for name in _BRDF_VARIANTS)]
        for each in records
    )
    return [["Held-out loss", "Seconds", "The ensemble", "One tuned network"], *rows]


def _poses(records: list[Record]) -> Rows:
    rows: Rows = [["Source", "Placed", "Seconds", "pycolmap's seconds"]]
    for each in records:
        theirs = ""
        if rival := each.get("rival"):
            stopped = rival["placed"] is None
            theirs = f"over {rival['time']:.0f}" if stopped else f"{rival['time']:.0f}, with {rival['placed']} placed"
        rows.append([each["scene"], f"{each['placed']} of {each['chosen']}", f"{each['time']:.0f}", theirs])
    return rows


def _pose_scaling(records: list[Record]) -> Rows:
    rows = ([each["photos"], each["placed"], f"{each['time']:.0f}"] for each in records)
    return [["Generated photos", "Placed", "Seconds"], *sorted(rows)]


def _exports(records: list[Record]) -> Rows:
    rows: Rows = [["Run", "Checkpoint (dB)", "Its `.nerf`", "MB", "The page's MB", "Seconds to write"]]
    for each in records:
        (before, after), sizes = each["psnr"], (f"{size:.3f}" for size in each["megabytes"])
        run = f"{each['scene']}, `{each['method']}`, {each['seconds']:g} s"
        rows.append([run, f"{before:.2f}", f"{after - before:+.2f}", *sizes, f"{each['time']:.0f}"])
    return rows


def _meshes(records: list[Record]) -> Rows:
    rows: Rows = [["Scene", "Triangles", "Closed", "Rays within 5% of the field's depth", "`.glb` (MB)", "Time (s)"]]
    for each in records:
        name, met = each["scene"] + ", `--subject`" * each["subject"], "" if each["subject"] else f"{each['met']:.1%}"
        closed = "Yes" if each["closed"] else "No"
        rows.append([name, f"{each['triangles']:,}", closed, met, f"{each['megabytes']:.1f}", f"{each['time']:.0f}"])
    return rows


TABLES: dict[str, Callable[[list[Record]], Rows]] = {
    "captures": _captures,
    "poses": _poses,
    "pose-scaling": _pose_scaling,
    "exports": _exports,
    "meshes": _meshes,
    "scan": splat_tables.scans,
    "splats": splat_tables.quality,
    "splat-speed": splat_tables.speed,
    "splat-page": splat_tables.page,
    "stock": _scores,
    "speed": _scores,
    "long": _long,
    "mining": _scores,
    "depth": _depth,
    "limits": _limits,
    "scaling": _scaling,
    "startup": _startup,
    "nerfacto": _nerfacto,
    "federation": _federation,
    "frames": _frames,
    "low-rank": _low_rank,
    "brdf-baselines": _brdf_baselines,
    "compact": _compact,
}
CLAIMS_ONLY = ("brdf-paper", "brdf-rank")
"""The studies whose figures stand only in the table of claims."""


def _mining_gains(records: list[Record], mode: str, longer: float) -> list[float]:
    """The mode less an `off` that trained `longer` times as long, for each scene and seed that has both."""
    scores = {key: run["psnr"] for key, (run,) in grouped(records, "variant", "scene", "seed", "seconds").items()}
    pairs = (
        (psnr, scores.get(("off", scene, seed, longer * seconds)))
        for (variant, scene, seed, seconds), psnr in scores.items()
        if variant == mode
    )
    return [ours - plain for ours, plain in pairs if plain is not None]


def _mining_claims(records: dict[str, list[Record]]) -> Rows:
    rows: Rows = []
    runs = records.get("mining") or records.get("speed", [])
    for longer, claim, against in ((1, "+1 dB at equal time", ""), (2, "twice as fast", " at twice the time")):
        gains = (_mining_gains(runs, mode, longer) for mode in ("paper", "combined"))
        found = (f"{fmean(each):+.2f} dB against `off`{against}" if each else "" for each in gains)
        rows.append([f"Korhonen: {claim}", *found])
    for each in records.get("scaling", []):
        if each["samples"] == 1 << 18:
            saved = (f"{1 - each['MB'][mode] / each['MB']['off']:.0%} less" for mode in ("paper", "combined"))
            rows.append(["Korhonen: 40% less memory", *saved])
    return rows


def _material_claims(records: dict[str, list[Record]]) -> Rows:
    def change(study: str, baseline: str, figure: str, power: int) -> str:
        """The geometric mean over the materials."""
        own = records.get(study, [])
        ratios = [(each["ensemble"][figure] / max(each[baseline][figure], 1e-9)) ** power for each in own]
        return f"{math.prod(ratios) ** (1 / len(ratios)) - 1:+.0%}" if ratios else ""

    rows: Rows = [
        [f"Bitterli: {claim}", change("brdf-paper", "single", *how), change("brdf-baselines", "tuned single", *how)]
        for claim, how in (("-38% loss", ("mean", 1)), ("-88% variance", ("deviation", 2)))
    ]
    for each in records.get("brdf-rank", []):
        share = f"In {sum(rank <= 6 for rank in each['ranks'])} of {len(each['ranks'])} runs"
        rows.append(["Bitterli: the survivor is among the best 6 of 64 in 99% of runs", share, ""])
    return rows


def claims(records: dict[str, list[Record]]) -> Rows:
    rows = (*_mining_claims(records), *_material_claims(records))
    return [["Claim", "The paper's method here", "Our variant"], *(row for row in rows if any(row[1:]))]
