"""The keys of a transforms file, and the plain checks of their values."""

import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError

from hardmine_nerf.captures.cameras import SPECIAL_CASES, TERMS
from hardmine_nerf.captures.not_numbers import lost_frames
from hardmine_nerf.captures.paths import MAX_PATH
from hardmine_nerf.captures.transforms.json_files import load_transforms
from hardmine_nerf.settings import InputError


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a valid number")
    return value


def _known_model(name: str) -> str:
    if (known := name.strip().upper()) not in {**TERMS, **SPECIAL_CASES}:
        raise ValueError(f"Input should be one of {', '.join(sorted({**TERMS, **SPECIAL_CASES}))}")
    return known


def _usable_path(path: str) -> str:
    if not path.strip() or "\0" in path or len(path) > MAX_PATH:
        raise ValueError(f"Input should be a path of 1 to {MAX_PATH} characters")
    return path


def _rows(value: Any) -> Any:
    """Some converters write a matrix as one list."""
    flat = isinstance(value, list) and len(value) in (12, 16)
    return [value[start : start + 4] for start in range(0, len(value), 4)] if flat else value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_boolean)]
Row = Annotated[list[float], Field(min_length=4, max_length=4)]
Matrix = Annotated[list[Row], Field(min_length=3, max_length=4), BeforeValidator(_rows)]
FilePath = Annotated[str, AfterValidator(_usable_path)]


class Intrinsics(BaseModel):
    """They may stand at the top of the file, in a frame, or in both. A null counts as left out."""

    model_config = ConfigDict(extra="allow")

    camera_model: Annotated[str, AfterValidator(_known_model)] | None = None
    is_fisheye: bool | None = None
    latlong: bool | None = None
    w: Positive | None = None
    h: Positive | None = None
    fl_x: Positive | None = None
    fl_y: Positive | None = None
    camera_angle_x: Positive | None = None
    camera_angle_y: Positive | None = None
    x_fov: Positive | None = None
    y_fov: Positive | None = None
    cx: Number | None = None
    cy: Number | None = None
    fisheye_crop_radius: Positive | None = None
    distortion_params: Annotated[list[Number], Field(max_length=16)] | None = None
    k0: Number | None = None
    k1: Number | None = None
    k2: Number | None = None
    k3: Number | None = None
    k4: Number | None = None
    k5: Number | None = None
    k6: Number | None = None
    p0: Number | None = None
    p1: Number | None = None
    p2: Number | None = None
    s0: Number | None = None
    s1: Number | None = None
    s2: Number | None = None
    s3: Number | None = None
    sx1: Number | None = None
    sy1: Number | None = None
    omega: Number | None = None
    alpha: Number | None = None
    beta: Number | None = None

    def stated(self) -> dict[str, Any]:
        values = vars(self)
        return {key: values[key] for key in self.model_fields_set & _INTRINSICS if values[key] is not None}


_INTRINSICS = set(Intrinsics.model_fields)


class FrameEntry(Intrinsics):
    file_path: FilePath
    transform_matrix: Matrix
    mask_path: FilePath | None = None
    depth_file_path: str | None = None
    depth_path: str | None = None
    """Instant-NGP's name for it."""


class TransformsFile(Intrinsics):
    frames: Annotated[list[FrameEntry], Field(fail_fast=True)]
    train_filenames: Annotated[list[FilePath], Field(fail_fast=True)] | None = None
    val_filenames: Annotated[list[FilePath], Field(fail_fast=True)] | None = None
    test_filenames: Annotated[list[FilePath], Field(fail_fast=True)] | None = None
    ply_file_path: str | None = None
    applied_transform: Matrix | None = None
    applied_scale: Annotated[Positive, Field(ge=1e-12, le=1e12)] | None = None
    aabb_scale: Annotated[Positive, Field(le=1e12)] | None = None
    orientation_override: Literal["pca", "up", "vertical", "none"] | None = None
    integer_depth_scale: Positive | None = None
    _places: list[int] = PrivateAttr()
    _lost: list[str] = PrivateAttr()

    def label(self, file: Path, index: int) -> str:
        return frame_label(file, self._places[index], self.frames[index].file_path)

    @property
    def not_numbers(self) -> list[str]:
        return self._lost


def read_checked(file: Path) -> TransformsFile:
    """Without the frames whose pose or camera is not a number."""
    meta = load_transforms(file)
    lost = {index: str(meta["frames"][index].get("file_path"))[:MAX_PATH] for index in lost_frames(meta)}
    places = [index for index in range(len(meta["frames"])) if index not in lost]
    try:
        checked = TransformsFile.model_validate({**meta, "frames": [meta["frames"][index] for index in places]})
    except ValidationError as error:
        raise InputError(_worded(file, meta, places, error.errors()[0])) from error
    checked._places, checked._lost = places, list(lost.values())
    return checked


def frame_label(file: Path, index: int, name: Any) -> str:
    return f"{file}: frame {index}" + (f" ({name[:200]})" if isinstance(name, str) else "")


def _worded(file: Path, meta: dict[str, Any], places: list[int], problem: Any) -> str:
    where, place = str(file), problem["loc"]
    if len(place) > 1 and place[0] == "frames":
        frame = meta["frames"][index := places[place[1]]]
        if not isinstance(frame, dict):
            return f'{file}: frame {index} must be an object with "file_path" and "transform_matrix"'
        where, place = frame_label(file, index, frame.get("file_path")), place[2:]
    key, value = place[0] if place else "a key", reprlib.repr(problem["input"])
    if problem["type"] == "missing":
        return f'{where} has no "{key}"'
    if key in ("transform_matrix", "applied_transform"):
        return f'{where}: "{key}" must be 4 x 4 numbers, or 3 x 4, but has {value}'
    requirement = problem["msg"].removeprefix("Value error, ").partition(", unable")[0].partition(" after valid")[0]
    return f'{where}: "{key}" must {requirement.partition("should ")[2] or requirement}, not {value}'
