"""A scene as one HTML file, made of the sources in page/."""

import base64
import html
import json
from importlib.resources import files
from string import Template

from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.radiance.scene import MIN_TRANSMITTANCE

_SCRIPTS = ("program.js", "scene.js", "renderer.js", "controls.js", "main.js")


def page_source(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf8")


def page_bytes(file: SceneFile) -> bytes:
    layout = file.header.layout
    # The levels are worked out here, as their sizes depend on float32's rounding.
    field = {
        "levels": [level._asdict() for level in layout.levels],
        "matrices": layout.density_mlp.shapes + layout.colour_mlp.shapes,
        "minTransmittance": MIN_TRANSMITTANCE,
    }
    page = Template(page_source("index.html")).substitute(
        name=html.escape(file.header.name),
        style=page_source("style.css"),
        shader=page_source("march.glsl"),
        script="\n".join(map(page_source, _SCRIPTS)),
        field=json.dumps(field),
        scene=base64.b64encode(file.to_bytes()).decode(),
    )
    return page.encode()
