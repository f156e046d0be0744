"""What a command shows while it works: a bar for each stage, with a steady estimate, and details on request."""

import math
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any, TypeVar

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from hardmine_nerf.caveats import PREFIX, Caveat, tell

VERBOSE = "HARDMINE_VERBOSE"
_FIRST_SECONDS, _FIRST_SHARE = 3.0, 0.03
"""Less than this says too little about the pace."""
_SETTLING_SECONDS = 5.0
_LOGGED_LINES = 10
Item = TypeVar("Item")

_terminal: IO[str] | None = None
"""Where bars are drawn while all other output is diverted."""
_drawing = threading.Lock()


def is_verbose() -> bool:
    return os.environ.get(VERBOSE, "0") not in ("", "0")


def detail(line: str) -> None:
    """A line that only an engineer wants."""
    if is_verbose():
        print(line, flush=True)


def backend_news(line: str) -> None:
    """For `choose_backend`: that it compiles, or falls back, is for everyone. Which backend it took is a detail."""
    if line.startswith("Backend:"):
        detail(line)
    else:
        tell(Caveat(line, "none") if line.startswith(PREFIX) else line)


def duration(seconds: float) -> str:
    """As coarse as an estimate deserves."""
    if seconds < 57.5:
        return f"{max(round(seconds / 5) * 5, 5) if seconds > 10 else max(round(seconds), 1)} s"
    if seconds < 295:
        minutes, rest = divmod(round(seconds / 10) * 10, 60)
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


class Estimate:
    """The seconds left, from the mean pace so far. It counts down with the clock, and only drifts to a new reading."""

    def __init__(self, expected_seconds: float | None = None) -> None:
        """`expected_seconds` is a guess at the whole, which the measured pace replaces as the work goes on."""
        self._expected = expected_seconds
        self._first: tuple[float, float] | None = None
        self._end: float | None = None
        self._read_at = 0.0

    def add(self, share: float, now: float) -> None:
        self._first = self._first or (share, now)
        gained, seconds = share - self._first[0], now - self._first[1]
        if self._expected is not None:
            pace = (seconds + 0.15 * self._expected) / (max(gained, 0) + 0.15)
        elif gained >= _FIRST_SHARE and seconds >= _FIRST_SECONDS:
            pace = seconds / gained
        else:
            return
        end = now + pace * (1 - share)
        news = 1 - math.exp((self._read_at - now) / _SETTLING_SECONDS) if self._end is not None else 1.0
        self._end, self._read_at = end * news + (self._end or 0) * (1 - news), now

    def seconds_left(self, now: float) -> float | None:
        return None if self._end is None or self._end < now else self._end - now


class Bar:
    """One stage, as a context. A terminal shows it on one line, which is cleared at the end.

    A stage of several parts is still one bar. Weigh each part by its usual seconds, and name it in the `note`.

    Args:
        title: In plain words, such as "Finding the camera's positions".
        expected_seconds: For an estimate from the start.
        logged: Without a terminal, print a line at each tenth of the way.
    """

    def __init__(self, title: str, expected_seconds: float | None = None, logged: bool = False) -> None:
        self._title, self._logged, self._estimate = title, logged, Estimate(expected_seconds)
        self._share: float | None = None
        self._note, self._tenth = "", -1
        self._live: Live | None = None

    def __enter__(self) -> "Bar":
        stream = _terminal or sys.stdout
        # A bar within another is not drawn, nor one that diverted lines would be printed over.
        is_free = not (_terminal and is_verbose()) and os.environ.get("TERM") != "dumb"
        if stream.isatty() and is_free and _drawing.acquire(blocking=False):
            self._live = Live(
                console=Console(file=stream),
                get_renderable=self._line,
                transient=True,
                redirect_stdout=_terminal is None,
                redirect_stderr=_terminal is None and sys.stderr.isatty(),
            )
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: Any) -> None:
        if self._live is not None:
            self._live.stop()
            _drawing.release()

    def show(self, share: float | None, note: str = "") -> None:
        """`share` of the stage is done, or None if that can't be told. It is cheap enough to call at every step."""
        self._note = note
        if share is None:
            return
        self._share = min(max(share, self._share or 0.0), 1.0)
        self._estimate.add(self._share, time.monotonic())
        if self._logged and self._live is None and (tenth := int(self._share * _LOGGED_LINES)) > self._tenth:
            self._tenth = tenth
            print(f"{self._title}: {self._status()}", flush=True)

    def _status(self) -> str:
        left = self._estimate.seconds_left(time.monotonic()) if self._share != 1 else None
        parts = ("" if self._share is None else f"{self._share:.0%}", f"{duration(left)} left" if left else "")
        return ", ".join(filter(None, (*parts, self._note)))

    def _line(self) -> RenderableType:
        row = Table.grid(Column(no_wrap=True), Column(), Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
        bar = ProgressBar(total=None if self._share is None else 1, completed=self._share or 0, width=20)
        row.add_row(Text(self._title), bar, Text(self._status()))
        return row


def track(items: Iterable[Item], title: str, total: float | None = None) -> Iterator[Item]:
    """A bar for a loop."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    with Bar(title) as bar:
        for done, item in enumerate(items):
            bar.show(done / total if total else None)
            yield item


@contextmanager
def diverted(log: IO[str]) -> Iterator[None]:
    """All that is printed goes to `log`. Only the bars stay on the terminal."""
    global _terminal
    outer, _terminal = _terminal, _terminal or sys.stdout
    try:
        with redirect_stdout(log), redirect_stderr(log):
            yield
    finally:
        _terminal = outer
