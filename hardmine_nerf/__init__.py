"""Fast radiance-field training for Nerfstudio, on a CPU too."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hardmine_nerf.export.loaded import LoadedScene


def load_scene(path: PathLike[str] | str) -> "LoadedScene":
    """Opens a `.nerf` file, without Nerfstudio. One that can't be used raises a ValueError that says why."""
    from hardmine_nerf.export.loaded import LoadedScene  # Here, as torch takes seconds to import.

    return LoadedScene(path)
