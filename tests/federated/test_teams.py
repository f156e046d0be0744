"""Clients that bring their own captures: their layouts, their frames, and the eval views that they hold."""

import json
import shutil

import bare
import numpy as np
import pytest
import torch
from commands import NO_VIEWER, checkpoint_of, federated_words, refusal, run
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from hardmine_nerf.captures.likeness import find_alike, photo_hash
from hardmine_nerf.captures.views import load_views, read_views
from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.federated.alignment.anchor_rays import Anchor
from hardmine_nerf.federated.alignment.anchors import FrameCorrection, place_client
from hardmine_nerf.federated.alignment.frame_check import MOST_BYTES, check_frames, misplaced_clients
from hardmine_nerf.federated.alignment.tiles import Matches
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.sources import ClientDataManager, OwnFolder
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.corrections.poses import cross_matrices
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import train
from hardmine_nerf.training.parts import Parts

NAMES = [f"{number}.jpg" for number in range(6)]


def turned(*axis):
    return torch.linalg.matrix_exp(cross_matrices(torch.tensor([axis], dtype=torch.float32)).double())[0].numpy()


def random_anchors(seed):
    chance = np.random.default_rng(seed)
    poses = np.array([np.c_[turned(*chance.normal(size=3)), chance.normal(size=3)] for _ in NAMES])
    return poses, Similarity(turned(*chance.normal(size=3)), 1e6 * chance.normal(size=3), 10 ** chance.uniform(-2, 2))


def without_points(poses):
    return {index: Anchor(pose, np.ones((64, 3)), np.full(64, np.nan)) for index, pose in enumerate(poses)}


@given(st.integers(0, 1000))
def test_scenes_are_brought_together_though_their_cameras_differ(seed):
    """The client's cameras stand further back, as they do when its focal length is too long."""
    (poses, moved), chance = random_anchors(seed), np.random.default_rng(seed)
    poses[..., 3] = 3 * poses[..., 2]
    points, further = chance.uniform(-0.5, 0.5, (len(poses), 64, 3)), poses * [1, 1, 1, 1.03]

    def anchors(poses, points):
        offsets = points - poses[:, None, :, 3]
        distances = np.linalg.norm(offsets, axis=2)
        return dict(enumerate(map(Anchor, poses, offsets / distances[..., None], distances)))

    own = anchors(moved.poses(further), moved.points(points))
    placement = place_client("client 1", own, anchors(poses, points), NAMES, print)
    assert placement.points(moved.points(points)) == pytest.approx(points, abs=1e-4)


@given(st.integers(0, 1000))
def test_anchors_give_the_frame_in_spite_of_a_misplaced_one(seed):
    (common, moved), said = random_anchors(seed), []
    own = moved.poses(common)
    spoilt = without_points(own[[0, 1, 3, 3, 4, 5]])
    placement = place_client("client 1", spoilt, without_points(common), NAMES, said.append)
    assert placement.poses(own) == pytest.approx(common, abs=1e-6)
    assert len(said) == 1 and "client 1 is placed without 2.jpg" in said[0]


def test_too_few_anchors_those_in_a_line_and_those_that_disagree_are_refused_by_name():
    common, other = (random_anchors(seed)[0] for seed in (0, 1))
    in_line = np.concatenate([common[..., :3], common[:, :1, 3:].repeat(3, 1)], 2)
    for own, given_poses, message in (
        (common[:2], common, r"client 1 has poses for 2 anchors.*Add 2\.jpg, 3\.jpg"),
        (in_line, in_line, r"0\.jpg.* in a line"),
        (other, common, r"client 1 has for .*\.jpg.* don't fit"),
    ):
        with pytest.raises(InputError, match=message):
            place_client("client 1", without_points(own), without_points(given_poses), NAMES, print)


