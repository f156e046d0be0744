#!/usr/bin/env python
"""Measures federated-nerf with clients whose poses are in frames of their own."""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from benchmark_federated import train_and_score
from results_page import OUTPUTS, publish
from scipy.spatial.transform import Rotation
from trainer_runs import in_own_process

Variant = Literal["centralised", "average", "average-apart", "distil", "distil-apart"]

_ANCHORS = 5


def frames(scenes: tyro.conf.Positional[list[Path]], wrong: bool = False, output_dir: Path = OUTPUTS) -> None:
    """Which of four clients the frame check names.

    Args:
        scenes: Captures.
        wrong: Also turn client 1 by 10 degrees about the vertical, and scale it by 1.2, about the cameras' focus.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    from hardmine_nerf.captures.views import read_views
    from hardmine_nerf.federated.alignment.frame_check import misplaced_clients, peers_of
    from hardmine_nerf.federated.client import Client
    from hardmine_nerf.federated.partition import split
    from hardmine_nerf.ops.backends import choose_backend

    backend = choose_backend("auto")
    for scene in scenes:
        views, named = read_views(scene), {}
        for partition in ("sectors", "interleave") if wrong else ("sectors",):
            shares: Any = split(views, partition, 4)  # type: ignore[arg-type]
            probers: dict[int, Any] = {}
            for name, degrees, scale in (("right", 0, 1), ("turned", 10, 1), ("scaled", 0, 1.2))[: 3 if wrong else 1]:
                for client in (1,) if probers else range(4):
                    own = _moved(shares[client], views, degrees, scale) if client == 1 else shares[client]
                    probers[client] = Client(client, own, backend).prober("auto")
                pairs = [(client, peer) for client in probers for peer in peers_of(client, 4)]
                matches = {(client, peer): probers[client].compare(probers[peer].probe) for client, peer in pairs}
                named[f"{partition}, {name}"] = misplaced_clients(4, matches)
                print(scene.name, partition, name, {pair: tuple(each) for pair, each in matches.items()})
        publish(output_dir, "frames", {"scene": scene.name}, {"named": named})


def _moved(own: list[Any], views: list[Any], degrees: float, scale: float) -> list[Any]:
    from hardmine_nerf.geometry.cameras import find_focus

    poses = torch.stack([view.pose for view in views]).double()
    focus, up = find_focus(poses)[0].float(), torch.nn.functional.normalize(poses[:, :, 1].mean(0), dim=0)
    turn = torch.from_numpy(Rotation.from_rotvec(degrees * up.numpy(), degrees=True).as_matrix()).float()

    def place(points: torch.Tensor) -> torch.Tensor:
        return scale * (points - focus) @ turn.T + focus

    cloud = own[0].points and own[0].points.cloud._replace(positions=place(own[0].points.cloud.positions))
    return [
        view._replace(
            pose=torch.cat([turn @ view.pose[:, :3], place(view.pose[:, 3])[:, None]], 1),
            points=view.points and view.points._replace(cloud=cloud),
        )
        for view in own
    ]


def halves(
    scene: tyro.conf.Positional[Path],
    variants: tuple[Variant, ...] = ("centralised", "distil-apart"),
    steps: int = 6000,
    stride: int = 1,
    pictures: Path | None = None,
    output_dir: Path = OUTPUTS,
) -> None:
    """Two clients with every other photo and five anchors: in the capture's frame, and each posed by itself.

    Args:
        scene: A folder with a transforms.json. Every eighth photo is held back.
        variants: centralised trains on both halves. In those that end in apart, each half is posed by itself.
        steps: Of centralised training. Each client takes half as many.
        stride: Score every so-manieth row and column. Only whole views have an SSIM.
        pictures: A folder for each run's eval views, depths, and views from off the cameras' path.
        output_dir: Where the results page and its records go. docs updates the manual's.
    """
    meta = json.loads((scene / "transforms.json").read_text())
    listed = [{**frame, "file_path": str((scene / frame["file_path"]).absolute())} for frame in meta["frames"]]
    if "ply_file_path" in meta:
        meta["ply_file_path"] = str((scene / meta["ply_file_path"]).absolute())
    photos = [frame["file_path"] for index, frame in enumerate(listed) if index % 8]
    anchors = [photos[index] for index in np.linspace(0, len(photos), _ANCHORS, endpoint=False, dtype=int)]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)

        def write_capture(name: str, **lists: list[str]) -> None:
            (root / name).mkdir()
            (root / name / "transforms.json").write_text(json.dumps({**meta, "frames": listed, **lists}))

        def copy_photos(name: str, paths: list[str]) -> Path:
            (root / name).mkdir()
            for path in paths:
                shutil.copy(path, root / name)
            return root / name

        write_capture("data", test_filenames=[frame["file_path"] for frame in listed[::8]])
        for half in range(2):
            own = sorted({*photos[half::2], *anchors})
            write_capture(f"given{half}", train_filenames=own)
            command: list[Any] = ["capture", copy_photos(f"photos{half}", own), "--output-dir", root / f"own{half}"]
            if any(variant.endswith("apart") for variant in variants):
                subprocess.run([Path(sys.executable).with_name("hardmine-nerf"), *command], check=True)
        anchored = ["--pipeline.anchors", copy_photos("anchors", anchors)]
        for variant in variants:
            words: list[Any] = ["hardmine-ngp", "--max-num-iterations", steps]
            if variant != "centralised":
                rule, _, apart = variant.partition("-")
                words = ["federated-nerf", "--pipeline.aggregation", rule, "--pipeline.local-steps", steps // 40]
                words += [*(anchored if apart else []), "--pipeline.client-folders"]
                words += [root / f"{'own' if apart else 'given'}{half}" for half in range(2)]
            name = f"{scene.name} in halves"
            sheet = pictures and pictures / f"{name}-{variant}.png"
            run = partial(train_and_score, root / "data", list(map(str, words)), stride, sheet)
            key = {"scene": name, "steps": steps, "variant": variant}
            publish(output_dir, "federation", key, in_own_process(variant, run))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"frames": frames, "halves": halves}, description=__doc__)
