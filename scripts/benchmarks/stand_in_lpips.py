"""Lets stock nerfacto start offline, for the benchmarks."""

from pathlib import Path

import torch
from torchvision.models import AlexNet, AlexNet_Weights


def write_stand_in_alexnet(torch_home: Path) -> None:
    """The stock model loads AlexNet when it is built, but training never runs it."""
    with torch.device("meta"):
        shapes = {name: value.shape for name, value in AlexNet().state_dict().items()}
    path = torch_home / "hub" / "checkpoints" / AlexNet_Weights.DEFAULT.url.rpartition("/")[2]
    path.parent.mkdir(parents=True)
    torch.save({name: torch.zeros(1).expand(shape) for name, shape in shapes.items()}, path)
