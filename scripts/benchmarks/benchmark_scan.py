#!/usr/bin/env python
"""Times `hardmine-nerf scan` as typed, and counts the rows that it leaves. Run nothing else meanwhile."""

import math
import os
import pty
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import tyro
from results_page import OUTPUTS, publish

from hardmine_nerf.scanning.record import Record
from hardmine_nerf.scanning.verdict import headline

_COLUMNS = 80
_UP_A_ROW = "\x1b[1A"


def main(
    source: tyro.conf.Positional[Path],
    first_use: bool = True,
    minutes: float | None = None,
    keep: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """Scans a source with the kernels compiled, into a pipe, and before that as on first use, on a terminal.

    Args:
        source: A video, photos or a capture.
        first_use: Also time a scan that has to compile the kernels.
        minutes: For the scan. Left out, it gets no flag.
        keep: A new folder that keeps the scans.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    words = [sys.executable, "-c", "from hardmine_nerf.cli.main import main; main()", "scan", str(source.resolve())]
    words += ["--minutes", str(minutes)] if minutes else []
    with tempfile.TemporaryDirectory() as scratch:
        cache = {"NUMBA_CACHE_DIR": str(Path(scratch, "kernels"))} if first_use else {}
        environment = {**os.environ, **cache, "TERM": "xterm", "COLUMNS": str(_COLUMNS)}
        for kernels in ["first use"] * first_use + ["compiled"]:
            (place := (keep or Path(scratch)) / kernels).mkdir(parents=True)
            began = time.time()
            rows = _rows_left(_output(words, place, environment, on_terminal=kernels == "first use"))
            seconds, (page,) = time.time() - began, place.glob("*/*.html")
            record = Record.read(page.parent)
            assert record and record.schedule and record.evidence
            print(*rows, sep="\n")
            figures = {
                "seconds": seconds,
                "rows": sum(max(math.ceil(len(row) / _COLUMNS), 1) for row in rows),
                "schedule": record.schedule._asdict(),
                "megabytes": page.stat().st_size / 1e6,
                "psnr": record.evidence.psnr,
                "verdict": re.findall(r"\w+", headline(record.evidence))[1],
            }
            publish(output_dir, "scan", {"scene": record.name, "kernels": kernels, "minutes": record.minutes}, figures)


def _output(words: list[str], place: Path, environment: dict[str, str], on_terminal: bool) -> str:
    (ours, theirs), said = pty.openpty() if on_terminal else os.pipe(), b""
    with subprocess.Popen(words, cwd=place, env=environment, stdout=theirs, stderr=theirs) as scan:
        os.close(theirs)
        with suppress(OSError):  # That is how a terminal ends on Linux.
            while chunk := os.read(ours, 1 << 16):
                said += chunk
    os.close(ours)
    if scan.returncode:
        sys.exit(said.decode()[-3000:])
    return said.decode()


def _rows_left(said: str) -> list[str]:
    """A bar is redrawn after a carriage return, and its row is erased by going back up to it."""
    rows: list[str] = []
    for line in said.replace("\r\n", "\n").split("\n"):
        del rows[len(rows) - line.count(_UP_A_ROW) :]
        rows.append(re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", line.rpartition("\r")[2]))
    return rows[:-1]


if __name__ == "__main__":
    tyro.cli(main)
