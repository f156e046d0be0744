"""The stored runs that differ in parser, capture or state, and what is recorded of each."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from commands import NO_VIEWER, Command, checkpoint_of, run
from PIL import Image
from released_archives import make_relative, pack
from released_captures import write_captures

SUFFIX = "-variants"
_FIELD = "--pipeline.model.log2-hashmap-size 8 --pipeline.model.max-res 48 --pipeline.model.hidden-dim 16 "
_FIELD += (
    "--pipeline.model.march-steps 32 --pipeline.mining.samples-per-step 40000 --pipeline.mining.learning-rate 0.08"
)
_FOLDERS = "--pipeline.client-folders captures/left captures/right"


class Variant(NamedTuple):
    flags: str
    parser: str = ""
    federated: bool = False
    finished: bool = True


VARIANTS = {
    "unfinished": Variant("--data captures/plain", finished=False),
    "instant-ngp": Variant("--data captures/ngp"),
    "colmap": Variant("--data captures/colmap"),
    "blender": Variant("--data captures/blender"),
    "downscaled": Variant("--data captures/large --pipeline.datamanager.camera-res-scale-factor 0.04"),
    "corrected": Variant(
        "--data captures/flickering --pipeline.model.learn-exposure True --pipeline.model.camera-optimizer.mode SO3xR3",
        "nerfstudio-data --orientation-method pca --center-method focus --scale-factor 0.7 --eval-mode interval",
    ),
    "federated-unfinished": Variant("--data captures/plain --pipeline.clients 2", federated=True, finished=False),
    "client-folders": Variant(_FOLDERS, federated=True),
    "client-folders-and-data": Variant(f"{_FOLDERS} --data captures/held-out", federated=True),
}


def train(record, length, *flags):
    return ["ns-train", *record["words"], record["limit"], length, *flags, *record["parser"]]


def state_of(folder, record):
    """The steps or rounds taken, and the scene's box."""
    state = torch.load(checkpoint_of(folder / record["place"]), weights_only=True)
    space = state["pipeline"]["_model.scene._extra_state"]["space"]
    return state["step"] + 1, [*space["centre"], space["radius"], float(space["contracted"])]


def psnr_of(folder, record):
    config = ["--load-config", f"{record['place']}/config.yml"]
    if "--data" in record["words"]:
        run("ns-eval", *config, cwd=folder)
        return json.loads((folder / "output.json").read_text())["results"]["psnr"]
    # It has no eval views, but its frame is the clients' own, in which a photo's pose is known.
    flags = ["--output-format", "images", "--image-format", "png", "--output-path", "shot"]
    run("ns-render", "camera-path", *config, "--camera-path-filename", "captures/path.json", *flags, cwd=folder)
    return _psnr([folder / "shot/00000.png"], [folder / "captures/path.png"])


def _psnr(*lists):
    renders, photos = (np.stack([np.asarray(Image.open(path))[..., :3] for path in paths]) / 255 for paths in lists)
    return float(-10 * np.log10(np.square(renders - photos).mean()))


def views_of(folder, record):
    """Each split's file names, with the size at which they are used; and the first split's PSNR."""
    if "--data" not in record["words"]:
        return {}, psnr_of(folder, record)
    splits = ["test"] if "--pipeline.client-folders" in record["words"] else ["train", "test"]
    with tempfile.TemporaryDirectory() as output:
        flags = ["--split", "+".join(splits), "--rendered-output-names", "rgb", "gt-rgb", "--output-path", output]
        run("ns-render", "dataset", "--load-config", f"{record['place']}/config.yml", *flags, cwd=folder)

        def files(split, kind):
            return sorted(Path(output, split, kind).rglob("*.*"))

        sizes = {split: {path.stem: list(Image.open(path).size) for path in files(split, "rgb")} for split in splits}
        return sizes, _psnr(files(splits[0], "rgb"), files(splits[0], "gt-rgb"))


def _stop_early(words, folder, place, federated):
    with Command(*words, cwd=folder) as command:
        command.wait_until(lambda: "Round 2 of" in command.output if federated else any(place.rglob("*.ckpt")))
        os.kill(command.process.pid, signal.SIGINT)
        assert command.finish() == 0, command.output
    for states in place.glob("clients/*/state"):
        for older in sorted(states.iterdir())[:-1]:  # Of use only after a crash, and as large as the latest.
            older.unlink()


def _final_psnr(folder, record):
    """What the run scores at its total, which can be less than on its way there."""
    if record["taken"] == record["length"]:
        return record["psnr"]
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "copy"))
        run(*train(record, record["length"], "--load-dir", record["place"]), cwd=copy)
        return psnr_of(copy, record)


def _store(folder, name, variant):
    method = "federated-nerf" if variant.federated else "hardmine-ngp"
    flags = f"{variant.flags} {_FIELD} --experiment-name {name} --timestamp run"
    # From step 32 on, an occupancy grid packs to 0.7 MB. So the steps are few and large, and one run goes that far.
    if variant.federated:
        flags, limit, length = f"{flags} --pipeline.local-steps 12", "--pipeline.rounds", 5
    else:
        flags, limit, length = f"{flags} --steps-per-save 40", "--max-num-iterations", 30 if variant.finished else 70
    record = {"words": [method, *flags.split(), *NO_VIEWER], "parser": variant.parser.split()}
    record.update(limit=limit, length=length, place=f"outputs/{name}/{method}/run")
    if variant.finished:
        run(*train(record, length), cwd=folder)
    else:
        _stop_early(train(record, length), folder, folder / record["place"], variant.federated)
    make_relative(folder / record["place"], folder)
    taken, box = state_of(folder, record)
    assert (taken == length) == variant.finished, f"{name} took {taken} of {length}"
    record.update(taken=taken, box=box, psnr=psnr_of(folder, record), splits=views_of(folder, record)[0])
    return {**record, "final_psnr": _final_psnr(folder, record)}


def write_variants(folder, target):
    write_captures(folder / "captures")
    runs = {name: _store(folder, name, variant) for name, variant in VARIANTS.items()}
    (folder / "stored.json").write_text(json.dumps(runs))
    pack(folder, ("captures/**/*.*", "outputs/**/config.yml", "outputs/**/*.ckpt", "stored.json"), target)
