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


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


def ensemble(table, backend, members):
    plain = bare.make_learner(table, backend)
    return EnsembleLearner(plain.parts, table, plain.settings, plain.seed, Schedule(members, 0.5))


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
    members, values = saved("whole")["learner.members.values"].shape
    assert members == 1 and 2 * values <= 256_000
    assert "has at most 256" in refusal(*words("large", "--pipeline.model.log2-table-size", 13))
