"""Refined splats, kept in a run's folder: one safetensors file for each limit on their number.

Those of the subject alone have files of their own.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open

from hardmine_nerf.files import replacing
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget

FORMAT = 1
_KEY = "hardmine-nerf splats"
_STEMS = {False: "splats", True: "subject"}


class Refined(NamedTuple):
    splats: Splats
    """In the field's world. The backdrop, or a subject's lining, comes last."""
    backdrop_size: int
    max_splats: int
    budget: Budget
    field: str
    """The digest of the field that they were made from."""
    of_subject: bool = False


def field_digest(scene: Scene) -> str:
    return hashlib.sha256(scene.field.table.detach().cpu().contiguous().numpy().data).hexdigest()


def path_of(folder: Path, max_splats: int, of_subject: bool = False) -> Path:
    return folder / f"{_STEMS[of_subject]}-{max_splats}.safetensors"


def save(refined: Refined, folder: Path) -> None:
    budget = {name: getattr(refined.budget, name) for name in ("max_steps", "max_seconds", "steps", "seconds")}
    header = {name: getattr(refined, name) for name in ("backdrop_size", "max_splats", "field")}
    tensors = {name: part.contiguous() for name, part in refined.splats._asdict().items()}
    with replacing(path_of(folder, refined.max_splats, refined.of_subject)) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {_KEY: json.dumps({"format": FORMAT, **header, **budget})}))


def load(path: Path) -> Refined:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[_KEY])
            if header["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer hardmine-nerf. Upgrade, or move the file away")
            splats = Splats(*(file.get_tensor(name).float() for name in Splats._fields))
        splats.check_shapes()
        if not all(part.isfinite().all() for part in splats):
            raise ValueError("it holds values that are not numbers")
        max_steps, max_seconds = header["max_steps"], header["max_seconds"]
        budget = Budget(
            max_steps and int(max_steps),
            max_seconds and float(max_seconds),
            int(header["steps"]),
            float(header["seconds"]),
        )
        sizes = int(header["backdrop_size"]), int(header["max_splats"])
        return Refined(splats, *sizes, budget, header["field"], path.name.startswith(_STEMS[True]))
    except InputError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, and the splats are made anew") from error


def find(folder: Path, field: str, max_splats: int | None, of_subject: bool = False) -> Refined | None:
    """Of this field: those with the highest limit within `max_splats`, or without one, the latest."""
    files = folder.glob(f"{_STEMS[of_subject]}-*.safetensors")
    paths = {int(end): path for path in files if (end := path.stem.partition("-")[2]).isdecimal()}
    if max_splats is None:
        limits = sorted(paths, key=lambda limit: paths[limit].stat().st_mtime, reverse=True)
    else:
        limits = sorted((limit for limit in paths if limit <= max_splats), reverse=True)
    return next((each for limit in limits if (each := load(paths[limit])).field == field), None)
