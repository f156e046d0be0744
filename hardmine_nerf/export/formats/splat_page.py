"""Splats as one HTML file, which draws them in real time."""

import base64
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.export.page.navigation import Navigation
from hardmine_nerf.export.page.packed_splats import PackedSplats, pack_splats
from hardmine_nerf.export.page.template import filled_page, page_source
from hardmine_nerf.export.splat_scene import SplatScene
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats
from hardmine_nerf.ops.splats.render import render_splats

_USUAL_SPLATS, _BYTES_PER_SPLAT = 200_000, 21
"""So many splats then take 5.6 MB in base64, which leaves room in 6 MB for the poster and the code."""
_COARSENESSES = (1, 1.2, 1.45, 1.75, 2.1, 2.6, 3.2, 4)
_POSTER_SIDE, _POSTER_SPAN = 1320, 2.2
"""It fills a tall phone."""
_NEAR = PinholeCamera._field_defaults["near"]


def splat_page_bytes(scene: SplatScene) -> bytes:
    @torch.no_grad()
    def render(pose: Tensor, focal: float, side: int) -> tuple[np.ndarray, np.ndarray]:
        image = render_splats(scene.splats, PinholeCamera(pose, focal, focal, side / 2, side / 2, side, side))
        colours = image.colours + (1 - image.opacities[..., None]) * torch.tensor(scene.background)
        return colours.numpy(), image.depths.numpy()

    navigation = Navigation(scene.stage, scene.position, scene.target, render, scene.is_alone)
    _, layout, deflated = packed_to_fit(scene.splats)
    return filled_page(
        scene.name,
        navigation.poster(_POSTER_SIDE, _POSTER_SPAN),
        scene.background,
        scripts=("common/filmed.js", "splats/renderer.js", "splats/main.js"),
        settings={"stage": navigation.settings(), "layout": layout, "near": _NEAR, "background": scene.background},
        parts={
            "shader": page_source("common/cutaway.glsl", "splats/splat.vert"),
            "worker": page_source("common/bytes.js", "splats/decode.js", "splats/worker.js"),
            "splats": base64.b64encode(deflated).decode(),
        },
        help_text=navigation.help_text,
    )


def packed_to_fit(splats: Splats) -> tuple[PackedSplats, dict[str, Any], bytes]:
    """The finest quantisation that fits, with its layout and its bytes."""
    for coarseness in _COARSENESSES:
        packed = pack_splats(splats, coarseness)
        layout, deflated = packed.encoded()
        if len(deflated) <= _BYTES_PER_SPLAT * max(splats.size, _USUAL_SPLATS):
            break
    return packed, layout, deflated
