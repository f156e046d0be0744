"""Puts the evidence about a scan into words, for someone who has never heard of a NeRF."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from hardmine_nerf.caveats import Harm

_FEW_PHOTOS, _MOST_PLACED, _HALF_PLACED = 20, 0.9, 0.6
_SOFT, _BLURRED = 0.56, 0.68
"""Thirteen usable captures have 0.25 to 0.46, and 0.63 to 0.8 after a Gaussian blur of three pixels."""
_CLOSE_PSNR, _ROUGH_PSNR = 25.0, 21.0
_WHOLE_DEGREES = 270


class Grade(IntEnum):
    POOR, FAIR, GOOD = range(3)


_GRADES: dict[Harm, Grade] = {"none": Grade.GOOD, "some": Grade.FAIR, "gaps": Grade.FAIR, "no depth": Grade.POOR}


class StageWarning(NamedTuple):
    text: str
    harm: Harm = "some"


class Evidence(NamedTuple):
    photos: int
    blur: float | None = None
    orbit_degrees: float | None = None
    psnr: float | None = None
    offered: int | None = None
    """The photos whose poses were looked for."""
    warnings: tuple[StageWarning, ...] = ()
    hurried: bool = False
    """It had so little time that a poor match says nothing of the photos."""


class Remark(NamedTuple):
    grade: Grade
    """The best that the scan can then be."""
    text: str


def headline(evidence: Evidence) -> str:
    grade = min((remark.grade for remark in remarks(evidence)), default=Grade.GOOD)
    if (psnr := evidence.psnr) is None:
        return f"Verdict: {grade.name.lower()}, going by the photos alone."
    how = "closely" if psnr >= _CLOSE_PSNR else "roughly" if psnr >= _ROUGH_PSNR else "badly"
    but = ", but:" if grade < Grade.GOOD and psnr >= _CLOSE_PSNR else "."
    return f"Verdict: {grade.name.lower()}. The scene matches your {evidence.photos} photos {how}{but}"


def remarks(evidence: Evidence, in_full: bool = False) -> list[Remark]:
    """The gravest first. Without `in_full`, a warning loses the remedies that are flags of ns-train."""
    found = [*_of_photos(evidence), *_of_warnings(evidence.warnings, in_full)]
    if evidence.psnr is not None and evidence.psnr < _CLOSE_PSNR:
        grade = Grade.FAIR if evidence.psnr >= _ROUGH_PSNR else Grade.POOR
        steady = "Something may have moved, or the light changed. Keep the subject still, and walk round it"
        found.append(
            Remark(
                grade, "It had little time for so many photos." if evidence.hurried else f"{steady}, in steady light."
            )
        )
    return sorted(found, key=lambda remark: remark.grade)


def _of_photos(evidence: Evidence) -> Iterator[Remark]:
    photos, offered, blur, degrees = evidence.photos, evidence.offered, evidence.blur, evidence.orbit_degrees
    if offered and photos < _MOST_PLACED * offered:
        remedies = [" ".join(_sentences(text)[2:]) for text, harm in evidence.warnings if harm == "gaps"]
        remedy = next(filter(None, remedies), "Move slowly, so that each view overlaps the last by two thirds.")
        yield Remark(
            Grade.FAIR if photos >= _HALF_PLACED * offered else Grade.POOR,
            f"Only {photos} of {offered} photos could be placed, so parts may be missing. {remedy}",
        )
    elif photos < _FEW_PHOTOS:
        yield Remark(Grade.FAIR, f"With only {photos} photos, other angles will look foggy. Take 50 or more.")
    if blur is not None and blur > _SOFT:
        yield Remark(
            Grade.POOR if blur > _BLURRED else Grade.FAIR,
            "The photos are blurred. Use more light, move more slowly, and tap the subject to focus on it.",
        )
    if degrees is not None and degrees < _WHOLE_DEGREES:
        arc = f"The photos span about {round(degrees, -1):.0f} degrees"
        yield Remark(Grade.GOOD, f"{arc}, so the scene holds from that side only. To see all round, film all round.")


def _of_warnings(warnings: tuple[StageWarning, ...], in_full: bool) -> Iterator[Remark]:
    for warning in (each for each in warnings if in_full or each.harm != "gaps"):
        first, *rest = _sentences(warning.text)
        text = " ".join([first, *(each for each in rest if in_full or "ns-train" not in each)])
        yield Remark(_GRADES[warning.harm], text[:1].upper() + text[1:])


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", text)
