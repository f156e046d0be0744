"""The order in which photos were taken, and their exposure, as far as the files tell."""

import math
from pathlib import Path

import torch
from jaxtyping import Float
from natsort import index_natsorted
from torch import Tensor

from hardmine_nerf.captures.exposure import log_exposure
from hardmine_nerf.radiance.exposure import Shots


def read_shots(paths: list[Path], poses: Float[Tensor, "views 3 4"]) -> Shots:
    """The photos of one folder are taken to be a sequence, in the order of their names."""
    ranks = torch.tensor(index_natsorted(paths, key=lambda path: path.parts)).argsort()
    folders: dict[Path, int] = {}
    sequences = torch.tensor([folders.setdefault(path.parent, len(folders)) for path in paths])
    exposures = [math.nan if each is None else each for each in map(log_exposure, paths)]
    return Shots(poses.cpu().float(), ranks, sequences, torch.tensor(exposures))
