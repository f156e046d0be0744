"""Image scores that leave out masked pixels."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.lpips import LazyLpips

Image = Float[Tensor, "height width 3"]
_SSIM_WINDOW = 11


def psnr(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, 1e-10))


class ImageScorer:
    """Scores a render against an eval batch, and says once why LPIPS is missing, if it is."""

    def __init__(self) -> None:
        self._lpips, self._explained = LazyLpips(), False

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
    from torchmetrics.functional.image import structural_similarity_index_measure as ssim

    if mask is not None:
        if not mask.any():
            return {}
        # Windows that overlap the mask's edge then see no error beyond it.
        truth, render = truth * mask, render * mask
    used = torch.ones_like(truth[..., 0], dtype=torch.bool) if mask is None else mask[..., 0]
    scores = {"psnr": psnr(float((truth - render)[used].square().mean()))}
    if min(used.shape) >= _SSIM_WINDOW:
        _, by_pixel = ssim(
            render.permute(2, 0, 1)[None], truth.permute(2, 0, 1)[None], data_range=1.0, return_full_image=True
        )
        scores["ssim"] = float(by_pixel[0][:, used].mean())
    if (distance := lpips.score(truth, render)) is not None:
        scores["lpips"] = distance
    return scores
