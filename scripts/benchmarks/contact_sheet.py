"""One picture of a trained model, for the faults that a mean PSNR hides."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

_VIEWS, _SIDE = 3, 220
_OFFSETS = ((-0.25, 0.12, -0.1), (0.2, 0.22, -0.1), (-0.25, -0.08, 0.1))
"""Right, up and back from a camera, in its distance to what it looks at."""


def save_contact_sheet(model: Any, dataset: Any, path: Path) -> None:
    """A row is an eval photo, its render and depth, and the same subject and its depth from off the cameras' path."""
    rows = []
    for index, offset in zip(torch.linspace(0, len(dataset) - 1, _VIEWS).long().tolist(), _OFFSETS, strict=True):
        camera = dataset.cameras[index : index + 1]
        camera.rescale_output_resolution(_SIDE / int(max(camera.width, camera.height)))
        outputs = model.get_outputs_for_camera(camera)
        distance = outputs["depth"].median().cpu()
        pose = _moved(camera.camera_to_worlds[0], torch.tensor(offset) * distance, distance)
        elsewhere = model.get_outputs_for_camera(dataclasses.replace(camera, camera_to_worlds=pose[None]))
        rows.append([dataset[index]["image"]])
        for each in (outputs, elsewhere):
            shades = (each["depth"][..., 0].cpu() / distance).log() / 2.5 + 0.5
            rows[-1] += [each["rgb"].cpu(), torch.from_numpy(colormaps["turbo"](shades)[..., :3])]
    height, width = rows[0][1].shape[:2]
    sheet = Image.new("RGB", (width * len(rows[0]), height * len(rows)))
    for down, row in enumerate(rows):
        for across, image in enumerate(row):
            tile = Image.fromarray((image * 255).byte().numpy()).resize((width, height))
            sheet.paste(tile, (across * width, down * height))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def _moved(pose: Tensor, offset: Tensor, distance: Tensor) -> Tensor:
    position = pose[:, 3] + pose[:, :3] @ offset
    back = torch.nn.functional.normalize(position - pose[:, 3] + distance * pose[:, 2], dim=0)
    right = torch.nn.functional.normalize(torch.linalg.cross(pose[:, 1], back), dim=0)
    return torch.stack([right, torch.linalg.cross(back, right), back, position], 1)
