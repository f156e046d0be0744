"""Fits a material with a progress bar, and writes all its results."""

import io
import json
import signal
from dataclasses import asdict
from pathlib import Path

from rich.progress import Progress

from hardmine_nerf.brdf.engine import engine_files
from hardmine_nerf.brdf.fitting import Data, Reading, choose_kernels, fit
from hardmine_nerf.brdf.glsl import write_glsl
from hardmine_nerf.brdf.neural import bake
from hardmine_nerf.brdf.pictures import compare, plot_losses
from hardmine_nerf.brdf.samples import Material
from hardmine_nerf.brdf.settings import FitSettings
from hardmine_nerf.export.material_page import material_page
from hardmine_nerf.files import OwnFiles, require_writable
from hardmine_nerf.settings import InputError

_LEAST_BYTES = 1 << 15
"""Of the largest result."""
_RESULTS = (
    "weights.safetensors",
    "brdf.glsl",
    "material.glsl",
    "material.html",
    "sphere.png",
    "losses.png",
    "metrics.json",
)
_TEXTURES = ("latents0.png", "latents1.png", "latents2.png")


def fit_into(folder: Path, name: str, material: Material, settings: FitSettings, overwrite: bool = False) -> None:
    try:
        require_writable(folder, _LEAST_BYTES)  # Now, so that no fit is lost to a folder that can't be written.
    except InputError as error:
        raise InputError(f"--output-dir {error}") from error
    own = OwnFiles(folder, overwrite)
    own.require_replaceable(_RESULTS + _TEXTURES * (material.attributes is not None))
    folder.mkdir(parents=True, exist_ok=True)  # So that a second fit takes another.
    print("Drawing samples of the material. The first time, compiling the kernels takes some seconds more.", flush=True)
    data, layout = Data.of(material, settings), settings.layout(material.attributes is not None)
    kernels, interrupted = choose_kernels(layout, settings, data.pool, print), list[int]()
    handler = signal.signal(signal.SIGINT, lambda number, _: interrupted.append(number))
    with Progress() as progress:
        task = progress.add_task("Training", total=1)

        def watch(reading: Reading) -> bool:
            state = f"{len(reading.numbers)} member(s), best loss {min(reading.losses):.4f}"
            progress.update(task, completed=reading.progress, description=state)
            return bool(interrupted)

        try:
            members, loss, seconds, steps, evaluations, history = fit(settings, kernels, data, on_reading=watch)
        finally:
            signal.signal(signal.SIGINT, handler)

    brdf = bake(layout, members.values[members.leader], material, settings.directions)
    (flip, picture, exposure), engine = compare(material, brdf), engine_files(brdf)
    sphere, plot = io.BytesIO(), io.BytesIO()
    picture.save(sphere, "png")
    plot_losses(history, int(members.numbers[members.leader]), plot)
    metrics = {"loss": loss, "flip": flip, "seconds": seconds, "steps": steps, "evaluations": evaluations}
    if engine.textures:
        metrics["flip_with_textures"] = compare(material, engine.rounded).flip
    used = asdict(settings) | settings.regime._asdict() | {"learning_rate": settings.first_rate(layout.textured)}
    results = {
        "weights.safetensors": brdf.to_bytes(),
        "brdf.glsl": write_glsl(brdf).encode(),
        "material.glsl": engine.shader.encode(),
        **{f"latents{index}.png": texture for index, texture in enumerate(engine.textures)},
        "material.html": material_page(name, engine, exposure),
        "sphere.png": sphere.getvalue(),
        "losses.png": plot.getvalue(),
        "metrics.json": json.dumps({**metrics, "backend": kernels.name, "settings": used}, indent=1).encode(),
    }
    own.write(results)
    print(f"Held-out loss {loss:.4f} and HDR FLIP {flip:.4f}, after {seconds:.1f} s. The results are in {folder}.")
