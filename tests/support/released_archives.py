"""Packs what a release wrote, so that it opens wherever it is unpacked."""

import json
import tarfile
from importlib.metadata import version
from pathlib import Path

import torch

ARCHIVES = Path(__file__).parents[1] / "released"
FIELD = "--pipeline.model.log2-hashmap-size 8 --pipeline.model.max-res 48 --pipeline.model.hidden-dim 16 "
FIELD += "--pipeline.model.march-steps 32 --pipeline.mining.samples-per-step 2000"
_RENAMED_FLAGS = {"log2-table-size": "log2-hashmap-size", "finest": "max-res", "width": "hidden-dim"}


def archive_of(kind=""):
    """This release's."""
    return ARCHIVES / f"{version('hardmine-nerf')}{kind}.tar.xz"


def make_relative(place, folder):
    """Takes `folder` off the paths that the run at `place` has stored."""
    config = place / "config.yml"
    lines = config.read_text().replace(f"{folder}/", "").splitlines(keepends=True)
    while starts := [index for index, line in enumerate(lines) if line.strip() == "- /"]:  # YAML lists a path's parts.
        del lines[starts[0] : starts[0] + len(folder.parts)]
    config.write_text("".join(lines))
    (path,) = place.glob("nerfstudio_models/*.ckpt")
    state = torch.load(path, weights_only=True)
    for method, keeper in (("federation", "coordinator"), ("distillation", "gathering")):
        clients, round = state[method][keeper]["saved"] if method in state else (None, 0)
        if clients:  # Where the clients keep their states.
            state[method][keeper]["saved"] = (str(Path(clients).relative_to(folder)), round)
            torch.save(state, path)


def pack(folder, patterns, target):
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    for path in paths:
        assert folder.name.encode() not in path.read_bytes(), f"{path} names the folder that it was written in"
    with tarfile.open(target, "x:xz", preset=9) as archive:
        for path in paths:
            archive.add(path, path.relative_to(folder))


def unpack(source, folder):
    """Returns what the release recorded, with its commands upgraded as CHANGELOG.md says."""
    with tarfile.open(source) as archive:
        archive.extractall(folder)
    stored = (folder / "stored.json").read_text()
    for old, new in _RENAMED_FLAGS.items():
        stored = stored.replace(f"--pipeline.model.{old}", f"--pipeline.model.{new}")
    return json.loads(stored)
