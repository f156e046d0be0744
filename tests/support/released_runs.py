"""Stores small runs as this release writes them, in one archive for each of WRITERS. Run it once for each release.

python tests/support/released_runs.py
"""

import json
import tempfile
from pathlib import Path

import released_results as results
import released_variants as variants
import torch
from commands import NO_VIEWER, run
from materials import write_textures
from released_archives import FIELD, archive_of, make_relative, pack

from hardmine_nerf import load_scene
from hardmine_nerf.brdf.neural import load_brdf
from hardmine_nerf.demo.scene import write_scene

CLIENTS = "--pipeline.clients 2 --pipeline.local-steps 40"
PROPOSALS = " ".join(f"--pipeline.model.proposal-net-args-list.{index}.log2-hashmap-size 6" for index in range(2))
# Each method's flags, then the one that limits its run, and that limit.
METHODS = {
    "hardmine-ngp": (FIELD, "--max-num-iterations", 150),
    "ensemble-nerf": (FIELD, "--max-num-iterations", 150),
    "federated-nerf": (f"{FIELD} {CLIENTS}", "--pipeline.rounds", 4),
    "federated-nerf-lowrank": (
        f"{CLIENTS} --pipeline.initial-images 4 --pipeline.initial-steps 100 --pipeline.model.hidden-dim 16 "
        "--pipeline.model.coarse-samples 8 --pipeline.model.fine-samples 8",
        "--pipeline.rounds",
        1,
    ),
    "hardmine-nerfacto": (
        f"--pipeline.model.log2-hashmap-size 6 {PROPOSALS} --pipeline.datamanager.train-num-rays-per-batch 64",
        "--max-num-iterations",
        20,
    ),
}


def psnr_of(folder, method):
    run("ns-eval", "--load-config", f"outputs/scene/{method}/run/config.yml", cwd=folder)
    return json.loads((folder / "output.json").read_text())["results"]["psnr"]


def reflectance_of(folder):
    wi, wo, uv = torch.tensor([[0.6, 0, 0.8]]), torch.tensor([[-0.48, 0.36, 0.8]]), torch.tensor([[0.3, 0.7]])
    return load_brdf(folder / "material.safetensors")(wi, wo, uv)[0].tolist()


def frame_of(path):
    """The opening view's colours and depths."""
    scene = load_scene(path)
    frame = scene.render(*scene.opening_view(12, 12), 12, 12)
    return [*frame.colour.ravel().tolist(), *(frame.depth * frame.opacity).ravel().tolist()]


def write_scene_files(folder):
    frames = {}
    for method in ("hardmine-ngp", "ensemble-nerf"):
        config, name = f"outputs/scene/{method}/run/config.yml", f"{method}.nerf"
        run("hardmine-nerf", "export", "--load-config", config, "--output", name, cwd=folder)
        frames[name] = frame_of(folder / name)
    return frames


def write_methods(folder, target):
    write_scene(folder / "scene", size=24, train_views=12, test_views=2)
    stored = {"runs": {}}
    for method, (flags, limit, length) in METHODS.items():
        words = ["ns-train", method, "--data", "scene", "--timestamp", "run", *NO_VIEWER, *flags.split(), limit]
        run(*words, length, cwd=folder)
        make_relative(folder / f"outputs/scene/{method}/run", folder)
        stored["runs"][method] = {"words": words, "length": length, "psnr": psnr_of(folder, method)}
    run(
        "hardmine-nerf", "fit-brdf", write_textures(folder / "textures"), "--steps", 500, "--output-dir", folder / "fit"
    )
    (folder / "fit/weights.safetensors").rename(folder / "material.safetensors")
    stored.update(reflectance=reflectance_of(folder), frames=write_scene_files(folder))
    (folder / "stored.json").write_text(json.dumps(stored))
    kept = ("scene/**/*.*", "outputs/**/config.yml", "outputs/**/*.ckpt", "*.safetensors", "*.nerf", "stored.json")
    pack(folder, kept, target)


WRITERS = {"": write_methods, variants.SUFFIX: variants.write_variants, results.SUFFIX: results.write_results}

if __name__ == "__main__":
    for suffix, write in WRITERS.items():
        if (archive := archive_of(suffix)).exists():
            print(f"{archive} is kept as it is.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch).resolve(), archive)