@pytest.mark.parametrize("scene", ["object_scene", "open_scene"])
def test_a_photo_is_known_again_when_turned_resized_and_saved_anew(request, tmp_path, scene):
    photos, exif = sorted(request.getfixturevalue(scene).glob("train/*.png")), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    over_black = Image.alpha_composite(Image.new("RGBA", (40, 40), "black"), Image.open(photos[7]).convert("RGBA"))
    over_black.convert("RGB").resize((200, 200)).rotate(90).save(tmp_path / "a.jpg", exif=exif)
    hashes = [photo_hash(path) for path in photos]
    assert find_alike([photo_hash(tmp_path / "a.jpg")], hashes) == {0: 7}
    assert find_alike(hashes[:10], hashes[10:]) == {}


def test_a_client_keeps_its_captures_split(capture):
    meta = json.loads((capture / "transforms.json").read_text())
    held_back = [frame["file_path"] for frame in meta["frames"][:5]]
    (capture / "transforms.json").write_text(json.dumps({**meta, "test_filenames": held_back}))
    photos = {view.file.image for view in ClientDataManager(OwnFolder(capture)).views}
    assert len(photos) == len(meta["frames"]) - 5 and not photos & {capture / name for name in held_back}


def test_training_against_a_field_refines_a_frame(cpu, object_scene):
    table = load_views(read_views(object_scene))
    scene = Scene(bare.SMALL, fit_space(table), cpu, 0)
    train(Learner(Parts.around(scene, 20), table, MiningSettings(samples_per_step=4000), 0), Budget(400))
    off = Similarity(turned(0, 0.01, 0.015), np.array([0.01, 0, 0]), 1.01)
    parts = Parts.around(scene, 20)
    parts.corrections.poses = FrameCorrection(20, "off")
    moved = table._replace(poses=torch.from_numpy(off.poses(table.poses.numpy())).float())
    learner = Learner(parts, moved, MiningSettings(samples_per_step=4000, learning_rate=1e-8), 0)
    learner.steps = 400
    train(learner, Budget(600), span=(0.2, 0.4))
    true = scene.space.table_to_scene(table).poses
    assert (learner.views.table.poses - true).norm() < 0.4 * (learner.views.given_poses - true).norm()
    assert not parts.corrections.poses.translations.values.any() and not parts.corrections.poses.rotations.values.any()


