"""What `mapping` and `colmap_process` agree on. Neither may import the other."""

from typing import NamedTuple

IMAGES, DATABASE, MAPPED = "images", "database.db", "mapped"
"""In the work folder. The last is the largest model, if there is any."""
PROGRESS = "progress: "
"""Starts a line of the process's output. A list in JSON follows: the stage, the work done, and its total."""


class Request(NamedTuple):
    cameras: list[list[str]]
    """The images' names, in groups that share their intrinsics."""
    pairs: list[tuple[str, str]]
    """The images to match."""
    threads: int

    @property
    def names(self) -> list[str]:
        return sorted(name for group in self.cameras for name in group)
