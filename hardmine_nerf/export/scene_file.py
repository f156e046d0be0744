"""The `.nerf` file. docs/formats.md describes it, and page/marched/scene.js reads it too."""

import io
import struct
import zlib
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from jaxtyping import Bool, Float
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from hardmine_nerf.export.compression.quantising import GRADES, QuantisedTable
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.settings import InputError

FORMAT_VERSION = 1
MAX_BYTES, MAX_ROWS, MAX_VIEWS = 256_000_000, 1 << 26, 512
MAGIC, _START = b"HMNF", struct.Struct("<4sI")
_MAP_RADII, _MAP_UNITS = 100, 1e5
"""A scene is on a map if it lies farther from its capture's origin than either."""
_TAN_HALF_FOVS, _PHOTOS = (2**-13, 2**7), "photos."
_UNTURNED = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

Number = Annotated[float, Field(ge=-1e12, le=1e12)]
Positive = Annotated[float, Field(ge=1e-12, le=1e12)]
Share = Annotated[float, Field(ge=0, le=1)]
Vector = tuple[Number, Number, Number]


class Header(BaseModel):
    """Lengths and directions are in scene coordinates, unless they say otherwise."""

    model_config = ConfigDict(frozen=True)

    name: Annotated[str, Field(max_length=1000)]
    num_levels: Annotated[int, Field(ge=1, le=32)]
    log2_hashmap_size: Annotated[int, Field(ge=8, le=24)]
    base_res: Annotated[int, Field(ge=2, le=1 << 16)]
    max_res: Annotated[int, Field(ge=2, le=1 << 16)]
    hidden_dim: Annotated[int, Field(ge=16, le=256, multiple_of=16)]
    colour_layers: Annotated[int, Field(ge=1, le=8)]
    contracted: bool
    step_size: Annotated[float, Field(ge=1e-4, le=1)]
    near: Annotated[float, Field(ge=0, le=1e3)]
    min_density: Annotated[float, Field(ge=0, le=1e7)]
    background: tuple[Share, Share, Share]
    rotation: tuple[Vector, Vector, Vector]
    centre: Vector
    scale: Positive
    """A point x of the capture is scale * rotation @ (x - centre) in the scene."""
    up: Vector
    position: Vector
    target: Vector
    slope: Annotated[float, Field(ge=1e-4, le=100)]
    """These three are the opening view. This is the tangent of half its angle, across the picture's shorter side."""
    ground: Number | None = None
    """Its height along `up`, if one was found."""
    has_capture_coordinates: bool = True
    """False once a map position has been left out."""

    @property
    def to_scene(self) -> Similarity:
        return Similarity(np.array(self.rotation), np.array(self.centre), self.scale)

    @property
    def is_georeferenced(self) -> bool:
        return bool(np.linalg.norm(self.centre) > min(_MAP_RADII / self.scale, _MAP_UNITS))

    def without_map_position(self) -> "Header":
        """The capture's units stay. So do its axes, unless up points away from its origin, as on the globe."""
        up = self.to_scene.rotation.T @ self.up
        tells_latitude = up @ self.centre > 0.9 * np.linalg.norm(self.centre)
        kept = {"scale": self.scale, "rotation": _UNTURNED if tells_latitude else self.rotation}
        return self.without_capture_coordinates().model_copy(update=kept)

    def without_capture_coordinates(self) -> "Header":
        nowhere = {"rotation": _UNTURNED, "centre": (0.0, 0.0, 0.0), "scale": 1.0, "has_capture_coordinates": False}
        return self.model_copy(update=nowhere)

    def showing(self, stage: Stage, position: Tensor, target: Tensor) -> "Header":
        view = {"up": stage.up, "position": position, "target": target}
        return self.model_copy(
            update={"ground": stage.ground} | {key: tuple(each.tolist()) for key, each in view.items()}
        )

    def in_coordinates(self, from_scene: Similarity) -> "Header":
        """They take the place of the capture's."""
        rotation, centre, scale = from_scene.inverse()
        frame = {"rotation": tuple(map(tuple, rotation.tolist())), "centre": tuple(centre.tolist()), "scale": scale}
        return self.without_capture_coordinates().model_copy(update=frame)

    def require_capture_coordinates(self) -> None:
        if not self.has_capture_coordinates:
            raise InputError(
                "--capture-coordinates: this .nerf file was written without them. Export from the run's config.yml"
            )

    @property
    def layout(self) -> FieldLayout:
        sizes = self.num_levels, self.log2_hashmap_size, self.base_res, self.max_res
        return FieldLayout(*sizes, self.hidden_dim, self.colour_layers)


