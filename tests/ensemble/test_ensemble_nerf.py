"""An ensemble of small networks on one table, with and without Nerfstudio."""

import json
import os
import signal

import bare
import pytest
import torch
from commands import NO_VIEWER, Command, checkpoint_of, refusal, run

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.ensemble.shared_encoding import SharedEncoding
from hardmine_nerf.export.compression.packing import pack
from hardmine_nerf.export.compression.quantised_training import TableQuantiser
from hardmine_nerf.export.scene_file import read_scene_file
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.interface import Keep, Marching, Selection
from hardmine_nerf.ops.rehearsal import RehearsalBackend
from hardmine_nerf.radiance.settings import field_layout
from hardmine_nerf.studio.ensemble import EnsemblePipelineConfig
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.loop import train


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


def cameras_of(table):
    return TrainingCameras(table.poses, torch.full((len(table.poses), 2), 0.4), torch.ones(3), Similarity())


def ensemble(table, backend, members, quantiser=lambda scene: None, **settings):
    plain = bare.make_learner(table, backend, **settings)
    more = {"quantiser": quantiser(plain.parts.scene)}
    return EnsembleLearner(plain.parts, table, plain.settings, plain.seed, Schedule(members, 0.5), **more)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("contracted", [False, True])
def test_the_default_is_a_contest_of_small_networks(contracted, on_gpu):
    config = EnsemblePipelineConfig()
    layout = field_layout(config.model.preset(SceneSpace((0, 0, 0), 1, contracted), on_gpu))
    assert config.members > 1 and layout.num_mlp_params <= 4100  # Each weight is one multiply-add.


def test_training_through_quantisation_beats_quantising_afterwards(cpu, object_scene, table):
    training_cameras, scores = cameras_of(table), []
    for quantiser in (lambda scene: None, lambda scene: TableQuantiser(scene, training_cameras, 50_000)):
        learner = bare.train(ensemble(table, cpu, 1, quantiser=quantiser), 700)
        scene = learner.parts.scene
        file = pack(scene, training_cameras, 50_000, learner.quantiser and learner.quantiser.grading)
        stored = file.table.values(scene.field.layout, torch.zeros_like(scene.field.table))
        assert len(file.to_bytes()) <= 50_000 and torch.equal(stored, scene.field.table) == bool(learner.quantiser)
        scene.field.table.data = stored
        scores.append(bare.psnr_on_test_views(scene, object_scene))
    assert scores[1] > scores[0]


def test_a_replayed_step_leaves_the_table_quantised(table):
    cameras, said = cameras_of(table), []
    learner = ensemble(table, RehearsalBackend(said.append), 1, lambda scene: TableQuantiser(scene, cameras, 50_000))
    learner.steps, field = 257, learner.parts.scene.field
    train(learner, budget := Budget(6), until=0.1, span=(0.8, 0.8))
    multiples = field.table / learner.quantiser.grading.of_rows(field.layout)
    exact = learner.quantiser.exact / learner.quantiser.grading.of_rows(field.layout)
    kept = learner.quantiser.grades > 0
    assert said == [] and budget.steps == 6 and kept.any() and not field.table[~kept].any()
    torch.testing.assert_close(multiples[kept], exact[kept].round().clamp(-127, 127))


def test_one_member_is_hardmine_ngp(cpu, table):
    fields = [
        bare.train(each, 60).parts.scene.field for each in (ensemble(table, cpu, 1), bare.make_learner(table, cpu))
    ]
    assert bare.differing(*(field.state_dict() for field in fields)) == []


@pytest.mark.parametrize("contracted", [False, True])
def test_one_encoding_gives_what_each_member_would_find_alone(cpu, table, contracted):
    learner, chance = ensemble(table, cpu, 3), torch.Generator().manual_seed(0)
    scene, rays, values = learner.parts.scene, learner.draw().rays, learner.members.values
    field = scene.field_params()._replace(table=torch.randn(scene.field.table.shape, generator=chance), active_levels=5)
    inputs = scene.grid.packed(cpu), Marching(contracted, 0.1, 0.0, 0.0), rays, Keep.ENCODINGS
    samples = cpu.trace(field, *inputs)
    shared = SharedEncoding(field._replace(mlp_params=values), contracted, rays, samples, True)
    upstream = torch.randn(shared.logits.shape, generator=chance)
    together, everything = shared.backward(upstream), torch.arange(samples.total())
    grad_table, grad_positions = together.table.to_dense(len(field.table)), together.positions.clone()
    sizes = grad_table.norm(), grad_positions.norm()
    for member, own in enumerate(field._replace(mlp_params=each) for each in values):
        samples = cpu.trace(own, *inputs)
        alone = cpu.backward(own, samples, upstream[member], Selection(everything, torch.ones(len(everything))), True)
        torch.testing.assert_close(shared.logits[member], samples.logits, atol=5e-3, rtol=0)
        assert (together.mlp_params[member] - alone.mlp_params).norm() < 0.02 * alone.mlp_params.norm()
        grad_table -= alone.table.to_dense(len(field.table)) / 3
        grad_positions -= alone.positions / 3
    assert grad_table.norm() < 0.02 * sizes[0] and grad_positions.norm() < 0.05 * sizes[1]


def test_members_all_learn_on_one_table_and_the_best_goes_on_with_a_larger_batch(cpu, object_scene, table):
    learner = bare.train(ensemble(table, cpu, 4, poses="SO3xR3"), 200, until=99)
    members, field = learner.members, learner.parts.scene.field
    before, small = members.values.clone(), learner.step(0.495).scored.samples.total()
    assert members.values.shape == (4, len(field.weights)) and (members.values != before).any(1).all()
    assert len(members.losses.unique()) == 4 and members.losses.max() < 2 * members.losses.min()
    assert torch.equal(field.weights, members.values[members.leader])

    last = int(members.losses.argmax())
    members.losses[last], values, moments = 0, members.values[last], members.moments[last]
    learner.prepare(0.5)
    assert members.numbers.tolist() == [last] and torch.equal(field.weights, values)
    assert torch.equal(learner.optimizer.state[field.weights]["moments"].flatten(), moments)
    assert bare.train(learner, 200, until=110).step(0.55).scored.samples.total() > 3 * small
    assert bare.psnr_on_test_views(bare.train(learner, 300).parts.scene, object_scene) > 19


def test_a_contest_resumes_exactly(cpu, table):
    first, second = bare.train(ensemble(table, cpu, 8), 40, until=12), ensemble(table, cpu, 8)
    for ours, saved in zip(*((*each.parts, each, each.optimizer) for each in (second, first)), strict=True):
        ours.load_state_dict(saved.state_dict())
    assert len(second.members) == 2
    assert bare.differing(*(bare.whole_state(bare.train(each, 40, until=24)) for each in (first, second))) == []


@pytest.mark.parametrize("spoilt", [0, 2])
def test_a_member_that_is_not_finite_is_dropped(cpu, object_scene, table, spoilt):
    learner = bare.train(ensemble(table, cpu, 4), 100, until=10)
    learner.members.values[spoilt] = torch.nan
    bare.train(learner, 100, until=13)
    assert spoilt not in learner.members.numbers and len(learner.members) == 3
    bare.train(learner, 100, until=51)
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
