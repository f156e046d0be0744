"""A scene file as one HTML file, which marches its field."""

import base64

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.page.navigation import Navigation
from hardmine_nerf.export.page.template import filled_page, page_source
from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.radiance.scene import MIN_TRANSMITTANCE

_POSTER_SIDE, _POSTER_SPAN = 400, 1.6
"""Small, as this page is chosen for its size."""


def page_bytes(file: SceneFile) -> bytes:
    header, layout, renderer = file.header, file.header.layout, FieldRenderer(file)

    def render(pose: Tensor, focal: float, side: int) -> tuple[np.ndarray, np.ndarray]:
        return renderer.render(pose, np.array([[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]]), side, side)[:2]

    position, target = torch.tensor([header.position, header.target], dtype=torch.float64)
    navigation = Navigation(file.stage(), position, target, render)
    settings = {
        "stage": navigation.settings(),
        # The levels are worked out here, as their sizes depend on float32's rounding.
        "levels": [level._asdict() for level in layout.levels],
        "matrices": layout.density_mlp.shapes + layout.colour_mlp.shapes,
        "minTransmittance": MIN_TRANSMITTANCE,
    }
    return filled_page(
        header.name,
        navigation.poster(_POSTER_SIDE, _POSTER_SPAN),
        header.background,
        scripts=("common/filmed.js", *(f"marched/{name}.js" for name in ("scene", "shader", "renderer", "main"))),
        settings=settings,
        parts={
            "shader": page_source("common/cutaway.glsl", "marched/march.glsl"),
            "scene": base64.b64encode(file.to_bytes()).decode(),
        },
        help_text=navigation.help_text,
    )
