"""Puts the findings into words: the cause that the evidence shows, and the remedy for that cause."""

from hardmine_nerf.captures.record import some
from hardmine_nerf.caveats import Caveat, Harm, warning_line
from hardmine_nerf.posing.request import Absence, Fault, Findings, Lens
from hardmine_nerf.posing.shot import Shot, kind_of

FEWEST_SHOTS = 3
_FAILED_SHARE, _POOR_SHARE, _NOTABLE_ZOOM = 0.25, 0.7, 1.03
_WALK = "To shoot it again: walk around the subject, or sideways while facing it"
_FAULTS: dict[Fault, str] = {
    "still": f"the camera doesn't move: the {{kind}} all show one view, so there is no depth to find. {_WALK}",
    "turntable": (
        "the camera stands still while the subject moves or turns, as on a turntable, so the subject and the "
        "background don't make one scene. Cut the background out, as PNGs with alpha. Or shoot it again: before a "
        "plain backdrop, or walking around the subject"
    ),
    "panorama": (
        "the camera only turns on the spot: a rotation explains how the {kind} differ, so there is no parallax and "
        f"no depth to find. {_WALK}"
    ),
    "shallow": (
        "the {kind} have too little parallax for their depth to be trusted. The camera mostly turned on the spot, or "
        f"all that it saw is flat or far away. {_WALK}, with something near in view"
    ),
    "misfit": "the poses fail to explain much of what the {kind} have in common, so they may be off. {lens}",
    "contradiction": (
        "many pairs of {kind} contradict the poses, so parts of the scene may be misplaced. Either something moved, or "
        "two places look alike. Leave out the {kind} that show it"
    ),
}
_UNEVEN_LENS = (
    "Either much in view moved, or no lens fits, as with strong stabilisation, a rolling shutter or uneven crops. Use "
    "the unedited originals. Or shoot it again: slowly, while all is still, and with stabilisation off"
)
_ABSENCES: dict[Absence, tuple[str, str]] = {
    "featureless": (
        "too plain, dark or blurred",
        "To shoot it again: use bright light, move slowly, and keep something textured in view",
    ),
    "unmatched": ("like no other view", "Add views in between, so that each overlaps the last by two thirds"),
    "separate": (
        "sharing no view with the rest",
        "If they show the same scene, add views that lead from one part to the other. If not, give each its own folder",
    ),
    "weak": ("too little overlap", "Add views in between, so that each overlaps the last by two thirds"),
    "inconsistent": (
        "at odds with the other views",
        "Something moved between them, or two places look alike. Shoot it again while all is still",
    ),
}
_LENSES: dict[Lens, str] = {"wide": "a wide lens", "fisheye": "a fisheye lens", "360": "a 360° camera"}


def refusal(findings: Findings, shots: list[Shot], placed: int, lens: Lens) -> str | None:
    if placed >= max(_FAILED_SHARE * len(shots), FEWEST_SHOTS):
        return None
    if findings.fault:
        return f"No poses can be given, as {_fault(findings.fault, shots, lens)}"
    return f"Only {_count(placed, shots)}. {_main_cause(findings, shots, lens)}"


def remarks(findings: Findings, shots: list[Shot], placed: int, points: int, lens: Lens) -> list[str]:
    lines = [f"{_count(placed, shots)}, with {points:,} points."]
    if unusual := [_LENSES[each] for each in findings.lenses if each in _LENSES]:
        lines.append(f"Found {' and '.join(unusual)}." if lens == "auto" else f"Took them for {unusual[0]}'s.")
    if findings.zoom > _NOTABLE_ZOOM:
        lines.append(f"Found a zoom of {findings.zoom:.2f} times, so each has its own focal length.")
    for absence, (reason, _) in _ABSENCES.items():
        if origins := [shot.origin for shot in shots if findings.absent.get(shot.name) == absence]:
            lines.append(f"Left out: {', '.join(origins)} ({reason}).")
    if placed < _POOR_SHARE * len(shots):
        lines.append(warning_line(Caveat(f"the scene will have gaps. {_main_cause(findings, shots, lens)}", "gaps")))
    if findings.fault:
        harm: Harm = "some" if findings.fault in ("misfit", "contradiction") else "no depth"
        lines.append(warning_line(Caveat(_fault(findings.fault, shots, lens), harm)))
    return lines


def _count(placed: int, shots: list[Shot]) -> str:
    return f"{placed} of the {len(shots)} {kind_of(shots)} could be placed"


def _fault(fault: Fault, shots: list[Shot], lens: Lens) -> str:
    about_lens = _UNEVEN_LENS if lens == "auto" else f"--lens {lens} may be wrong: leave it out"
    return _FAULTS[fault].format(kind=kind_of(shots), lens=about_lens)


def _main_cause(findings: Findings, shots: list[Shot], lens: Lens) -> str:
    causes = list(findings.absent.values())
    cause = max(_ABSENCES, key=causes.count)
    (reason, remedy), named = _ABSENCES[cause], [shot for shot in shots if findings.absent.get(shot.name) == cause]
    if cause != "featureless" and lens != "auto":
        remedy = f"First try without --lens {lens}"
    elif cause in ("unmatched", "separate", "weak") and all(shot.clip is not None for shot in named):
        remedy = f"First raise --frames. If that doesn't help: {remedy[0].lower()}{remedy[1:]}"
    return f"Left out: {some([shot.origin for shot in named])} ({reason}). {remedy}"
