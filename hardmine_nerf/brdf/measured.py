"""A measured material of the RGL-EPFL database (Dupuy and Jakob 2018)."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors
from hardmine_nerf.brdf.tensor_file import read_tensor_file
from hardmine_nerf.settings import InputError

_AXES = {"phi_i": 1, "theta_i": 1, "ndf": 2, "sigma": 2, "vndf": 4, "rgb": 5}


class MeasuredMaterial:
    """Its tables cover [0, 1]^2 with x on their last axis, and have one slice for each measured incident direction."""

    attributes = None

    def __init__(self, path: Path) -> None:
        fields = _checked(path, read_tensor_file(path))
        self.phis, self.thetas, self.ndf, self.sigma, vndf, self.rgb = (
            torch.from_numpy(fields[name].astype(np.float64)) for name in _AXES
        )
        self.has_jacobian, self.isotropic = bool(fields["jacobian"].any()), len(self.phis) <= 2
        self.symmetry = 1 if self.isotropic else round(2 * math.pi / float(self.phis[-1] - self.phis[0]))
        along_rows = _running_integral(vndf)
        rows = along_rows[..., -1]
        up_to_row = _running_integral(rows)
        by_row = (each[..., None].expand_as(vndf) for each in (rows, up_to_row))
        self.warp = torch.stack([vndf, along_rows, *by_row], -1) / up_to_row[..., -1, None, None, None].clamp(
            min=1e-300
        )

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]:
        """f times the cosine of wo."""
        above, wi, wo = (wi[:, 2:] > 0) & (wo[:, 2:] > 0), wi.double(), wo.double()
        if self.symmetry in (2, 4):
            flips = torch.where(wi[:, [0 if self.symmetry == 4 else 1, 1]] > 0, -1.0, 1.0)
            wi, wo = (torch.cat([each[:, :2] * flips, each[:, 2:]], 1) for each in (wi, wo))
        (theta_i, phi_i), (theta_h, phi_h) = _angles(wi), _angles(torch.nn.functional.normalize(wi + wo, dim=1))
        x, y = _to_square(theta_h, phi_h - phi_i if self.isotropic else phi_h)
        y, slices = y % 1, list(self._slices(phi_i, theta_i))
        warped = self._inverse_warp(slices, x, y)
        colours = self.rgb.flatten(0, 1).permute(0, 2, 3, 1)
        value = (
            torch.stack([weight * _bilinear(colours, index, *warped) for index, weight in slices]).sum(0).clamp(min=0)
        )
        if self.has_jacobian:
            area = _bilinear(self.sigma[None, ..., None], 0, *_to_square(theta_i, phi_i))
            value = value * _bilinear(self.ndf[None, ..., None], 0, x, y) / (4 * area)
        return value.float().nan_to_num_(0, 0, 0).clamp_(min=0) * above

    def _slices(self, phi: Tensor, theta: Tensor) -> list[tuple[Tensor, Tensor]]:
        around = product(_neighbours(self.phis, phi), _neighbours(self.thetas, theta))
        return [(p * len(self.thetas) + t, (a * b)[:, None]) for (p, a), (t, b) in around]

    def _inverse_warp(self, slices: list[tuple[Tensor, Tensor]], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        table = self.warp.flatten(0, 1)
        (i, a), (j, b) = _cell(x, table.shape[2]), _cell(y, table.shape[1])

        def node(row: Tensor, column: Tensor) -> Tensor:
            return torch.stack([weight * table[index, row, column] for index, weight in slices]).sum(0)

        below, above = node(j, i), node(j + 1, i)
        left, before, row_total, _ = below.lerp(above, b[:, None]).unbind(1)
        right = node(j, i + 1)[:, 0].lerp(node(j + 1, i + 1)[:, 0], b)
        across = (before + a * left + a * a * (right - left) / 2) / row_total.clamp(min=1e-300)
        return across, below[:, 3] + b * below[:, 2] + b * b * (above[:, 2] - below[:, 2]) / 2


def _checked(path: Path, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "spectra" in fields and "rgb" not in fields:
        raise InputError(f"{path} is spectral. Use the material's _rgb.bsdf file")
    for name in (*_AXES, "jacobian"):
        if name not in fields:
            raise InputError(f"{path} is not an RGL material: it has no field {name!r}")
    slices = (fields["phi_i"].size, fields["theta_i"].size)
    for name, axes in _AXES.items():
        shape, leading = fields[name].shape, (*slices, 3)[: max(axes - 2, 0)]
        if len(shape) != axes or shape[: len(leading)] != leading or min(shape[-2:]) < min(axes, 2):
            raise InputError(f"{path} is damaged: the field {name!r} has the impossible shape {shape}")
        if not np.isfinite(fields[name]).all():
            raise InputError(f"{path} is damaged: the field {name!r} holds values that are not finite")
        if axes == 1 and (np.diff(fields[name].astype(np.float64)) < 1e-6).any():
            raise InputError(f"{path} is damaged: the angles of {name!r} don't ascend")
    return fields


def _running_integral(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(torch.cumulative_trapezoid(values), (1, 0))


def _angles(vectors: Vectors) -> tuple[Tensor, Tensor]:
    return torch.atan2(vectors[:, :2].norm(dim=1), vectors[:, 2]), torch.atan2(vectors[:, 1], vectors[:, 0])


def _to_square(theta: Tensor, phi: Tensor) -> tuple[Tensor, Tensor]:
    return (theta * (2 / math.pi)).sqrt(), phi / (2 * math.pi) + 0.5


def _cell(coordinate: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    scaled = coordinate.nan_to_num().clamp(0, 1) * (nodes - 1)
    cell = scaled.long().clamp(max=nodes - 2)
    return cell, scaled - cell


def _bilinear(table: Float[Tensor, "slices y x channels"], index: Tensor | int, x: Tensor, y: Tensor) -> Tensor:
    (i, a), (j, b) = _cell(x, table.shape[2]), _cell(y, table.shape[1])
    below, above = (table[index, row, i].lerp(table[index, row, i + 1], a[:, None]) for row in (j, j + 1))
    return below.lerp(above, b[:, None])


def _neighbours(nodes: Tensor, values: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The nodes on either side of each value, with their weights."""
    if len(nodes) == 1:
        return [(torch.zeros_like(values, dtype=torch.long), torch.ones_like(values))]
    lower = (torch.searchsorted(nodes, values.contiguous(), right=True) - 1).clamp(0, len(nodes) - 2)
    share = ((values - nodes[lower]) / (nodes[lower + 1] - nodes[lower])).clamp(0, 1)
    return [(lower, 1 - share), (lower + 1, share)]
