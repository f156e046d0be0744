"""What an image's name says that it holds, in the namings of the texture libraries, tools and engines."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

Convention = Literal["opengl", "directx"]

_WORDS = {
    "o": ("occlusion", "ambientocclusion", "ao"),
    "r": ("roughness", "rough"),
    "m": ("metalness", "metallic", "metal"),
    "s": ("smoothness", "glossiness", "gloss"),
}
_ROLES = {"r": "roughness", "m": "metalness", "s": "smoothness"}
_NORMALS = ("normal", "normals", "nor", "nrm", "norm")
_CONVENTIONS: dict[str, Convention] = {"gl": "opengl", "opengl": "opengl", "dx": "directx", "directx": "directx"}
_SIZE = r"\d+k|\d+x\d+|128|256|512|1024|2048|4096|8192|png|jpe?g|tga|tiff?|exr|(8|16|32)bits?"
_NEW_WORD = r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Z][a-z])"
_NO_MEANING = r"\d+|map|tex|texture|srgb|linear|raw|gl"


class Meaning(NamedTuple):
    channels: dict[str, str]
    """Of each map in the image. A grey image's is empty."""
    rank: int = 0
    """Of two images for one map, the one with the lower rank is used."""
    convention: Convention | None = None


class Name(NamedTuple):
    material: str
    """What comes before the words for the map."""
    words: str
    meaning: Meaning
    whole: str
    """Without size and format, so that it is the same for one map at several resolutions."""


def _packed(order: str) -> Meaning:
    return Meaning({_ROLES[each]: channel for each, channel in zip(order, "rgb", strict=True) if each in _ROLES}, 2)


def _vocabulary() -> dict[str, Meaning]:
    colours = ("basecolor", "basecolour", "color", "colour", "col", "albedo", "albedotransparency", "basemap", "bc")
    known = dict.fromkeys(colours, Meaning({"base_color": "rgb"}))
    known |= dict.fromkeys(("diffuse", "diff", "d"), Meaning({"base_color": "rgb"}, 1))
    for letter, role in _ROLES.items():
        known |= dict.fromkeys(_WORDS[letter], Meaning({role: ""}, int(letter == "s")))
    known |= {letter: Meaning({_ROLES[letter]: ""}, 3) for letter in "rm"}
    for word in _NORMALS:
        known[word] = Meaning({"normal": "rgb"}, 2)
        for mark, convention in _CONVENTIONS.items():
            known[word + mark] = Meaning({"normal": "rgb"}, int(convention == "directx"), convention)
    known["n"] = Meaning({"normal": "rgb"}, 3)
    for order in ("orm", "rmo", "mro", "omr"):
        letters = (order.replace("o", occlusion) for occlusion in ("o", "a", "ao"))
        spelt = (a + b + c for a in _WORDS[order[0]] for b in _WORDS[order[1]] for c in _WORDS[order[2]])
        known |= dict.fromkeys((*letters, *spelt), _packed(order))
    for metal in _WORDS["m"]:
        for rough in _WORDS["r"]:  # glTF's channels, whichever word comes first.
            known[metal + rough] = known[rough + metal] = _packed("orm")
        for smooth in _WORDS["s"]:
            known[metal + smooth] = known["maskmap"] = Meaning({"metalness": "r", "smoothness": "a"}, 2)
    return known


_VOCABULARY = _vocabulary()


def read_name(file: Path, material: str = "") -> Name | None:
    """By its longest known ending. The words of `material` are not taken for a map's, as in rusty_metal_rough."""
    parts = [part for part in re.split(r"[\W_]+", file.stem) if not re.fullmatch(_SIZE, part.lower())]
    words = [word.lower() for part in parts for word in re.split(_NEW_WORD, part) if word]
    whole = "".join(words)
    first = next((count for count in range(len(words) + 1) if "".join(words[:count]) == material), 0)
    for end in range(len(words), first, -1):
        for start in range(first, end):
            ending = "".join(words[start:end])
            if ending in _VOCABULARY and (start > 0 or len(ending) > 1):
                return Name("".join(words[:start]), ending, _VOCABULARY[ending], whole)
        if not re.fullmatch(_NO_MEANING, words[end - 1]):
            break
    return None


def is_unreals(file: Path, name: Name) -> bool:
    return file.name.startswith("T_") or name.words == "n"
