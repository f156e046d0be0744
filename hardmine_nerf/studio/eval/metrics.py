"""Image scores that leave out masked pixels."""

from torch import Tensor

from hardmine_nerf.radiance.metrics import SSIM_WINDOW, Image, Mask, psnr, ssim
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.eval.lpips import LazyLpips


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


def image_scores(truth: Image, render: Image, mask: Mask | None, lpips: LazyLpips) -> dict[str, float]:
    """Nerfstudio's PSNR, SSIM and LPIPS. A score that can't be had for this image is left out."""
    if mask is not None and not mask.any():
        return {}
    scores = {"psnr": psnr(render, truth, mask)}
    if min(truth.shape[:2]) >= SSIM_WINDOW:
        scores["ssim"] = ssim(render, truth, mask)
    if (distance := lpips.score(truth, render, mask)) is not None:
        scores["lpips"] = distance
    return scores
