"""PSNR and SSIM, as ns-eval reports them. Images run from 0 to 1, and a mask must keep at least one pixel."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

Image = Float[Tensor, "height width 3"]
Mask = Bool[Tensor, "height width 1"]

SSIM_WINDOW = 11
"""The shortest side of an image that has an SSIM."""
_PIXELS_PER_BAND = 1 << 15


def mse_to_psnr(mean_squared_error: float) -> float:
    return -10 * math.log10(max(mean_squared_error, 1e-10))


def psnr(render: Image, truth: Image, mask: Mask | None = None) -> float:
    return mse_to_psnr(_masked_mean(lambda one, other: (one - other).square(), render, truth, mask, reach=0))


def ssim(render: Image, truth: Image, mask: Mask | None = None) -> float:
    """Wang et al. 2004, "Image Quality Assessment", Eq. 13. A window sees no error beyond the mask's edge."""
    return _masked_mean(_ssim_by_pixel, render, truth, mask, reach=SSIM_WINDOW // 2 + 1)


def _masked_mean(
    by_pixel: Callable[[Image, Image], Image], render: Image, truth: Image, mask: Mask | None, reach: int
) -> float:
    """A band of rows at a time, as the temporaries of a 12-megapixel image would take gigabytes."""
    height, width = truth.shape[:2]
    rows, total = max(_PIXELS_PER_BAND // width, 1), 0.0
    for top in range(0, height, rows):
        # With `reach` rows around it, so that each window sees what it would in the whole image.
        wider, own = slice(max(top - reach, 0), top + rows + reach), slice(min(top, reach), min(top, reach) + rows)
        used = torch.ones(()) if mask is None else mask[wider]
        total += float((by_pixel(render[wider].float() * used, truth[wider].float() * used) * used)[own].sum())
    return total / (3 * (height * width if mask is None else int(mask.count_nonzero())))


def _ssim_by_pixel(render: Image, truth: Image) -> Image:
    from torchmetrics.functional.image import structural_similarity_index_measure  # It takes seconds.

    pair = (image.permute(2, 0, 1)[None] for image in (render, truth))
    return structural_similarity_index_measure(*pair, data_range=1.0, return_full_image=True)[1][0].permute(1, 2, 0)
