"""The rasteriser in plain torch: the kernels' specification. Its time and memory grow as pixels times splats."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from hardmine_nerf.ops.formulas import harmonics
from hardmine_nerf.ops.splats.interface import MAX_OPACITY, MIN_ALPHA, PinholeCamera, SplatImage, Splats


def rotation_matrices(quats: Float[Tensor, "splats 4"]) -> Float[Tensor, "splats 3 3"]:
    """Their columns are the splats' own axes."""
    w, x, y, z = normalize(quats, dim=1).unbind(1)
    halves = (
        *(-y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, -x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, -x * x - y * y),
    )
    return torch.eye(3) + 2 * torch.stack(halves, 1).view(-1, 3, 3)


def render_splats(splats: Splats, camera: PinholeCamera) -> SplatImage:
    """Kerbl et al. 2023: equations 5 and 6 project the covariances, and equation 3 blends."""
    rotation, position = (each.to(splats.means) for each in camera.world_to_camera())
    depths, order = ((splats.means - position) @ rotation[2]).detach().sort(stable=True)
    splats, depths = splats.take(order[depths > camera.near]), depths[depths > camera.near]

    offsets = splats.means - position
    local, limits = offsets @ rotation.T, offsets.new_tensor(camera.slope_limits())
    focals, slopes = offsets.new_tensor([camera.fx, camera.fy]), local[:, :2] / local[:, 2:]
    jacobians = torch.cat([torch.eye(2).expand(splats.size, 2, 2), -slopes.clamp(-limits, limits)[..., None]], 2)
    jacobians = jacobians * (focals / local[:, 2:])[..., None]
    axes = jacobians @ rotation @ (rotation_matrices(splats.quats) * splats.log_scales.exp()[:, None])
    conics = torch.linalg.inv(axes @ axes.mT + camera.blur * torch.eye(2))
    basis = torch.stack(harmonics(*normalize(offsets, dim=1).unbind(1))[: splats.harmonics.shape[1]], 1)
    colours = (0.5 + (basis[..., None] * splats.harmonics).sum(1)).clamp(min=0)

    y, x = torch.meshgrid(torch.arange(camera.height), torch.arange(camera.width), indexing="ij")
    centres = slopes * focals + offsets.new_tensor([camera.cx, camera.cy])
    apart = torch.stack([x, y], -1)[:, :, None] + 0.5 - centres
    powers = torch.einsum("hwsi,sij,hwsj->hws", apart, conics, apart) / 2
    alphas = splats.opacity_logits.sigmoid().clamp(max=MAX_OPACITY) * (-powers).exp()
    alphas = alphas * (alphas >= MIN_ALPHA)
    weights = alphas * (1 - alphas).cumprod(-1) / (1 - alphas)
    opacities = weights.sum(-1)
    return SplatImage(weights @ colours, opacities, (weights @ depths / opacities.clamp(min=1e-12)).detach())
