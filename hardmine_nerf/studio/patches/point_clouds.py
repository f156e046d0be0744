"""ns-export draws training rays until enough of them end in its box, which for an empty or tiny box is for ever."""

import sys
from typing import Any

import torch

from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.errors import explained, say

_TRIAL_BATCHES, _TRIAL_POINTS = 32, 200
_RAYS_PER_POINT, _LEAST_RAYS = 10, 10**7
"""A cropped export draws no more rays than the larger of these allows."""


def bound_point_clouds(flags: Any) -> None:
    """`flags` are those of ns-export."""
    from nerfstudio.exporter.exporter_utils import generate_point_cloud

    def bounded(pipeline: Any, num_points: int, crop_obb: Any, **named: Any) -> Any:
        with explained():
            share = _share_of_hits(pipeline, crop_obb)
        most = round(share * max(_RAYS_PER_POINT * num_points, _LEAST_RAYS))
        if crop_obb is not None and most < num_points:
            say(f"Only {share:.3%} of the photos' pixels show the crop box, so it gets {most:,} points.")
            num_points = most
        return generate_point_cloud(pipeline=pipeline, num_points=num_points, crop_obb=crop_obb, **named)

    vars(sys.modules[type(flags).__module__])["generate_point_cloud"] = bounded


@torch.no_grad()
def _share_of_hits(pipeline: Any, box: Any) -> float:
    rays = opaque = hits = 0
    for _ in range(_TRIAL_BATCHES):
        bundle, _ = pipeline.datamanager.next_train(0)
        outputs = pipeline.model(bundle)
        points = (bundle.origins + bundle.directions * outputs["depth"])[outputs["accumulation"][:, 0] > 0.5]
        rays, opaque = rays + len(bundle), opaque + len(points)
        hits += len(points) if box is None else int(box.within(points).sum())
        if hits >= _TRIAL_POINTS:
            break
    if not opaque:
        raise InputError("There is nothing to export: no training ray meets anything opaque. Train for longer")
    if not hits:
        raise InputError("The crop box is empty: the photos show nothing in it. Change --obb-center or --obb-scale")
    return hits / rays
