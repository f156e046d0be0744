"""Pictures of splats, on all the CPU's cores, with gradients for autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.cpu.runtime.workspace import as_array
from hardmine_nerf.ops.splats.blocks import pack, unpack
from hardmine_nerf.ops.splats.interface import PinholeCamera, SplatImage, Splats
from hardmine_nerf.ops.splats.rasteriser import Rasteriser


def render_splats(splats: Splats, camera: PinholeCamera) -> SplatImage:
    return SplatImage(*_Rasterise.apply(camera, *(part.cpu().float() for part in splats)))


def splat_renderer(splats: Splats) -> Callable[[PinholeCamera], SplatImage]:
    """For many pictures of the same splats, without gradients: it lays them out once, and keeps its buffers."""
    return partial(Rasteriser().draw, pack(splats))


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: PinholeCamera, *parts: Tensor) -> tuple[Tensor, ...]:
        splats = Splats(*parts)
        ctx.camera, ctx.blocks, ctx.rasteriser = camera, pack(splats), Rasteriser()
        ctx.save_for_backward(splats.quats)
        image = ctx.rasteriser.draw(ctx.blocks, camera)
        ctx.mark_non_differentiable(image.depths)
        return tuple(image)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (quats,), (by_colours, by_opacities, _) = ctx.saved_tensors, upstream
        blocks = ctx.rasteriser.gradients(ctx.blocks, ctx.camera, as_array(by_colours), as_array(by_opacities))
        gradients = unpack(blocks, len(quats))
        return None, *gradients._replace(quats=_by_quats(quats, gradients.quats[:, 1:]))


def _by_quats(quats: Float[Tensor, "splats 4"], by_turns: Float[Tensor, "splats 3"]) -> Float[Tensor, "splats 4"]:
    """A small turn t about a splat's own axes multiplies its quaternion by (1, t / 2)."""
    w, v = quats[:, :1], quats[:, 1:]
    product = torch.cat([-(v * by_turns).sum(1, keepdim=True), w * by_turns + torch.linalg.cross(v, by_turns)], 1)
    return 2 * product / quats.square().sum(1, keepdim=True)
