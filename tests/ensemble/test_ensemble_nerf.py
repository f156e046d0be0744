"""An ensemble of fields, with and without Nerfstudio."""

import json
import os
import signal

import bare
import pytest
import torch
from commands import NO_VIEWER, Command, checkpoint_of, refusal, run

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.export.compression.packing import pack
from hardmine_nerf.export.compression.quantised_training import TableQuantiser
from hardmine_nerf.export.scene_file import read_scene_file
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.radiance.settings import field_layout


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


def ensemble(table, backend, members, changes=(), quantiser=lambda scene: None):
    plain = bare.make_learner(table, backend)
    scene, schedule = plain.parts.scene, Schedule(members, 0.5)
    more = {"presets": [scene.preset._replace(**change) for change in changes], "quantiser": quantiser(scene)}
    return EnsembleLearner(plain.parts, table, plain.settings, plain.seed, schedule, **more)


def test_members_of_different_shapes_all_learn_and_the_survivor_keeps_its_own(cpu, object_scene, table):
    changes = [{}, {"num_levels": 4, "log2_hashmap_size": 13}, {"hidden_dim": 16, "max_res": 64}]
    learner = bare.train(ensemble(table, cpu, 3, changes), 400, until=150)
    assert learner.members.losses.max() < 2 * learner.members.losses.min()
    learner.members.losses[1] = -1
    scene = bare.train(learner, 400).parts.scene
    assert scene.preset.num_levels == 4 == scene.active_levels and scene.field.layout == field_layout(scene.preset)
    assert len(scene.field.table) == 4 << 13 and bare.psnr_on_test_views(scene, object_scene) > 19


def test_training_through_quantisation_beats_quantising_afterwards(cpu, object_scene, table):
    training_cameras, scores = (
        TrainingCameras(table.poses, torch.full((len(table.poses), 2), 0.4), torch.ones(3), Similarity()),
        [],
    )
    for quantiser in (lambda scene: None, lambda scene: TableQuantiser(scene, training_cameras, 50_000)):
        learner = bare.train(ensemble(table, cpu, 1, quantiser=quantiser), 700)
        scene = learner.parts.scene
        file = pack(scene, training_cameras, 50_000, learner.quantiser and learner.quantiser.grading)
        stored = file.table.values(scene.field.layout, torch.zeros_like(scene.field.table))
        assert len(file.to_bytes()) <= 50_000 and torch.equal(stored, scene.field.table) == bool(learner.quantiser)
        scene.field.table.data = stored
        scores.append(bare.psnr_on_test_views(scene, object_scene))
    assert scores[1] > scores[0]


def test_one_member_is_hardmine_ngp(cpu, table):
    fields = [
        bare.train(each, 60).parts.scene.field for each in (ensemble(table, cpu, 1), bare.make_learner(table, cpu))
    ]
    assert bare.differing(*(field.state_dict() for field in fields)) == []


def test_members_share_their_sample_positions_and_all_learn(cpu, table, monkeypatch):
    learner, seen = bare.train(ensemble(table, cpu, 4), 1000, until=150), []
    honest, before = cpu.score, learner.members.values.clone()
    monkeypatch.setattr(cpu, "score", lambda samples, *rest: (seen.append(samples), honest(samples, *rest))[1])
    learner.step(0.15)
    assert len(seen) == 4 and all(torch.equal(each.distances, seen[0].distances) for each in seen)
    assert not torch.equal(seen[0].logits, seen[1].logits) and (learner.members.values != before).any(1).all()
    assert learner.members.losses.max() < 2 * learner.members.losses.min()


@pytest.mark.parametrize("spoilt", [0, 2])
def test_a_member_that_is_not_finite_is_dropped(cpu, object_scene, table, spoilt):
    learner = bare.train(ensemble(table, cpu, 4), 400, until=10)
    learner.members.values[spoilt] = torch.nan
    bare.train(learner, 400, until=13)
    assert spoilt not in learner.members.numbers and len(learner.members) == 3
    assert bare.psnr_on_test_views(bare.train(learner, 400).parts.scene, object_scene) > 19


@pytest.mark.slow
def test_tools_open_it_in_mid_contest_and_it_resumes_across_the_prunings(cpu, object_scene, tmp_path):
    def words(name, *flags):
        named = ["--output-dir", tmp_path, "--experiment-name", "e", "--timestamp", name, *NO_VIEWER]
        small = [
            "--pipeline.model.march-steps",
            48,
            "--pipeline.mining.samples-per-step",
            4000,
            "--max-num-iterations",
            400,
        ]
        return [
            "ns-train",
            "ensemble-nerf",
            "--data",
            object_scene,
            *named,
            *small,
            "--pipeline.members",
            8,
            "--pipeline.contest",
            0.6,
            *flags,
        ]

    def saved(name):
        return torch.load(checkpoint_of(folder / name), weights_only=True)["pipeline"]

    def psnr(name):
        run("ns-eval", "--load-config", folder / name / "config.yml", cwd=tmp_path)
        return json.loads((tmp_path / "output.json").read_text())["results"]["psnr"]

    folder = tmp_path / "e/ensemble-nerf"
    with Command(*words("early", "--steps-per-save", 20)) as command:
        command.wait_until(lambda: list(folder.glob("early/*/*.ckpt")))
        os.kill(command.process.pid, signal.SIGINT)
        assert command.finish() == 0
    assert len(saved("early")["learner.members.values"]) > 1 and psnr("early") > 10
    run(*words("resumed", "--load-dir", folder / "early"))
    run(*words("whole"))
    assert bare.differing(saved("resumed"), saved("whole")) == [] and psnr("whole") > 16
    assert len(saved("whole")["learner.members.values"]) == 1
    assert "has at most 256" in refusal(
        *words("large", "--pipeline.model.hidden-dim", 256, "--pipeline.model.colour-layers", 3)
    )

    run("hardmine-nerf", "export", "--load-config", folder / "whole/config.yml", "--output", tmp_path / "a.nerf")
    file, table = read_scene_file(tmp_path / "a.nerf"), saved("whole")["_model.scene.field.table"]
    assert (tmp_path / "a.nerf").stat().st_size <= 256_000 and table.numel() > 1_000_000
    assert torch.equal(file.table.values(file.header.layout, torch.zeros_like(table)), table)