@pytest.fixture(scope="module")
def team(object_scene, tmp_path_factory):
    """Two halves of one scene, each with four anchors, renamed photos, and a frame of its own."""
    root, meta = tmp_path_factory.mktemp("team"), json.loads((object_scene / "transforms.json").read_text())
    frames, anchors = meta["frames"][:20], [0, 5, 11, 18]
    (root / "anchors").mkdir()
    for index in anchors:
        shutil.copy(object_scene / frames[index]["file_path"], root / f"anchors/IMG_{index}.png")
    for client, moved in enumerate([Similarity(turned(1, 0, 2), np.ones(3), 3), Similarity(centre=np.full(3, 6e6))]):
        (root / str(client)).mkdir()
        own = []
        for number, index in enumerate(sorted({*range(client, 20, 2), *anchors})):
            shutil.copy(object_scene / frames[index]["file_path"], root / f"{client}/{number}.png")
            pose = moved.poses(np.array([frames[index]["transform_matrix"][:3]]))[0]
            own.append({"file_path": f"{number}.png", "transform_matrix": pose.tolist()})
        lens = {key: meta[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}
        (root / f"{client}/transforms.json").write_text(json.dumps({**lens, "frames": own}))
    data = shutil.copytree(object_scene, root / "data", ignore=shutil.ignore_patterns("transforms_*"))
    (data / "transforms.json").write_text(json.dumps({**lens, "frames": meta["frames"]}))
    return root


def test_anchors_bring_clients_together_and_only_unseen_views_are_scored(cpu, team, tmp_path):
    flags = ["--pipeline.client-folders", team / "0", team / "1", "--pipeline.local-steps", 40, *NO_VIEWER]
    words = federated_words(tmp_path, "a", *flags, "--data", team / "data", "--pipeline.anchors", team / "anchors")
    said = run(*words, "--pipeline.rounds", 6)
    assert "The clients train on 20 views of --data" in said and "Client 1: " in said and " dB, 0.0" in said
    folder = tmp_path / "e/federated-nerf/a"
    run(*words, "--pipeline.rounds", 8, "--load-dir", folder)
    assert torch.load(checkpoint_of(folder), weights_only=True)["federation"]["frames"][0][2] == pytest.approx(1 / 3)
    assert "Leaving out 20 of the 22 eval views" in run("ns-eval", "--load-config", folder / "config.yml", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 19
    assert "x is not a folder" in refusal(*federated_words(tmp_path, "b", *flags, "--pipeline.anchors", "x"))


@pytest.mark.slow
def test_anchors_serve_a_distillation_too(cpu, team, tmp_path):
    flags = ["--pipeline.client-folders", team / "0", team / "1", "--pipeline.anchors", team / "anchors", *NO_VIEWER]
    flags += ["--pipeline.aggregation", "distil", "--pipeline.local-steps", 12, "--data", team / "data"]
    run(*federated_words(tmp_path, "a", *flags))
    folder = tmp_path / "e/federated-nerf/a"
    run(*federated_words(tmp_path, "a", *flags, "--pipeline.distil-steps", 520, "--load-dir", folder))
    assert "Leaving out 20 of the 22 eval views" in run("ns-eval", "--load-config", folder / "config.yml", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 19


@pytest.mark.slow
def test_a_turned_or_scaled_client_is_named_before_any_round(cpu, tmp_path):
    write_scene(scene := tmp_path / "scene", size=96, train_views=60, test_views=1)
    meta = json.loads((scene / "transforms.json").read_text())
    lens = {key: meta[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}

    def folder(name, client, moved):
        frames = meta["frames"][client:60:2]
        poses = moved.poses(np.array([frame["transform_matrix"][:3] for frame in frames]))
        own = [
            {"file_path": str(scene / frame["file_path"]), "transform_matrix": pose.tolist()}
            for frame, pose in zip(frames, poses, strict=True)
        ]
        (tmp_path / name).mkdir()
        (tmp_path / name / "transforms.json").write_text(json.dumps({**lens, "frames": own}))
        return tmp_path / name

    first, wrong = folder("first", 0, Similarity()), folder("turned", 1, Similarity(turned(0.175, 0, 0)))
    words = federated_words(tmp_path, "a", "--pipeline.client-folders", first, wrong, *NO_VIEWER)
    words += ["--pipeline.rounds", 1, "--pipeline.local-steps", 8]
    assert f"client 1 ({wrong}) are not in the frame of client 0" in refusal(*words)
    assert "Round 1 of" in run(*words, "--pipeline.check-frames", False)
    transport = LocalTransport([OwnFolder(first), OwnFolder(folder("right", 1, Similarity()))], cpu)
    traffic = [Traffic(), Traffic()]
    assert check_frames(transport, "auto", 600, traffic) == []
    assert all(0 < each.up + each.down < MOST_BYTES for each in traffic)
    transport = LocalTransport([OwnFolder(first), OwnFolder(folder("scaled", 1, Similarity(scale=1.2)))], cpu)
    with pytest.raises(InputError, match="The poses of client 1"):
        check_frames(transport, "auto", 600, traffic)


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["blender/mic", "real/bonsai"])
def test_clients_on_different_sides_pass_the_frame_check(cpu, shared_data, scene):
    transport = LocalTransport(split(read_views(shared_data / scene), "sectors", 4), cpu)
    unconfirmed = check_frames(transport, "auto", 600, [Traffic() for _ in range(4)])  # An alarm would raise.
    assert len(unconfirmed) <= 1


@pytest.mark.parametrize(
    ("edges", "named"),
    [("++++", []), ("0000", []), ("--++", [1]), ("0-+0", [1]), ("-++-", [0]), ("+-+-", [2, 3]), ("+-++", [])],
)
def test_who_is_blamed_in_a_ring_of_four(edges, named):
    found = {"+": Matches(100, 60, 2), "-": Matches(100, 3, 40), "0": Matches(5, 0, 1)}
    assert misplaced_clients(4, {(client, (client + 1) % 4): found[each] for client, each in enumerate(edges)}) == named
