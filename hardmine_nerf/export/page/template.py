"""Puts a page together: one HTML file that needs no other."""

import base64
import html
import io
import json
import zlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

ORBIT_HELP = (
    "Drag or use the arrow keys to turn. Scroll, pinch or press + and - to zoom. "
    "Use two fingers or hold Shift to move. R resets, and H shows this."
)
WALK_HELP = (
    "Drag or use the arrow keys to look around. Scroll, pinch or press W, A, S and D to walk. "
    "Use two fingers or hold Shift to step aside. R resets, and H shows this."
)
_COMMON_SCRIPTS = ("vectors", "bytes", "webgl", "controls", "orbit", "page")


class Poster(NamedTuple):
    """The opening view, which shows at once, and without JavaScript."""

    colours: Float[np.ndarray, "side side 3"]
    span: float
    """Its side, in shorter sides of the window."""

    def base64(self) -> str:
        Image.fromarray((255 * self.colours.clip(0, 1)).round().astype(np.uint8)).save(file := io.BytesIO(), "jpeg")
        return base64.b64encode(file.getvalue()).decode()


def page_source(*names: str) -> str:
    return "\n".join((files("hardmine_nerf.export.page") / name).read_text("utf8") for name in names)


def filled_page(
    name: str,
    poster: Poster,
    background: Sequence[float],
    *,
    scripts: Sequence[str],
    settings: Mapping[str, Any],
    parts: Mapping[str, str],
    help_text: str,
    form: str = "",
) -> bytes:
    """`name` is the only thing that a user may have written. The `scripts` read `parts` with textOf()."""
    code = page_source(*(f"common/{each}.js" for each in _COMMON_SCRIPTS), *scripts)
    texts = {"code": code, "settings": json.dumps(settings, separators=(",", ":")), **parts}
    page = Template(page_source("common/index.html")).substitute(
        name=html.escape(name),
        style=page_source("common/style.css"),
        background="rgb({:.0%} {:.0%} {:.0%})".format(*background),
        guard=page_source("common/guard.js"),
        checksum=zlib.adler32("".join(texts.values()).encode()),
        poster=poster.base64(),
        poster_span=round(100 * poster.span),
        help=help_text,
        form=form,
        scripts="\n".join(
            f'<script data-part="{part}" type="text/{"javascript" if part == "code" else "plain"}">{text}</script>'
            for part, text in texts.items()
        ),
    )
    return page.encode(errors="replace")
