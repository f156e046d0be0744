"""Where a client keeps its training state, on its own machine."""

import hashlib
import platform
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hardmine_nerf import checkpoints


def folder_on_cluster(run_folder: Path, run_id: int) -> Path:
    """A node serves many runs, and their names repeat. So does the random `run_id`, but only in a copy of its run."""
    digest = hashlib.sha256(repr((platform.node(), str(run_folder.resolve()), run_id)).encode()).hexdigest()
    return Path("~/.local/state/hardmine-nerf", "-".join([*run_folder.parts[-3:], digest[:16]]))


class ClientStates:
    """One client's, under the folder that the coordinator names for all."""

    def __init__(self, client: int) -> None:
        self._client, self._latest = client, list[Path]()

    def load(self, folder: Path, round: int) -> dict[str, Any] | None:
        """The last that was saved by that round, if any."""
        own = self._own(folder)
        self._latest = [checkpoints.path_of(own, each) for each in checkpoints.saved_steps(own) if each <= round][-1:]
        return checkpoints.load(self._latest[0]) if self._latest else None

    def save(self, folder: Path, round: int, state: dict[str, Any]) -> str | None:
        """Says why, if it can't. Its own state before this one stays, in case the coordinator dies before it saves."""
        own = self._own(folder)
        try:
            checkpoints.save(own, round, state, keep_older=True)
            self._latest = list(dict.fromkeys([*self._latest, checkpoints.path_of(own, round)]))[-2:]
            for each in checkpoints.saved_steps(own):
                if (path := checkpoints.path_of(own, each)) not in self._latest:
                    path.unlink()
        except OSError as error:
            return f"it can't write to {own} ({error})"
        return None

    def discard(self, folder: Path) -> None:
        shutil.rmtree(self._own(folder).parent, ignore_errors=True)
        with suppress(OSError):  # The last client to go finds it empty.
            folder.expanduser().rmdir()

    def _own(self, folder: Path) -> Path:
        return folder.expanduser() / str(self._client) / "state"
