"""PSNR and SSIM of a field and of its splats, on whole photos and through their own lenses, as ns-eval scores."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.views import View
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.ops.splats.render import splat_renderer
from hardmine_nerf.radiance.metrics import SSIM_WINDOW, psnr, ssim
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats.lenses import Cut, lens_directions, lens_origins, through_lens
from hardmine_nerf.splats.photos import Photos, near_plane, with_cuts

Picture = Float[Tensor, "height width 4"]
"""Colours over black, and opacities."""
Painter = Callable[[View, list[Cut]], Picture]
_RAYS_PER_CHUNK = 1 << 15


class Scores(NamedTuple):
    psnr: float
    ssim: float


def field_painter(scene: Scene) -> Painter:
    def paint(view: View, _: list[Cut]) -> Picture:
        rotation, position = view.pose[:, :3].float(), view.pose[:, 3].float()
        rays = torch.cat([lens_origins(view.lens) @ rotation.T + position, lens_directions(view.lens) @ rotation.T], 2)
        chunks = rays.view(-1, 6).to(scene.backend.device).split(_RAYS_PER_CHUNK)
        outputs = (render(scene, chunk[:, :3], chunk[:, 3:]) for chunk in chunks)
        return torch.cat([torch.column_stack(each[:2]).cpu() for each in outputs]).view(*rays.shape[:2], 4)

    return paint


def splat_painter(splats: Splats, scene: Scene) -> Painter:
    draw = splat_renderer(splats)
    return lambda view, cuts: through_lens(draw, view.lens, cuts, view.pose, near_plane(scene))


def score(paint: Painter, photos: Photos, background: Float[Tensor, "3"]) -> Scores | None:
    """The mean over the views that can be scored, if there are any."""
    scores = []
    for (view, cuts), gains in zip(with_cuts(photos.views), photos.log_gains.exp(), strict=True):
        photo = view.file.read()
        mask = None if photo.usable is None else torch.from_numpy(photo.usable)[..., None]
        if min(photo.rgba.shape[:2]) < SSIM_WINDOW or (mask is not None and not mask.any()):
            continue
        rgba, picture = torch.from_numpy(photo.rgba) / 255, paint(view, cuts)
        truth = background.lerp(rgba[..., :3], rgba[..., 3:])
        drawn = (picture[..., :3] * gains + (1 - picture[..., 3:]) * background).clamp(0, 1)
        scores.append((psnr(drawn, truth, mask), ssim(drawn, truth, mask)))
    return Scores(*map(statistics.fmean, zip(*scores, strict=True))) if scores else None
