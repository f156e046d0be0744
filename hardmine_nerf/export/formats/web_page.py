"""A scene as one HTML file, made of the sources in page/."""

import base64
import html
import json
from importlib.resources import files
from string import Template

from hardmine_nerf.export.scene_file import SceneFile
from hardmine_nerf.radiance.scene import MIN_TRANSMITTANCE

_SHARED_SCRIPTS = ("page.js", "program.js", "controls.js")


def page_source(name: str) -> str:
    return (files("hardmine_nerf.export") / "page" / name).read_text("utf8")


def filled_page(name: str, scripts: tuple[str, ...], **parts: str) -> str:
    """`name` is text. The other `parts` of index.html are markup."""
    script = "\n".join(map(page_source, _SHARED_SCRIPTS + scripts))
    template = Template(page_source("index.html"))
    return template.substitute(parts, name=html.escape(name), style=page_source("style.css"), script=script)


def page_bytes(file: SceneFile) -> bytes:
    layout = file.header.layout
    # The levels are worked out here, as their sizes depend on float32's rounding.
    field = {
        "levels": [level._asdict() for level in layout.levels],
        "matrices": layout.density_mlp.shapes + layout.colour_mlp.shapes,
        "minTransmittance": MIN_TRANSMITTANCE,
    }
    page = filled_page(
        file.header.name,
        ("scene.js", "renderer.js", "main.js"),
        subject="scene",
        setting="in 3D",
        footer="Drag to turn. Scroll or pinch to zoom. Right-drag or use two fingers to move.",
        shader=page_source("march.glsl"),
        data=f'<script id="field" type="application/json">{json.dumps(field)}</script>\n'
        f'<script id="scene" type="application/octet-stream">{base64.b64encode(file.to_bytes()).decode()}</script>',
    )
    return page.encode()
