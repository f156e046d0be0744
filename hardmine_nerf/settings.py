"""Checks of settings that name the flag a user would have typed."""

import math
from typing import Any

PHOTO_SIDES = ("top", "right", "bottom", "left")
"""Clockwise."""
UP_CHOICES = (*PHOTO_SIDES, "camera", "x", "y", "z", "minus-x", "minus-y", "minus-z")
UP_HELP = (
    "Which way is up, should it be found wrongly: the side of the photos where the sky is (top, bottom, left or "
    "right), camera if they look straight down, or an axis of the capture (x, y, z, minus-x, minus-y or minus-z)."
)


class InputError(ValueError):
    """Something that the user gave us can't be used. The message names the file or flag, and the cause."""


def require(settings: Any, prefix: str, name: str, holds: bool, requirement: str) -> None:
    if not holds:
        raise InputError(f"--{prefix}{name.replace('_', '-')} must be {requirement}, not {getattr(settings, name)}")


def require_ranges(settings: Any, prefix: str, **ranges: tuple[float, float]) -> None:
    """Bounds are inclusive. A setting that is None is left to its default, and passes."""
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        holds = value is None or (low <= value <= high and math.isfinite(value))
        require(settings, prefix, name, holds, f"at least {low}" if high == math.inf else f"between {low} and {high}")


def require_up(settings: Any) -> None:
    require(settings, "", "up", settings.up is None or settings.up in UP_CHOICES, f"one of {', '.join(UP_CHOICES)}")


def require_share(settings: Any, prefix: str, name: str) -> None:
    value = getattr(settings, name)
    require(settings, prefix, name, value is None or 0 < value <= 1, "above 0 and at most 1")


def require_positive(settings: Any, prefix: str, name: str) -> None:
    value = getattr(settings, name)
    require(settings, prefix, name, value is None or 0 < value < math.inf, "a positive number")
