"""A fitted material on a lit sphere, as one HTML file."""

import base64
import json

from hardmine_nerf.brdf.engine import EngineFiles
from hardmine_nerf.export.formats.web_page import filled_page, page_source

_SLIDERS = """<form>
<label>Light: around <input type="range" name="around" min="-180" max="180" value="-35"></label>
<label>above <input type="range" name="above" min="-90" max="90" value="35"></label>
</form>"""


def material_page(name: str, files: EngineFiles) -> bytes:
    textures = json.dumps([base64.b64encode(texture).decode() for texture in files.textures])
    page = filled_page(
        name,
        ("material.js",),
        subject="material",
        setting="on a sphere",
        footer=_SLIDERS,
        shader=f"#version 300 es\n{files.shader}\n{page_source('sphere.glsl')}",
        data=f'<script id="textures" type="application/json">{textures}</script>',
    )
    return page.encode(errors="replace")
