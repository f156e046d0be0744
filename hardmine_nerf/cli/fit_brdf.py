"""`hardmine-nerf fit-brdf`: from a material to a tiny network, a shader and pictures."""

from pathlib import Path
from typing import Annotated

import tyro

from hardmine_nerf.brdf.settings import FitSettings, TextureChoices


def fit_brdf(
    material: tyro.conf.Positional[Path],
    settings: Annotated[FitSettings, tyro.conf.arg(name="")],
    output_dir: Path | None = None,
    overwrite: bool = False,
    maps: Annotated[TextureChoices, tyro.conf.arg(name="")] = TextureChoices(),  # noqa: B008  It is frozen.
) -> None:
    """Fits a network small enough for a shader to a material. Ctrl-C ends it early, and keeps the best so far.

    Args:
        material: An RGL .bsdf file, a folder of PBR textures, or one that is generated: brushed-metal,
            scratched-steel or coated-flakes.
        output_dir: Where the results go. Left out, a new folder in outputs/brdf.
        overwrite: Replace files in that folder even if they are not an earlier fit's.
    """
    from hardmine_nerf.brdf.samples import open_material
    from hardmine_nerf.cli.material_fits import fit_into

    folder = output_dir or _unused_folder(Path("outputs/brdf", material.resolve().stem))
    fit_into(folder, material.resolve().name, open_material(material, maps, print), settings, overwrite)


def _unused_folder(first: Path) -> Path:
    folder, number = first, 1
    while folder.exists():
        number += 1
        folder = first.with_name(f"{first.name}-{number}")
    return folder
