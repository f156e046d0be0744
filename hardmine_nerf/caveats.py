"""Warnings that carry what they mean for the scene, so that a scan's verdict needn't go by their words."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Harm = Literal["none", "some", "gaps", "no depth"]
PREFIX = "Warning: "


class Caveat(str):
    harm: Harm

    def __new__(cls, text: str, harm: Harm = "some") -> "Caveat":
        caveat = super().__new__(cls, text)
        caveat.harm = harm
        return caveat


_listeners: list[Callable[[Caveat], None]] = []


def warning_line(text: str) -> Caveat:
    """`text` has no full stop. A plain string does some harm."""
    return Caveat(f"{PREFIX}{text}.", text.harm if isinstance(text, Caveat) else "some")


def warn(text: str, harm: Harm = "some") -> None:
    tell(warning_line(Caveat(text, harm)))


def tell(*lines: str) -> None:
    """Prints them, and passes the warnings among them on."""
    for line in lines:
        print(line, flush=True)
        if isinstance(line, Caveat):
            for listener in _listeners:
                listener(line)


@contextmanager
def listening(listener: Callable[[Caveat], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
