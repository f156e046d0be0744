"""Times a run's mesh, and measures how many of the training pixels' rays hit it near the field's depth."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tyro
from mesh_measures import is_solid, rays_met, read_mesh
from results_page import OUTPUTS, publish

from hardmine_nerf.cli.export_sources import open_source
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.export.mesh.views import views_of_cameras


def main(config: tyro.conf.Positional[Path], subject: bool = False, output_dir: Path = OUTPUTS) -> None:
    """Args:
    config: Of a finished run.
    subject: Export the subject alone.
    output_dir: Where the results page and its records go. docs updates the manual's.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path, start = Path(scratch, "scene.glb"), time.perf_counter()
        flags = ["--capture-coordinates", *["--subject"] * subject]
        subprocess.run(["hardmine-nerf", "export", str(config), "--output", str(path), *flags], check=True)
        figures: dict[str, Any] = {"time": time.perf_counter() - start, "megabytes": path.stat().st_size / 1e6}
        mesh = read_mesh(path)
    run = open_trained_run(config)
    cameras = [view.camera for view in views_of_cameras(run.training_cameras, run.scene.space, sys.maxsize)]
    met = None if subject else rays_met(mesh, open_source(config, SceneOptions()).field(), cameras)
    figures.update(triangles=len(mesh.faces), closed=is_solid(mesh) if subject else False, met=met)
    print(figures)
    publish(output_dir, "meshes", {"scene": run.name, "subject": subject}, figures)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
