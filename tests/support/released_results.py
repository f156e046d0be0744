"""What is stored besides a run of each method: a run's splats and their files, a scan's record, a distilled run."""

import json

from commands import NO_VIEWER, run
from released_archives import FIELD, make_relative, pack

from hardmine_nerf.cli.splats import open_photos
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.splats import store
from hardmine_nerf.splats.scoring import score, splat_painter

SUFFIX = "-results"
REFINED, DISTILLED = (f"outputs/scene/{method}/run" for method in ("hardmine-ngp", "federated-nerf"))
EXPORTS = ("scene.ply", "scene.spz", "scene.html", "scene.png")
SPLAT_STEPS, DISTIL_STEPS = 100, 150
_RUN = ["--data", "scene", "--timestamp", "run", *NO_VIEWER, *FIELD.split()]
_DISTIL = "--pipeline.aggregation distil --pipeline.clients 2 --pipeline.rounds 1 --pipeline.local-steps 100"


def export(folder, *flags):
    return run("hardmine-nerf", "export", REFINED, "--output", *EXPORTS, *flags, cwd=folder)


def scores_of_splats(folder):
    config = folder / REFINED / "config.yml"
    trained = open_trained_run(config)
    kept = store.find(config.parent, store.field_digest(trained.scene), None)
    held_back, background = open_photos(trained, config)[1], trained.training_cameras.background
    return list(score(splat_painter(kept.splats, trained.scene), held_back, background))


def psnr_of_distilled(folder):
    run("ns-eval", "--load-config", f"{DISTILLED}/config.yml", cwd=folder)
    return json.loads((folder / "output.json").read_text())["results"]["psnr"]


def write_results(folder, target):
    write_scene(folder / "scene", size=24, train_views=12, test_views=2)
    distil = ["ns-train", "federated-nerf", *_RUN, *_DISTIL.split(), "--pipeline.distil-steps"]
    run(*distil, DISTIL_STEPS, cwd=folder)
    run("ns-train", "hardmine-ngp", *_RUN, "--max-num-iterations", 150, cwd=folder)
    export(folder, "--max-splats", 1000, "--max-steps", SPLAT_STEPS)
    stored = {"splats": scores_of_splats(folder), "distil": distil, "distilled": psnr_of_distilled(folder)}
    for place in (REFINED, DISTILLED):
        make_relative(folder / place, folder)
    # A scan's run has the default field, which is too large to keep.
    run("hardmine-nerf", "scan", "scene", "--minutes", 0.05, "--output-dir", "scan", cwd=folder)
    record = folder / "scan/.hardmine-scan/record.json"
    record.write_text(record.read_text().replace(f"{folder}/", ""))
    (folder / "stored.json").write_text(json.dumps(stored))
    runs = ("outputs/**/config.yml", "outputs/**/*.ckpt", "outputs/**/*.safetensors")
    pack(folder, ("scene/**/*.*", *runs, *EXPORTS, str(record.relative_to(folder)), "stored.json"), target)
