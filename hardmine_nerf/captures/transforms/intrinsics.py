"""Makes a frame's camera from the keys of a transforms file. A frame's own keys override those at the top."""

import math
import re
from collections.abc import Callable
from typing import Any

from hardmine_nerf.captures.cameras import SPECIAL_CASES, TERMS, Camera, make_camera
from hardmine_nerf.captures.images import Size, is_rescale
from hardmine_nerf.captures.transforms.schema import Intrinsics
from hardmine_nerf.settings import InputError

_ALL_TERMS = {name for names in TERMS.values() for name in names}
_ABOUT_RAYS = re.compile(
    r"^(f[xy]?|fl|k\d*|[ps]\d+|s[xyk]\w?|sk_[xy]|c_[xy]|pp[xy]?|xi|width|height|ndc|equirectangular|orthographic)$|"
    r"focal|fov|skew|dist(ortion|_?coef)|intrinsic|principal|camera_(matrix|type)|projection|ftheta|fisheye|"
    r"rolling_shutter|transform_matrix_|shift_[xy]|aperture_size|pixel_aspect|mask",
    re.IGNORECASE,
)
"""Keys that other tools describe rays with."""
_MOST_PIXEL_ASPECT = 1.1
"""That two fields of view may imply. Blender's angle_y is its sensor's, whatever the shape of the render."""


def frame_camera(
    where: str, top: dict[str, Any], own: dict[str, Any], photo_size: Callable[[], Size]
) -> tuple[Camera, set[str]]:
    """Also gives the keys that were stated, would change the rays, and are not used."""
    size = _size({**top, **own}, photo_size)
    top = _rescaled(top, size)
    keys = {**top, **own}
    model = _model(own) or _model(top) or "OPENCV"
    terms, unused = _terms(where, model, top, own)
    if model == "OPENCV" and (terms.get("k5") or terms.get("k6")):
        model = "FULL_OPENCV"
    unused |= {name for name, value in terms.items() if value and name not in TERMS[model]}

    own_fx = _focal(where, own, "x", size[0], model)
    fx = own_fx or _focal(where, top, "x", size[0], model)
    # A frame that zooms leaves the top's vertical field of view behind.
    from_top = not own.keys() & {"fl_y", "y_fov", "camera_angle_y"} and ("fl_y" in top or not own_fx)
    source = top if from_top else own
    fy = _focal(where, source, "y", size[1], model)
    if model == "EQUIRECTANGULAR":
        fx, fy = fx or size[0] / 2, fy or size[1]
    elif fx and fy and "fl_y" not in source and max(fx / fy, fy / fx) > _MOST_PIXEL_ASPECT:
        fy, unused = fx, unused | {"y_fov" if "y_fov" in source else "camera_angle_y"}
    if not (focal := fx or fy):
        raise InputError(f'{where} has no focal length. Give "fl_x" or "camera_angle_x", in the frame or at the top')

    centre = {"cx": keys.get("cx", size[0] / 2), "cy": keys.get("cy", size[1] / 2)}
    camera = make_camera(where, model, size, {**terms, **centre, "fl_x": focal, "fl_y": fy or focal})
    return camera._replace(lit_radius=keys.get("fisheye_crop_radius") if "FISHEYE" in model else None), unused


def foreign_keys(entry: Intrinsics) -> set[str]:
    """Those that we don't know, but which look as if they changed the rays."""
    return {key for key, value in (entry.model_extra or {}).items() if _ABOUT_RAYS.search(key) and _is_set(value)}


def _is_set(value: Any) -> bool:
    return any(value) if isinstance(value, list) else bool(value)


def _size(keys: dict[str, Any], photo_size: Callable[[], Size]) -> Size:
    if "w" in keys and "h" in keys:
        return round(keys["w"]), round(keys["h"])
    width, height = photo_size()
    scale = min(keys["w"] / width if "w" in keys else keys.get("h", height) / height, 1e9)
    return round(width * scale), round(height * scale)


def _rescaled(top: dict[str, Any], size: Size) -> dict[str, Any]:
    """The top's pixels are of its own size, of which a frame may state a rescale."""
    stated = round(top.get("w", size[0])), round(top.get("h", size[1]))
    if stated == size or min(*stated, *size) < 1 or not ({"w", "h"} <= top.keys() and is_rescale(size, stated)):
        return top
    across, down = size[0] / stated[0], size[1] / stated[1]
    scales = {"fl_x": across, "cx": across, "fisheye_crop_radius": across, "fl_y": down, "cy": down}
    return {key: value * scales[key] if key in scales else value for key, value in top.items()}


def _model(keys: dict[str, Any]) -> str | None:
    named = keys.get("camera_model")
    named = SPECIAL_CASES.get(named or "", named)
    if named not in (None, "OPENCV"):
        return named
    if keys.get("is_fisheye") or keys.get("latlong"):
        return "OPENCV_FISHEYE" if keys.get("is_fisheye") else "EQUIRECTANGULAR"
    return named or ("OPENCV" if "is_fisheye" in keys else None)


def _terms(where: str, model: str, *levels: dict[str, Any]) -> tuple[dict[str, float], set[str]]:
    terms, overruled = {}, set()
    for keys in levels:
        named, listed = {name: keys[name] for name in _ALL_TERMS & keys.keys()}, keys.get("distortion_params") or []
        if any(listed) and not TERMS[model]:
            overruled.add("distortion_params")
        elif any(listed) and len(listed) != len(TERMS[model]):
            names = ", ".join(TERMS[model])
            raise InputError(f'{where}: "distortion_params" of {model} must be [{names}], not {listed}')
        by_place = dict(zip(TERMS[model], listed, strict=False))
        overruled |= {name for name, value in named.items() if value and by_place.get(name, value) != value}
        terms.update({**named, **by_place})
    return terms, overruled


def _focal(where: str, keys: dict[str, Any], axis: str, side: int, model: str) -> float | None:
    if f"fl_{axis}" in keys or model == "EQUIRECTANGULAR":
        return keys.get(f"fl_{axis}")
    for key, half_turn, unit in ((f"{axis}_fov", 180, "degrees"), (f"camera_angle_{axis}", math.pi, "radians")):
        if key in keys:
            if not 1e-4 <= keys[key] / half_turn <= 0.98:
                allowed = f"from {1e-4 * half_turn:.2g} to {0.98 * half_turn:.3g} {unit}"
                raise InputError(f'{where}: "{key}" must be {allowed}, not {keys[key]:g}')
            return side / 2 / math.tan(keys[key] / half_turn * math.pi / 2)
    return None
