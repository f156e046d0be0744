"""A fitted material on a lit sphere, as one HTML file."""

import base64
import html
import json
from string import Template

from hardmine_nerf.brdf.engine import EngineFiles
from hardmine_nerf.export.web_page import page_source

_SCRIPTS = ("program.js", "controls.js", "material.js")


def material_page(name: str, files: EngineFiles) -> bytes:
    page = Template(page_source("material.html")).substitute(
        name=html.escape(name),
        style=page_source("style.css"),
        shader=f"#version 300 es\n{files.shader}\n{page_source('sphere.glsl')}",
        script="\n".join(map(page_source, _SCRIPTS)),
        textures=json.dumps([base64.b64encode(texture).decode() for texture in files.textures]),
    )
    return page.encode(errors="replace")
