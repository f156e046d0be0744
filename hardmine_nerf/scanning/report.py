"""What a scan says: a line for each stage, its files and its verdict. The stages' own output goes to logs."""

import math
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from hardmine_nerf.caveats import PREFIX, Caveat, listening
from hardmine_nerf.progress import diverted, duration, is_verbose
from hardmine_nerf.scanning.folder import ScanFolder
from hardmine_nerf.scanning.verdict import Grade, StageWarning, headline, remarks

_COLUMNS, _REMARK_ROWS = 79, 6
"""The other lines are nine at most."""
_USES = ("open it in a browser", "for splat viewers", "a picture of it")


class Report:
    def __init__(self, folder: ScanFolder) -> None:
        self._folder = folder

    def begin(self, minutes: float) -> None:
        folder = self._folder
        if folder.holds_work:
            print(f"Going on with {folder.path}, to about {duration(60 * minutes)} in all.", flush=True)
        else:
            print(f"Scanning into {folder.path}. It takes about {duration(60 * minutes)}.", flush=True)

    @contextmanager
    def stage(self, name: str, done: str) -> Iterator[None]:
        """Only the poses' log and warnings are added to, as that stage doesn't say them again after an interruption."""
        began, mode, folder = time.monotonic(), "a" if name == "poses" else "w", self._folder
        if mode == "w":
            folder.note(warnings={**folder.record.warnings, name: []})

        def note(line: Caveat) -> None:
            noted, new = folder.record.warnings, StageWarning(line.removeprefix(PREFIX), line.harm)
            folder.note(warnings={**noted, name: [*noted.get(name, []), new]})

        with (folder.work / f"{name}.log").open(mode, 1, "utf8", "replace") as log:
            stream: Any = _Both(log, sys.stdout) if is_verbose() else log
            with diverted(stream), listening(note):
                yield
        print(f"{done} ({duration(time.monotonic() - began)}).", flush=True)

    def findings(self) -> dict[str, Any]:
        """The part of the evidence that the stages have noted."""
        record = self._folder.record
        warnings = dict.fromkeys(each for own in record.warnings.values() for each in own)
        return {"offered": record.offered, "warnings": tuple(warnings)}

    def end(self) -> None:
        folder = self._folder
        evidence, schedule = folder.record.evidence, folder.record.schedule
        assert evidence and schedule
        width = max(len(str(result)) for result in folder.results)
        for result, use in zip(folder.results, _USES, strict=True):
            print(f"  {result!s:{width}}  {result.stat().st_size / 1e6:4.1f} MB  {use}")
        print(headline(evidence))
        found = remarks(evidence, in_full=is_verbose())
        if is_verbose():
            print(*(f"- {remark.text}" for remark in found), evidence._replace(warnings=()), sep="\n")
        else:
            for row in _fitted([remark.text for remark in found]):
                print(row)
        if evidence.hurried or all(remark.grade > Grade.POOR for remark in found):
            print(
                f"For a sharper scene, repeat the command with --minutes {min(math.ceil(3 * schedule.minutes), 1440)}."
            )


def _fitted(texts: list[str]) -> list[str]:
    wrapped = [textwrap.wrap(f"- {text}", _COLUMNS, subsequent_indent="  ", max_lines=4) for text in texts]
    shown = len(wrapped)
    while sum(map(len, wrapped[:shown])) + (shown < len(wrapped)) > _REMARK_ROWS:
        shown -= 1
    more = [f"- For {len(wrapped) - shown} more, repeat the command with --verbose."] * (shown < len(wrapped))
    return [row for rows in wrapped[:shown] for row in rows] + more


class _Both:
    def __init__(self, log: IO[str], terminal: IO[str]) -> None:
        self._log, self._terminal = log, terminal

    def write(self, text: str) -> int:
        self._terminal.write(text)
        self._terminal.flush()
        return self._log.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)
