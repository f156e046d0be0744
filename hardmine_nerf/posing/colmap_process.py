"""The process that runs `sfm`, and so pycolmap. It must never load torch.

On macOS each of the two bundles OpenMP, and the second to load aborts. It reads one request from its input, works in
the current folder, and prints its progress. The database keeps features and matches, so a second try resumes from them.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import cv2  # First, as it loads zlib. If pycolmap does, its own copy's symbols get mixed in, and PNGs corrupt memory.
import pycolmap

from hardmine_nerf.posing.request import FINDINGS, IMAGES, MAPPED, PROGRESS, Findings, Request
from hardmine_nerf.posing.sfm.models import Model, at_full_size
from hardmine_nerf.posing.sfm.search import Search
from hardmine_nerf.posing.shot import Shot


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for COLMAP to return.
    shots, pairs, *rest = json.loads(sys.stdin.readline())
    request = Request([Shot(*shot) for shot in shots], [(one, other) for one, other in pairs], *rest)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pycolmap.logging.minloglevel, pycolmap.logging.logtostderr = 3, True
    pycolmap.set_random_seed(0)
    cv2.setNumThreads(1)  # Each thread has an image of its own.
    model, findings = _map(request)
    Path(FINDINGS).write_text(json.dumps(findings))
    if model:
        Path(MAPPED).mkdir()
        model.write_binary(MAPPED)


def _exit_with_parent() -> None:
    """The input ends when the parent does, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _map(request: Request) -> tuple[Model | None, Findings]:
    search = Search(request, lambda share, note: print(PROGRESS + json.dumps([share, note]), flush=True))
    model, findings = search.run()
    if model:
        model = at_full_size(search.graph, model)
        model.extract_colors_for_all_images(IMAGES)
    return model, findings
