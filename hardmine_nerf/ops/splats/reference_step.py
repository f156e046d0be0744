"""The fused training step in plain torch: the specification of `loss.py` and `adam.py`."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from hardmine_nerf.ops.formulas import harmonics
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.splats import adam
from hardmine_nerf.ops.splats.blending import TILE
from hardmine_nerf.ops.splats.blocks import HARMONICS, LOG_SCALE, OPACITY, QUAT
from hardmine_nerf.ops.splats.interface import HARMONIC_0, PinholeCamera, SplatImage, Splats
from hardmine_nerf.ops.splats.loss import IGNORED, SSIM_C1, SSIM_C2, TileLoss


def tile_losses(
    image: SplatImage, photo: Int[Tensor, "height width"], corner: tuple[int, int], loss: TileLoss
) -> Float[Tensor, "down across 3 16"]:
    """Of each pixel and channel, in the whole tiles from `corner` on. Nothing is mined."""

    def tiles(planes: Tensor) -> Tensor:
        return planes[corner[1] :, corner[0] :].unfold(0, TILE, TILE).unfold(1, TILE, TILE).flatten(3)

    words, shifts = tiles(photo[..., None]), 8 * torch.arange(3)[:, None]
    firsts = tiles(torch.arange(photo.numel()).view(*photo.shape, 1))[..., :1]
    background = (random_bits(2 * firsts, loss.seed) >> shifts & 255) / 255
    drawn = tiles(image.colours * torch.tensor(loss.gains)) + (1 - tiles(image.opacities[..., None])) * background
    wanted = (words >> shifts & 255) / 255 + (1 - (words >> 24 & 255) / 255) * background
    x = drawn.where((wanted <= 0.999) | (drawn <= 1), wanted) * (words != IGNORED)
    y = wanted * (words != IGNORED)
    x_mean, y_mean = x.mean(3, keepdim=True), y.mean(3, keepdim=True)
    covariance = ((x - x_mean) * (y - y_mean)).mean(3, keepdim=True)
    variances = x.var(3, correction=0, keepdim=True) + y.var(3, correction=0, keepdim=True)
    ssim = (
        (2 * x_mean * y_mean + SSIM_C1)
        * (2 * covariance + SSIM_C2)
        / ((x_mean**2 + y_mean**2 + SSIM_C1) * (variances + SSIM_C2))
    )
    return huber_loss(x, y, "none", loss.huber_delta) / loss.huber_delta + loss.ssim_weight * (1 - ssim)


def adam_step(
    splats: Splats,
    state: Float[Tensor, "splats state_rows"],
    gradients: Float[Tensor, "splats 14"],
    camera: PinholeCamera,
    step: adam.SplatStep,
) -> Splats:
    """What becomes of splats that a full-size view showed. The gradients are laid out as in `gradients.py`."""
    firsts, seconds = state[:, : adam.SECOND_MOMENTS], state[:, adam.SECOND_MOMENTS : adam.FIRST_WARMTH]
    first = firsts.lerp(gradients, 1 - adam.BETA1) / (state[:, adam.FIRST_WARMTH, None] * adam.BETA1 + 1 - adam.BETA1)
    second = seconds.lerp(gradients**2, 1 - adam.BETA2) / (
        state[:, adam.SECOND_WARMTH, None] * adam.BETA2 + 1 - adam.BETA2
    )
    pushes, raw = (each / (second.sqrt() + adam.EPSILON) for each in (first, gradients))
    rotation, position = (each.float() for each in camera.world_to_camera())
    offsets = splats.means - position
    zooms = (camera.fx / (offsets @ rotation[2])).maximum(state[:, adam.PIXELS_PER_UNIT] * adam.PIXEL_MEMORY)[:, None]

    strides = step.mean_rate * (splats.log_scales.median(1, keepdim=True).values.exp() / zooms).sqrt()
    logs = splats.log_scales - step.scale_rate * pushes[:, LOG_SCALE:QUAT] - step.scale_decay
    logs = logs.clamp((step.min_pixels / zooms).log(), (step.max_pixels / zooms).log())
    w, v, turns = splats.quats[:, :1], splats.quats[:, 1:], -step.turn_rate / 2 * pushes[:, QUAT + 1 : OPACITY]
    turned = torch.cat([w - (v * turns).sum(1, keepdim=True), v + w * turns + torch.linalg.cross(v, turns)], 1)
    basis = torch.stack(harmonics(*normalize(offsets, dim=1).unbind(1))[1 : splats.harmonics.shape[1]], 1)[..., None]
    higher = (
        step.harmonics_decay * splats.harmonics[:, 1:]
        + step.harmonics_rate / HARMONIC_0 * basis * raw[:, None, HARMONICS:]
    )
    return Splats(
        splats.means - strides * pushes[:, :LOG_SCALE],
        logs.minimum(logs.median(1, keepdim=True).values + math.log(step.max_stretch)),
        normalize(turned, dim=1),
        (splats.opacity_logits - step.opacity_rate * pushes[:, OPACITY]).clamp(max=adam.MAX_LOGIT),
        splats.harmonics - torch.cat([step.colour_rate / HARMONIC_0 * pushes[:, None, HARMONICS:], higher], 1),
    )
