"""The first splats: on the field's surfaces, and closer together where the pictures have edges."""

import cv2
import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from hardmine_nerf.ops.splats.interface import HARMONIC_0, Splats
from hardmine_nerf.ops.splats.loss import IGNORED
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats.lenses import pixel_directions
from hardmine_nerf.splats.targets import Level, Target

_COEFFICIENTS = 9
_OPACITY, _SPACINGS = 0.4, 0.6
"""A seed's sigma is this many times its mean distance to three neighbours."""
_LEAST_PIXELS, _MOST_PIXELS = 0.3, 16.0
_EVEN_SHARE = 0.5
"""Added to each pixel's edge strength, as a share of the view's mean."""
_MOST_VIEWS, _RAYS_PER_CHUNK = 200, 1 << 15
_PIXELS_PER_SEED = 4


def seed_splats(scene: Scene, targets: list[Target], count: int, generator: torch.Generator) -> Splats:
    """At most `count`. Only the rays that were chosen are rendered."""
    targets = targets[:: -(-len(targets) // _MOST_VIEWS)]
    covered = np.array([np.count_nonzero(target.levels[0].rgba()[..., 3]) for target in targets])
    count = min(count, max(covered.sum() // _PIXELS_PER_SEED, 1))
    shares = np.diff(np.cumsum([0, *covered]) * count // max(covered.sum(), 1))
    drawn = [_draw_rays(target, int(share), generator) for target, share in zip(targets, shares, strict=True) if share]
    rays = torch.cat([torch.zeros(0, 7), *drawn]).to(scene.backend.device)
    chunks = [render(scene, chunk[:, :3], chunk[:, 3:6])[:3] for chunk in rays.split(_RAYS_PER_CHUNK) if len(chunk)]
    if not any((opacities > 0.05).any() for _, opacities, _ in chunks):
        raise InputError("The field is still empty, so there is nothing to make splats of. Train it for longer")
    colours, opacities, depths = (torch.cat(parts).cpu() for parts in zip(*chunks, strict=True))
    hit = opacities > max(0.05, min(0.5, float(opacities.median())) * 0.6)
    rays, depths = rays.cpu()[hit], depths[hit, None]
    means, pixels = rays[:, :3] + rays[:, 3:6] * depths, rays[:, 6:] * depths
    apart = KDTree(means.numpy()).query(means.numpy(), [2, 3, 4], workers=-1)[0].mean(1, keepdims=True)
    sigmas = (_SPACINGS * torch.from_numpy(apart).float()).clamp(_LEAST_PIXELS * pixels, _MOST_PIXELS * pixels)
    return round_splats(means, sigmas, _OPACITY, colours[hit] / opacities[hit, None])


def round_splats(
    means: Float[Tensor, "splats 3"],
    sigmas: Float[Tensor, "splats 1"],
    opacity: float,
    colours: Float[Tensor, "splats 3"],
) -> Splats:
    count = len(means)
    harmonics = torch.cat([(colours[:, None] - 0.5) / HARMONIC_0, torch.zeros(count, _COEFFICIENTS - 1, 3)], 1)
    unturned = torch.eye(1, 4).repeat(count, 1)
    return Splats(means, sigmas.log().repeat(1, 3), unturned, torch.full((count,), opacity).logit(), harmonics)


def _draw_rays(target: Target, count: int, generator: torch.Generator) -> Float[Tensor, "rays 7"]:
    """Origins, unit directions, and the angle of one of the photo's pixels."""
    level = target.levels[-1]
    cumulative = torch.from_numpy(_chances(level)).flatten().double().cumsum(0)
    marks = (torch.arange(count) + torch.rand(count, generator=generator)).double() * (cumulative[-1] / count)
    chosen = torch.searchsorted(cumulative, marks).clamp(max=len(cumulative) - 1)
    within = torch.rand(2, count, generator=generator) - 0.5
    camera = level.camera
    directions = pixel_directions(camera, chosen % camera.width + within[0], chosen // camera.width + within[1])
    lengths = directions.norm(dim=1, keepdim=True)
    origins = camera.pose[:, 3].expand_as(directions)
    return torch.cat([origins, directions / lengths, 1 / (target.levels[0].camera.fx * lengths)], 1)


def _chances(level: Level) -> Float[np.ndarray, "height width"]:
    rgba = level.rgba()
    grey, covered = cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY), (rgba[..., 3] > 0).view(np.uint8)
    edges = cv2.magnitude(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    edges = edges * cv2.erode((level.words != IGNORED).view(np.uint8), np.ones((3, 3), np.uint8))
    return (edges + _EVEN_SHARE * cv2.mean(edges, covered)[0] + 1e-3) * covered
