"""A fitted material as it is shipped: its decoder, and its encoder baked into a texture. See docs/fit-brdf.md."""

from pathlib import Path
from typing import NamedTuple, cast, get_args

import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors, describe
from hardmine_nerf.brdf.samples import Material, encoder_inputs
from hardmine_nerf.brdf.settings import Parameterisation
from hardmine_nerf.ops.material_layout import Activation, MaterialLayout
from hardmine_nerf.ops.reference.material import Dense, decode, run, unpack
from hardmine_nerf.settings import InputError

FORMAT_VERSION = 1


class NeuralBrdf(NamedTuple):
    layers: list[Dense]
    """The frames' layer if there are latents, then the decoder's three."""
    latents: Float[Tensor, "height width 8"] | None
    directions: Parameterisation

    def __call__(
        self, wi: Vectors, wo: Vectors, uv: Float[Tensor, "samples 2"] | None = None
    ) -> Float[Tensor, "samples 3"]:
        """f times the cosine of wo, for unit vectors in the surface's frame. A textured material needs `uv`."""
        if self.latents is not None and uv is None:
            raise ValueError("A textured material needs uv")
        latents = None if self.latents is None or uv is None else texels_at(self.latents, uv).float()
        above = (wi[:, 2:] > 0) & (wo[:, 2:] > 0)
        return decode(self.layers, describe(wi, wo, self.directions), latents).exp().where(above, 0)

    def to_bytes(self) -> bytes:
        tensors = {} if self.latents is None else {"latents": self.latents, "frames": self.layers[0][0].T}
        for index, (matrix, bias, _) in enumerate(self.layers[-3:]):
            tensors |= {f"decoder.{index}.weight": matrix.T, f"decoder.{index}.bias": bias[0]}
        activation = Activation(self.layers[-2][2]).name.lower().replace("_", "-")
        metadata = {"hardmine_brdf": str(FORMAT_VERSION), "activation": activation, "directions": self.directions}
        contiguous = {name: each.clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}
        return safetensors.torch.save(contiguous, metadata)


def bake(layout: MaterialLayout, values: Tensor, material: Material, directions: Parameterisation) -> NeuralBrdf:
    layers = unpack(layout.layers, values.cpu())
    if material.attributes is None:
        return NeuralBrdf(layers, None, directions)
    latents = torch.cat([run(layers[:-4], encoder_inputs(rows)).half() for rows in material.attributes.split(32)])
    return NeuralBrdf(layers[-4:], latents, directions)


def load_brdf(path: Path | str) -> NeuralBrdf:
    """Opens the `weights.safetensors` of `hardmine-nerf fit-brdf`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.offset_keys()}
        if int(metadata["hardmine_brdf"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {metadata['hardmine_brdf']}. Upgrade hardmine-nerf")
        hidden = Activation[metadata["activation"].upper().replace("-", "_")]
        layers: list[Dense] = [(tensors["frames"].T, torch.zeros(()), Activation.NONE)] if "latents" in tensors else []
        for index, activation in enumerate((hidden, hidden, Activation.NONE)):
            layers.append((tensors[f"decoder.{index}.weight"].T, tensors[f"decoder.{index}.bias"][None], activation))
        if metadata["directions"] not in get_args(Parameterisation):
            raise KeyError(metadata["directions"])
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} can't be read as a fitted material ({type(error).__name__}: {error})") from error
    return NeuralBrdf(layers, tensors.get("latents"), cast(Parameterisation, metadata["directions"]))


def texels_at(texture: Float[Tensor, "height width channels"], uv: Float[Tensor, "samples 2"]) -> Tensor:
    """The nearest ones. The texture repeats, and v runs down from its top row."""
    height, width = texture.shape[:2]
    return texture[(uv[:, 1] * height).floor().long() % height, (uv[:, 0] * width).floor().long() % width]
