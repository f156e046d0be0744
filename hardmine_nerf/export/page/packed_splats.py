"""Splats as columns of small integers, which deflate well. splats/decode.js reads them.

They are stored in a k-d tree's order, so that neighbours differ little.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from scipy.spatial import KDTree

from hardmine_nerf.ops.splats.interface import MIN_ALPHA, Splats

_MOST_COEFFICIENTS = 9
_CELLS_PER_SIGMA = 32
"""A centre needs far finer steps than its splat's size suggests, as it also settles which neighbour is in front."""
_TO_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[3], [2], [6]])
"""A rotation to brightness and two differences of colour, which are mostly near 0."""


class Steps(NamedTuple):
    scale: float = 0.04
    """Of ln(sigma)."""
    rotation: float = 0.01
    """Of the modified Rodrigues parameters, which are the axis times tan(angle / 4)."""
    opacity: float = 1 / 64
    """Of its square root."""
    colour: float = 0.024
    harmonics: float = 0.024


class PackedSplats(NamedTuple):
    steps: Steps
    exponents: Int[np.ndarray, " splats"]
    """Each splat has a grid of its own size, whose cell is 2 to this power."""
    cells: Int[np.ndarray, "splats 3"]
    scales: Int[np.ndarray, "splats 3"]
    """Of sigmas that are measured in cells."""
    rotations: Int[np.ndarray, "splats 3"]
    opacities: Int[np.ndarray, " splats"]
    harmonics: Int[np.ndarray, "splats coefficients 3"]

    def encoded(self) -> tuple[dict[str, Any], bytes]:
        """The layout that decode.js needs, and the deflated columns. A centre is stored as the move from the last."""
        sizes = np.exp2(self.exponents)[:, None]
        moves = self.cells - np.floor(_previous(self.cells * sizes) / sizes).astype(np.int64)
        harmonics = self.harmonics.reshape(len(moves), 3 * self.harmonics.shape[1])
        columns = np.column_stack([self.exponents, moves, self.scales, self.rotations, self.opacities, harmonics]).T
        offsets = [int(np.median(column)) if len(column) else 0 for column in columns]
        deflate, chunks, widths = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_RLE), [], []
        for column, offset in zip(columns, offsets, strict=True):
            folded = ((column - offset) << 1) ^ ((column - offset) >> 63)  # 0, -1, 1, -2 become 0, 1, 2, 3.
            widths.append(-(-int(folded.max(initial=0)).bit_length() // 8))
            for byte in range(widths[-1]):
                # Each plane of bytes gets Huffman codes of its own.
                chunks += [deflate.compress((folded >> 8 * byte).astype(np.uint8).data), deflate.flush(zlib.Z_BLOCK)]
        layout = {"count": len(moves), "widths": widths, "offsets": offsets, "steps": self.steps._asdict()}
        return layout, b"".join([*chunks, deflate.flush()])

    def splats(self) -> Splats:
        """What the page draws."""
        steps, sizes = self.steps, np.exp2(self.exponents)[:, None]
        rotations = steps.rotation * self.rotations
        means, log_scales, quats, opacities, harmonics = (
            torch.from_numpy(part).float()
            for part in (
                self.cells * sizes,
                steps.scale * self.scales + np.log(sizes),
                np.column_stack([1 - np.square(rotations).sum(1), 2 * rotations]),
                np.square(steps.opacity * self.opacities),
                self.harmonics * _harmonics_steps(steps, self.harmonics.shape[1]) @ _TO_OPPONENT,
            )
        )
        return Splats(means, log_scales, quats, opacities.logit(1e-6), harmonics)


def pack_splats(splats: Splats, coarseness: float = 1) -> PackedSplats:
    """`coarseness` scales every step. Splats that can't be seen go, and so do harmonics of degree 3."""
    splats = Splats(*(part.detach().cpu().double() for part in splats))
    finite = torch.column_stack([*splats[:4], splats.harmonics.flatten(1)]).isfinite().all(1)
    splats = splats.take(finite & (splats.opacity_logits.sigmoid() >= MIN_ALPHA))
    # In a k-d tree's order, each lies near the one before it.
    splats = splats.take(torch.from_numpy(KDTree(splats.means.numpy(), leafsize=1).indices))
    means, log_scales, harmonics = splats.means.numpy(), splats.log_scales.numpy(), splats.harmonics.numpy()
    steps = Steps(*(coarseness * step for step in Steps()))

    thinnest, middle, _ = np.exp(np.sort(log_scales, 1)).T
    wanted = coarseness * np.maximum(thinnest, middle / 4) / _CELLS_PER_SIGMA
    # No finer than float32 holds, or than lets the move from the splat before fit 32 bits.
    reach = np.abs(means).max(1) + 1e-6
    exponents = np.log2(np.max([wanted, reach * 2.0**-23, _previous(reach) * 2.0**-27], 0)).round()
    sizes = np.exp2(exponents)[:, None]
    quats = torch.nn.functional.normalize(splats.quats, dim=1).numpy()
    harmonics = harmonics[:, :_MOST_COEFFICIENTS] @ _TO_OPPONENT.T
    parts = (
        exponents,
        means / sizes,
        np.maximum(log_scales - np.log(sizes), -2) / steps.scale,
        quats[:, 1:] / (quats[:, :1] + np.copysign(1, quats[:, :1])) / steps.rotation,
        splats.opacity_logits.sigmoid().sqrt().numpy() / steps.opacity,
        (harmonics / _harmonics_steps(steps, harmonics.shape[1])).clip(-32767, 32767),
    )
    return PackedSplats(steps, *(part.round().astype(np.int64) for part in parts))


def _harmonics_steps(steps: Steps, coefficients: int) -> np.ndarray:
    return np.array([steps.colour] + [steps.harmonics] * (coefficients - 1))[:, None]


def _previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])
