"""Finds poses and points with COLMAP, in a child process: that keeps it from torch, and lets Ctrl-C end it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hardmine_nerf.captures.colmap.files import read_model
from hardmine_nerf.captures.colmap.points import read_colmap_points
from hardmine_nerf.files import require_writable
from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.posing.layout import COLMAP
from hardmine_nerf.posing.request import FINDINGS, MAPPED, PROGRESS, Findings, Lens, Pair, Request
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.progress import Bar, detail
from hardmine_nerf.settings import InputError

MODEL = f"{COLMAP}/sparse/0"
_SPARE_BYTES = 1 << 16
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
"""For each matrix product, as the child runs one in each of its own threads."""


def find_model(work: Path, shots: list[Shot], pairs: list[Pair], lens: Lens) -> tuple[Path | None, Findings]:
    """The folder of the model, which is whole. One from an earlier try is kept."""
    if not (work / MODEL).exists():
        shutil.rmtree(work / MAPPED, ignore_errors=True)
        _run_colmap(work, Request(shots, pairs, lens, default_threads()))
        if (work / MAPPED).exists():
            _check_model(work)
            (work / MODEL).parent.mkdir(parents=True, exist_ok=True)
            (work / MAPPED).rename(work / MODEL)
    return work / MODEL if (work / MODEL).exists() else None, Findings(*json.loads((work / FINDINGS).read_bytes()))


def _command() -> list[str]:
    """With our own import path. `python -m` would put the current folder first."""
    path = [os.path.abspath(each) for each in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; from hardmine_nerf.posing.colmap_process import main; main()"
    return [sys.executable, *(["-B"] if sys.dont_write_bytecode else []), "-c", code]


def _run_colmap(work: Path, request: Request) -> None:
    said: deque[str] = deque(maxlen=200)
    began: dict[str, float] = {}
    pipe, environment = subprocess.PIPE, {**os.environ, **_ONE_THREAD}
    child = subprocess.Popen(_command(), cwd=work, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
    assert child.stdin and child.stdout
    try:
        with suppress(OSError):  # It has ended already, and its output says why.
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
        with Bar("Finding the camera's positions") as bar:
            for line in (each.decode(errors="replace").strip() for each in child.stdout):
                if line.startswith(PROGRESS):
                    share, stage = json.loads(line.removeprefix(PROGRESS))
                    began.setdefault(stage, time.monotonic())
                    bar.show(share, stage)
                elif line:
                    said.append(line)
        child.wait()
    finally:
        child.kill()
        child.wait()
        child.stdout.close()
        with suppress(OSError):
            child.stdin.close()
    if child.returncode:
        errors = [line for line in said if re.search(r"what\(\)|Error\b|^F\d{4}", line)]
        ending = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
        raise _failure(work, f"COLMAP stopped ({errors[-1] if errors else f'with {ending}'})")
    spans = zip(began, pairwise([*began.values(), time.monotonic()]), strict=True)
    detail(f"Poses: {', '.join(f'{stage} {end - start:.2f} s' for stage, (start, end) in spans)}")


def _check_model(work: Path) -> None:
    """COLMAP says nothing when a write fails, so the model is read back."""
    for name in ("rigs.bin", "frames.bin"):  # They only repeat the images' poses, and no reader needs them.
        (work / MAPPED / name).unlink(missing_ok=True)
    try:
        read_model(work / MAPPED)
        whole = read_colmap_points(work / MAPPED, {}, {}) is not None
    except InputError:
        whole = False
    if not whole:
        raise _failure(work, f"COLMAP's model was not written whole to {work.parent}")


def _failure(work: Path, symptom: str) -> InputError:
    """Names the cause instead, if that is a full disk or a limit on the size of files."""
    largest = max((path.stat().st_size for path in work.rglob("*")), default=0)
    try:
        require_writable(work, largest + _SPARE_BYTES, named=work.parent)
    except InputError as error:
        return InputError(f"--output-dir {error}")
    return InputError(symptom)
