"""Image scores that leave out masked pixels."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.eval.bands import bands
from hardmine_nerf.studio.eval.lpips import LazyLpips

Image = Float[Tensor, "height width 3"]
_SSIM_WINDOW, _SSIM_REACH = 11, 6


def psnr(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, 1e-10))


class ImageScorer:
    """Scores a render against an eval batch, and says once why LPIPS is missing, if it is."""

    def __init__(self) -> None:
        self._lpips, self._explained = LazyLpips(), False

    def allow_download(self) -> None:
        """Also loads the weights, before any large image is in memory beside their file."""
        self._lpips = LazyLpips(downloads=True)
        self._lpips.is_available()

    def __call__(self, render: Image, batch: dict[str, Tensor]) -> dict[str, float]:
        mask = batch["mask"].cpu() if "mask" in batch else None
        scores = image_scores(batch["image"].cpu(), render.cpu(), mask, self._lpips)
        if self._lpips.missing_because and not self._explained:
            self._explained = True
            say(self._lpips.missing_because)
        return scores


def image_scores(
    truth: Image, render: Image, mask: Bool[Tensor, "height width 1"] | None, lpips: LazyLpips
) -> dict[str, float]:
    """Nerfstudio's PSNR, SSIM and LPIPS. A score that can't be had for this image is left out."""
    if mask is not None and not mask.any():
        return {}
    (height, width), pixels = truth.shape[:2], truth[..., 0].numel() if mask is None else int(mask.count_nonzero())
    has_ssim, error, similarity = min(height, width) >= _SSIM_WINDOW, 0.0, 0.0
    for rows in bands(height, width):
        # With the rows around it, so that each window sees what it would in the whole image.
        top = max(rows.start - _SSIM_REACH, 0)
        wider, own = slice(top, rows.stop + _SSIM_REACH), slice(rows.start - top, rows.stop - top)
        used = torch.ones(()) if mask is None else mask[wider]
        # Windows that overlap the mask's edge see no error beyond it.
        truths, renders = truth[wider].float() * used, render[wider].float() * used
        error += float((truths - renders)[own].square().sum())
        if has_ssim:
            similarity += float((_ssim_by_pixel(truths, renders) * used)[own].sum())
    scores = {"psnr": psnr(error / (3 * pixels)), **({"ssim": similarity / (3 * pixels)} if has_ssim else {})}
    if (distance := lpips.score(truth, render, mask)) is not None:
        scores["lpips"] = distance
    return scores


def _ssim_by_pixel(truth: Image, render: Image) -> Image:
    from torchmetrics.functional.image import structural_similarity_index_measure as ssim

    pair = (image.permute(2, 0, 1)[None] for image in (render, truth))
    return ssim(*pair, data_range=1.0, return_full_image=True)[1][0].permute(1, 2, 0)