class SceneFile(NamedTuple):
    header: Header
    table: QuantisedTable
    mlp_params: Float[Tensor, " params"]
    occupied: Bool[Tensor, "z y x"]
    poses: Float[Tensor, "views 3 4"]
    tan_half_fovs: Float[Tensor, "views 2"] | None = None
    """Half of each photo's width and height, over its focal length. A file of release 0.2.0 lacks them."""
    photos: dict[str, np.ndarray] | None = None
    """What a federated client adds about its photos. Their reader checks them."""

    def named(self, name: str) -> "SceneFile":
        return self._replace(header=self.header.model_copy(update={"name": name}))

    def stage(self) -> Stage:
        header = self.header
        stage = Stage.of(self.poses, header.slope, SceneSpace((0, 0, 0), 1, header.contracted))
        return stage._replace(up=stage.up.new_tensor(header.up), ground=header.ground)

    def to_bytes(self) -> bytes:
        multiples = self.table.multiples.numpy().ravel()
        folded = ((multiples << 1) ^ (multiples >> 7)).view(np.uint8)  # 0, -1, 1, -2 become 0, 1, 2, 3.
        arrays = {
            "header": np.frombuffer(self.header.model_dump_json().encode(), np.uint8),
            "grades": _packed(self.table.grades.numpy(), 2),
            "steps": self.table.steps.numpy(),
            # Two to a byte, as a Huffman code spends a whole bit on the likeliest symbol.
            "low_nibbles": _packed(folded & 15, 4),
            "high_nibbles": _packed(folded >> 4, 4),
            "mlp_params": self.mlp_params.half().numpy(),
            "occupied": _packed(self.occupied.byte().numpy().ravel(), 1).reshape(*self.occupied.shape[:2], -1),
            "poses": self.poses.float().numpy(),
        }
        if self.tan_half_fovs is not None:
            arrays["tan_half_fovs"] = self.tan_half_fovs.clamp(*_TAN_HALF_FOVS).half().numpy()
        arrays |= {_PHOTOS + name: each for name, each in (self.photos or {}).items()}
        deflate = zlib.compressobj(9, strategy=zlib.Z_RLE)
        body = safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in arrays.items()})
        return _START.pack(MAGIC, FORMAT_VERSION) + deflate.compress(body) + deflate.flush()


def _packed(values: np.ndarray, bits: int) -> np.ndarray:
    """The first lies in the lowest bits."""
    return np.bitwise_or.reduce(values.reshape(-1, 8 // bits).T << np.arange(0, 8, bits, dtype=np.uint8)[:, None])


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    return np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).ravel()


def has_scene_ending(path: Path | str) -> bool:
    return Path(path).suffix.lower() == ".nerf"


def read_scene_file(path: Path) -> SceneFile:
    try:
        with path.open("rb") as file:
            return read_scene(file, str(path))
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror})") from error


def read_scene(file: BinaryIO, name: str) -> SceneFile:
    """`name` is for the errors."""
    try:
        start, body = file.read(_START.size), b""
        if len(start) < _START.size or not start.startswith(MAGIC):
            raise InputError(f"{name} is not a scene that `hardmine-nerf export` wrote")
        if (version := _START.unpack(start)[1]) > FORMAT_VERSION:
            raise InputError(f"{name} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade it")
        inflate, size = zlib.decompressobj(), file.seek(0, io.SEEK_END)
        if size <= MAX_BYTES:
            file.seek(_START.size)
            body = inflate.decompress(file.read(), MAX_BYTES + 1)
        if max(size, len(body)) > MAX_BYTES:
            raise InputError(f"{name} holds more than {MAX_BYTES // 10**6} MB, which is the limit for a scene")
        if not inflate.eof:
            raise ValueError("it ends early")
        return _parse(safetensors.numpy.load(body))
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{name} is damaged (its header's {first['loc']}: {first['msg']})") from error
    except (ValueError, KeyError, TypeError, zlib.error, safetensors.SafetensorError) as error:
        raise InputError(f"{name} is truncated or damaged ({error})") from error


def _parse(arrays: dict[str, np.ndarray]) -> SceneFile:
    def take(name: str, dtype: type, *shape: int) -> np.ndarray:
        array = arrays[name]
        if array.dtype != dtype or array.shape != shape or not (np.abs(array.astype(np.float32)) < 1e9).all():
            raise ValueError(f"{name} must be {list(shape)} finite values of {np.dtype(dtype)}")
        return array

    header = Header.model_validate_json(arrays["header"].tobytes())
    layout, rotation = header.layout, np.array(header.rotation)
    side, views = (arrays[name].shape[0] if arrays[name].ndim else 0 for name in ("occupied", "poses"))
    for holds, requirement in (
        (layout.table_rows <= MAX_ROWS, f"its table may have at most {MAX_ROWS:,} rows"),
        (header.base_res <= header.max_res, "its levels must grow"),
        (side in (64, 128, 256), "its occupancy grid must have a side of 64, 128 or 256"),
        (1 <= views <= MAX_VIEWS, f"it must have 1 to {MAX_VIEWS} cameras"),
        (np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3), "its rotation must be one"),
        (abs(np.linalg.norm(header.up) - 1) < 1e-3 and header.position != header.target, "it must have a view"),
    ):
        if not holds:
            raise ValueError(requirement)
    grades = _unpacked(take("grades", np.uint8, layout.table_rows // 4), 2)
    pairs = int(np.count_nonzero(grades)) * FEATURES // 2
    low, high = (_unpacked(take(name, np.uint8, pairs), 4) for name in ("low_nibbles", "high_nibbles"))
    folded = low | high << 4
    multiples = ((folded >> 1).view(np.int8) ^ -(folded & 1).view(np.int8)).reshape(-1, FEATURES)
    table = grades, take("steps", np.float32, layout.num_levels, GRADES - 1), multiples
    occupied = _unpacked(take("occupied", np.uint8, side, side, side // 8), 1).reshape((side,) * 3)
    tan_half_fovs = None
    if "tan_half_fovs" in arrays:
        tan_half_fovs = torch.tensor(take("tan_half_fovs", np.float16, views, 2)).float().clamp(*_TAN_HALF_FOVS)
    return SceneFile(
        header,
        QuantisedTable(*map(torch.tensor, table)),
        torch.tensor(take("mlp_params", np.float16, layout.num_mlp_params)).float(),
        torch.tensor(occupied) > 0,
        torch.tensor(take("poses", np.float32, views, 3, 4)),
        tan_half_fovs,
        {name.removeprefix(_PHOTOS): each for name, each in arrays.items() if name.startswith(_PHOTOS)},
    )
