"""What a scan's folder notes of its work, so that a repeat can go on from it."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from hardmine_nerf.files import write_files
from hardmine_nerf.posing.layout import SCAN
from hardmine_nerf.scanning.schedule import Schedule
from hardmine_nerf.scanning.verdict import Evidence, StageWarning
from hardmine_nerf.settings import InputError

_FILE = f"{SCAN}/record.json"
_Name = Annotated[str, Field(pattern=r"^[^./\\:][^/\\:]*$")]
"""Of an entry in the folder. A record that was passed on can't lead out of it."""


class Record(BaseModel):
    format: Literal[1] = 1
    name: _Name
    fingerprint: str
    own_capture: _Name | None = None
    """The folder that the poses go to, unless the source had them."""
    given_capture: str | None = None
    """Where a source with poses was last seen."""
    minutes: float | None = None
    """As last asked for."""
    timestamp: _Name | None = None
    """The run's."""
    schedule: Schedule | None = None
    trained: tuple[float, str | None] | None = None
    """The time limit that the field has reached, and the `given_capture` that its config.yml names."""
    digests: dict[_Name, list[str]] = {}
    """Of each result. While one is being replaced, the new one's comes first and the old one's follows."""
    made_with: str | None = None
    """The schedule and the options that the results are finished for."""
    offered: int | None = None
    """The photos whose poses were looked for."""
    warnings: dict[str, list[StageWarning]] = {}
    """By their stage."""
    evidence: Evidence | None = None

    @staticmethod
    def read(folder: Path) -> "Record | None":
        path = folder / _FILE
        try:
            return Record.model_validate(json.loads(path.read_bytes())) if path.is_file() else None
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or from a newer hardmine-nerf. Choose another --output-dir"
            ) from error

    def write(self, folder: Path) -> None:
        write_files(folder, {_FILE: json.dumps(self.model_dump(), indent=1).encode()})
