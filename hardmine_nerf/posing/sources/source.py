"""One file of the sources."""

from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    path: Path
    origin: str
    """Its name within what the user named. It may be stored, as it doesn't tell where that was."""
    label: str
    """For messages. A file from a zip is named by the zip, and not by where it was unpacked."""

    def within(self, path: Path) -> "Source":
        """Of a file in this folder."""
        name = path.relative_to(self.path).as_posix()
        return Source(path, f"{self.origin}/{name}".lstrip("/"), str(Path(self.label) / name))
