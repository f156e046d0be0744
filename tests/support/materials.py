"""Small materials for the tests, written as users' files."""

import struct

import numpy as np
from PIL import Image


def measured_fields(anisotropic=False):
    """A glossy lobe over a coloured base."""
    peak = (0.2 + 8 * np.exp(-20 * np.linspace(0, 1, 16) ** 2)) * np.ones((4, 1))
    phis = np.linspace(-np.pi, 0, 3) if anisotropic else np.zeros(1)
    slices = (len(phis), 3)
    return {
        "phi_i": phis,
        "theta_i": np.array([0, 0.7, 1.5]),
        "ndf": peak,
        "sigma": np.ones((2, 16)),
        "vndf": np.broadcast_to(peak, (*slices, 4, 16)),
        "rgb": np.random.default_rng(0).uniform(0.9, 1, (*slices, 3, 4, 4)) * np.array([0.9, 0.5, 0.2])[:, None, None],
        "jacobian": np.ones(1, np.uint8),
    }


def tensor_file(fields):
    arrays = {name: each if each.dtype == np.uint8 else each.astype("<f4") for name, each in fields.items()}
    header, offset = b"tensor_file\0\1\0" + struct.pack("<I", len(arrays)), 18
    offset += sum(13 + len(name) + 8 * each.ndim for name, each in arrays.items())
    for name, each in arrays.items():
        kind = 1 if each.dtype == np.uint8 else 10
        header += struct.pack(
            f"<H{len(name)}sHBQ{each.ndim}Q", len(name), name.encode(), each.ndim, kind, offset, *each.shape
        )
        offset += each.nbytes
    return header + b"".join(each.tobytes() for each in arrays.values())


def write_textures(folder, names=("base_color.png", "roughness.png", "metalness.png", "normal.png")):
    folder.mkdir()
    noise = np.random.default_rng(0).integers(0, 255, (8, 8, 8), np.uint8)
    maps = (
        noise[..., :3],
        80 + noise[..., 3] // 2,
        noise[..., 4],
        (noise[..., 5:] // 8 + (112, 112, 220)).astype(np.uint8),
    )
    for name, pixels in zip(names, maps, strict=False):
        Image.fromarray(pixels).save(folder / name)
    return folder
