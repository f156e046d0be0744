"""The keys of a transforms file, and the plain checks of their values."""

import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hardmine_nerf.captures.cameras import SPECIAL_CASES, TERMS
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


def read_checked(file: Path) -> TransformsFile:
    meta = load_transforms(file)
    try:
        return TransformsFile.model_validate(meta)
    except ValidationError as error:
        raise InputError(_worded(file, meta, error.errors()[0])) from error


def frame_label(file: Path, index: int, name: Any) -> str:
    return f"{file}: frame {index}" + (f" ({name[:200]})" if isinstance(name, str) else "")


def _worded(file: Path, meta: dict[str, Any], problem: Any) -> str:
    where, place = str(file), problem["loc"]
    if len(place) > 1 and place[0] == "frames":
        frame = meta["frames"][place[1]]
        if not isinstance(frame, dict):
            return f'{file}: frame {place[1]} must be an object with "file_path" and "transform_matrix"'
        where, place = frame_label(file, place[1], frame.get("file_path")), place[2:]
    key, value = place[0] if place else "a key", reprlib.repr(problem["input"])
    if problem["type"] == "missing":
        return f'{where} has no "{key}"'
    if key in ("transform_matrix", "applied_transform"):
        return f'{where}: "{key}" must be 4 x 4 numbers, or 3 x 4, but has {value}'
    requirement = problem["msg"].removeprefix("Value error, ").partition(", unable")[0].partition(" after valid")[0]
    return f'{where}: "{key}" must {requirement.partition("should ")[2] or requirement}, not {value}'
