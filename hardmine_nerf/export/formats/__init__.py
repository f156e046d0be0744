"""One file for each format that `hardmine-nerf export` writes.

Its `FORMAT` gives the command its flags, so it imports torch only inside functions, and help comes at once.
"""

from importlib import import_module

from hardmine_nerf.export.formats.interface import Format

MODULES = [
    "page",
    "ply",
    "spz",
    "mp4",
    "png",
    "glb",
    "obj",
    "stl",
    "nerf",
]


def formats_by_ending() -> dict[str, Format]:
    formats = [import_module(f"{__name__}.{module}").FORMAT for module in MODULES]
    return {each.ending: each for each in formats}
