"""LPIPS as Nerfstudio scores it, with a reason in place of a crash when AlexNet's weights cannot be had."""

import os
import socket
from http.client import HTTPException
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torchmetrics import Metric

SMALLEST_SIDE = 31  # Below this, AlexNet's stride of 4 and two poolings leave no pixels.
NO_DOWNLOAD = "HARDMINE_NO_DOWNLOAD"
"""The environment variable that keeps even ns-eval from fetching the weights."""
_MOST_WHOLE_PIXELS, _TILE_SIDE = 1 << 22, 512
TIMEOUT_SECONDS = 5.0  # For the server's first answer, and for any later silence.


class _UnavailableError(Exception):
    """Its message is a sentence for the user: the cause, then the remedy."""


class LazyLpips:
    """LPIPS on AlexNet (Zhang et al. 2018, Eq. 1), loaded on first use.

    Not an `nn.Module`, so that the backbone stays out of checkpoints.
    """

    def __init__(self, downloads: bool = False) -> None:
        self._downloads = downloads
        self.missing_because: str | None = None
        self._metric: Metric | None = None
        self._load_failure: str | None = None

    def is_available(self) -> bool:
        grey = torch.full((SMALLEST_SIDE, SMALLEST_SIDE, 3), 0.5)
        return self.score(grey, grey) is not None

    def score(self, truth: Tensor, render: Tensor, mask: Tensor | None = None) -> float | None:
        """Compare two (H, W, 3) images in [0, 1], or return None and say why in `missing_because`.

        Pixels outside the mask count as black. Above four megapixels, the score is the mean of tiles'.
        """
        if truth.shape != render.shape or truth.ndim != 3 or truth.shape[2] != 3:
            raise ValueError(f"LPIPS needs two (H, W, 3) images, not {tuple(truth.shape)} and {tuple(render.shape)}.")
        try:
            _check_images(truth, render)
            metric = self._load().to(render.device)
        except _UnavailableError as error:
            self.missing_because = str(error)
            return None
        self.missing_because = None
        tiled, values = truth[..., 0].numel() > _MOST_WHOLE_PIXELS, []
        for tile in product(*(_spans(side, tiled) for side in truth.shape[:2])):
            used = 1 if mask is None else mask[tile].to(render.device)
            # Compositing can overshoot 1 by a rounding error, which torchmetrics rejects.
            pair = (image[tile].to(render.device, torch.float32).clamp(0, 1) * used for image in (truth, render))
            with torch.no_grad():
                values.append(float(metric(*(image.permute(2, 0, 1)[None] for image in pair))))
            metric.reset()
        return sum(values) / len(values)

    def _load(self) -> "Metric":
        if self._load_failure is not None:
            raise _UnavailableError(self._load_failure)
        if self._metric is None:
            try:
                self._metric = _build_metric(self._downloads)
            except _UnavailableError as error:
                self._load_failure = str(error)
                raise
        return self._metric


def _spans(side: int, tiled: bool) -> list[slice]:
    count = -(-side // _TILE_SIDE) if tiled else 1
    return [slice(side * index // count, side * (index + 1) // count) for index in range(count)]


def _check_images(truth: Tensor, render: Tensor) -> None:
    height, width, _ = truth.shape
    if min(height, width) < SMALLEST_SIDE:
        raise _UnavailableError(
            f"LPIPS is missing because a {width} x {height} image is too small for AlexNet; "
            f"evaluate images of at least {SMALLEST_SIDE} pixels a side."
        )
    if truth.max().isnan() or render.max().isnan():
        raise _UnavailableError("LPIPS is missing because an image holds NaN; check whether training diverged.")


def _build_metric(downloads: bool) -> "Metric":
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity
    from torchvision.models import AlexNet_Weights

    # torchvision looks at this very path, so its own download, which has no timeout, never starts.
    url = AlexNet_Weights.DEFAULT.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2]).absolute()
    if not path.exists() and (not downloads or os.environ.get(NO_DOWNLOAD)):
        cause = f"{NO_DOWNLOAD} is set" if os.environ.get(NO_DOWNLOAD) else "only ns-eval downloads them"
        raise _UnavailableError(
            f"LPIPS is missing because AlexNet's weights are not here, and {cause}; fetch {url} and save it as {path}."
        )
    try:
        if not path.exists():
            _download(url, path)
    except (OSError, HTTPException, ValueError, RuntimeError) as error:  # Also a bad proxy, and a wrong hash.
        raise _UnavailableError(
            f"LPIPS is missing because AlexNet's weights could not be downloaded ({error}); "
            f"fetch {url} and save it as {path}."
        ) from error
    try:
        # AlexNet is initialised at random before it is loaded; evaluating must not shift training's random numbers.
        with torch.random.fork_rng(devices=[]):
            return LearnedPerceptualImagePatchSimilarity(net_type="alex", normalize=True)
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        raise _UnavailableError(
            f"LPIPS is missing because {path} is corrupt or unreadable ({type(error).__name__}); "
            f"delete it, or replace it with {url}."
        ) from error


def _download(url: str, path: Path) -> None:
    """Torch puts a verified file at `path`, or leaves nothing. It has no timeout of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2])
    finally:
        socket.setdefaulttimeout(usual)
