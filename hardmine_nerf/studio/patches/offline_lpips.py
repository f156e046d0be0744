"""Nerfstudio's models build an LPIPS metric, which downloads AlexNet, and have no hook to prevent it."""

import math
from contextlib import AbstractContextManager
from unittest import mock


def without_stock_lpips() -> AbstractContextManager:
    return mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", return_value=lambda *_: math.nan)
