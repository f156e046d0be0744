"""A run that Nerfstudio is opening from its config.yml."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from nerfstudio.engine.trainer import TrainerConfig

from hardmine_nerf import checkpoints
from hardmine_nerf.settings import InputError


class StoredRun(NamedTuple):
    config: TrainerConfig
    tool: Any
    """The flags of the command that opens it, or None for a program."""
    capture: Path | None
    """Its own, which `ns-render dataset --data` then replaces in the config."""

    def check_checkpoint(self) -> dict[str, Any]:
        """Picks and verifies the one that Nerfstudio is about to load. Gives its records of the capture."""
        config, folder = self.config, self.config.get_checkpoint_dir()
        if not config.get_base_dir().exists():
            raise InputError(
                f"The run is no longer at {config.get_base_dir()}. "
                f"Keep config.yml beside its {config.relative_model_dir} folder"
            )
        config.load_step = checkpoints.find_step(folder, config.load_step)
        state = checkpoints.load(checkpoints.path_of(folder, config.load_step), mmap=True)
        return deepcopy({key: state[key] for key in ("filming", "capture")})
