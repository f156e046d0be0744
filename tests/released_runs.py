"""Stores a small run of every method as this release writes it. Run it once for each release, and keep the old ones.

python tests/released_runs.py
"""

import json
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch
from commands import NO_VIEWER, run
from materials import write_textures

from hardmine_nerf.brdf.neural import load_brdf
from hardmine_nerf.demo.scene import write_scene

ARCHIVES = Path(__file__).with_name("released")
FIELD = "--pipeline.model.log2-table-size 8 --pipeline.model.finest 48 --pipeline.model.width 16 "
FIELD += "--pipeline.model.march-steps 32 --pipeline.mining.samples-per-step 2000"
CLIENTS = "--pipeline.clients 2 --pipeline.local-steps 40"
PROPOSALS = " ".join(f"--pipeline.model.proposal-net-args-list.{index}.log2-hashmap-size 6" for index in range(2))
# Each method's flags, then the one that limits its run, and that limit.
METHODS = {
    "hardmine-ngp": (FIELD, "--max-num-iterations", 150),
    "ensemble-nerf": (FIELD, "--max-num-iterations", 150),
    "federated-nerf": (f"{FIELD} {CLIENTS}", "--pipeline.rounds", 4),
    "federated-nerf-lowrank": (
        f"{CLIENTS} --pipeline.initial-images 4 --pipeline.initial-steps 100 --pipeline.model.width 16 "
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


def write_archive(folder):
    write_scene(folder / "scene", size=24, train_views=12, test_views=2)
    stored = {"runs": {}}
    for method, (flags, limit, length) in METHODS.items():
        words = ["ns-train", method, "--data", "scene", "--timestamp", "run", *NO_VIEWER, *flags.split(), limit]
        run(*words, length, cwd=folder)
        config = folder / f"outputs/scene/{method}/run/config.yml"
        # YAML lists a path's parts. Without the folder's, the run opens wherever it is unpacked.
        lines = config.read_text().splitlines(keepends=True)
        while starts := [index for index, line in enumerate(lines) if line.strip() == "- /"]:
            del lines[starts[0] : starts[0] + len(folder.parts)]
        config.write_text("".join(lines))
        stored["runs"][method] = {"words": words, "length": length, "psnr": psnr_of(folder, method)}
    run(
        "hardmine-nerf", "fit-brdf", write_textures(folder / "textures"), "--steps", 500, "--output-dir", folder / "fit"
    )
    (folder / "fit/weights.safetensors").rename(folder / "material.safetensors")
    (folder / "stored.json").write_text(json.dumps({**stored, "reflectance": reflectance_of(folder)}))
    kept = ("scene/**/*.*", "outputs/**/config.yml", "outputs/**/*.ckpt", "material.safetensors", "stored.json")
    with tarfile.open(ARCHIVES / f"{version('hardmine-nerf')}.tar.xz", "x:xz") as archive:
        for path in sorted(path for pattern in kept for path in folder.glob(pattern)):
            archive.add(path, path.relative_to(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch))
