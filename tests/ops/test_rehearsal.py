"""The GPU's way of running a step, with the CPU's kernels: fixed capacities, and replays of a recording."""

import json
from collections import Counter

import bare
import pytest
import torch
from commands import NO_VIEWER, SMALL, checkpoint_of, federated_words, run, run_folder, train_words
from released_variants import views_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.federated.grid import GridTrainee
from hardmine_nerf.ops.queued import Capacity
from hardmine_nerf.ops.recording import Recording
from hardmine_nerf.ops.rehearsal import RehearsalBackend
from hardmine_nerf.radiance.corrections.poses import PoseCorrection
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Step
from hardmine_nerf.training.loop import train

REHEARSAL = ["--pipeline.model.backend", "rehearsal"]


@pytest.fixture(scope="module")
def table(cpu, object_scene):
    return bare.table_of(*bare.load(object_scene))


def strict_backend():
    return RehearsalBackend(pytest.fail)


def assert_whole(step: Step):
    assert step.scored.samples.whole.all()


def test_a_recording_bakes_numbers_keeps_tensors_and_refuses_to_wait():
    total, held, factor = torch.zeros(2), {"step": torch.ones(2)}, 2
    with Recording() as recording:
        total += held["step"] * factor
    kept, factor, held["step"] = held["step"], 100, torch.zeros(2)
    kept += 1
    recording.replay()
    assert total.tolist() == [6, 6]
    for waits in (total.sum().item, total.nonzero, lambda: total[total > 0], lambda: torch.tensor([1.0])):
        with pytest.raises(RuntimeError, match="would wait for the host"), Recording():
            waits()


@pytest.mark.parametrize("mode", ["off", "paper", "rays", "combined"])
def test_replays_equal_the_same_steps_taken_one_by_one(table, monkeypatch, mode):
    """A stale tensor would show. Seeds and Adam's count are what a graph is meant to bake, so both sides hold them."""
    states = []
    for records in (True, False):
        learner = bare.make_learner(table, strict_backend(), mode=mode, poses="SE3", exposure=True)
        learner.steps, learner.optimizer.param_groups[0]["steps"] = 200, 1000
        learner._seed = lambda purpose: purpose
        if not records:
            monkeypatch.setattr(RehearsalBackend, "_record", lambda self, step: (step(), step))
        train(learner, Budget(30), span=(0.3, 0.3))
        assert (learner.steps, learner.optimizer.param_groups[0]["steps"]) == (230, 1030)
        states.append(bare.whole_state(learner))
    assert bare.differing(*states) == []


def test_periodic_work_falls_due_as_on_the_cpu(cpu, object_scene, table, monkeypatch):
    counts, scores, update = Counter(), [], PoseCorrection.update
    monkeypatch.setattr(
        PoseCorrection, "update", lambda self, due: (counts.update([due.backend.name]), update(self, due))
    )
    for backend in (cpu, strict_backend()):
        learner = bare.make_learner(table, backend, poses="SO3xR3")
        train(learner, Budget(450))
        scores.append(bare.psnr_on_test_views(learner.parts.scene, object_scene))
    assert counts == {"cpu": 56, "rehearsal": 56} and backend.dropped_rays == 0
    assert scores[1] == pytest.approx(scores[0], abs=0.6)


def test_a_client_reads_importance_from_replayed_steps(table, monkeypatch):
    trainee, readings = GridTrainee(bare.make_learner(table, strict_backend())), []
    trainee.learner.steps, add = 200, torch.Tensor.index_add_
    rows = len(trainee.values.table)
    monkeypatch.setattr(
        torch.Tensor,
        "index_add_",
        lambda self, *rest: (self.shape == (rows,) and readings.append(float(rest[2].sum())), add(self, *rest))[1],
    )
    trainee.train(96, 0.5, 0.6)
    assert len(set(readings)) == 96 // 3 * trainee.learner.parts.scene.preset.num_levels


def test_no_ray_is_dropped_after_a_resume_or_a_pruning_and_capacity_shrinks(table):
    first = bare.make_learner(table, strict_backend())
    train(first, Budget(200), span=(0, 0.5))
    resumed = bare.make_learner(table, backend := strict_backend())
    for ours, saved in zip((*resumed.parts, resumed), (*first.parts, first), strict=True):
        ours.load_state_dict(saved.state_dict())
    backend.training_capacity = backend.rendering_capacity = Capacity(16, 16)
    train(resumed, Budget(60), observe=assert_whole, span=(0.5, 0.6))
    pictures = (bare.render(resumed.parts.scene, *bare.view_rays(table, 0)).colours for _ in range(2))
    assert torch.equal(*pictures)

    backend.training_capacity = Capacity(1 << 20, 1 << 20)
    ensemble = EnsembleLearner(resumed.parts, table, resumed.settings, 1, Schedule(4, 0.1))
    ensemble.steps = 200
    train(ensemble, budget := Budget(56), until=0.1)  # A contest's steps wait for all their samples.
    train(ensemble, budget, observe=assert_whole)
    assert len(ensemble.members) == 1 and backend.dropped_rays == 0 and backend.training_capacity.kept < 20_000


def test_a_dropped_ray_is_counted_and_teaches_the_error_map_nothing(table):
    learner = bare.make_learner(table, backend := strict_backend())
    learner.step(0)
    backend.training_capacity = Capacity(1 << 15, 64)
    learner.error_map.counts.zero_()
    with backend.replaying(lambda: learner.step(None)) as replay:
        batch, samples, *_ = replay().scored
    assert backend.dropped_rays == (~samples.whole).sum() > 0
    assert not batch.targets.loss_weights[~samples.whole].any()
    assert learner.error_map.counts.sum() == batch.targets.loss_weights.sum()


def test_a_failed_recording_falls_back_to_eager_steps(object_scene, table, monkeypatch):
    def fail(self, step):
        attempts.append(step)
        raise RuntimeError("operation not permitted when stream is capturing\nmore")

    attempts, said = [], []
    monkeypatch.setattr(RehearsalBackend, "_record", fail)
    learner = bare.make_learner(table, RehearsalBackend(said.append))
    train(learner, Budget(450))
    assert len(attempts) == 3 and len(said) == 1 and "stream is capturing" in said[0]
    assert learner.steps == 450 and bare.psnr_on_test_views(learner.parts.scene, object_scene) > 20.5


def psnr_of(folder, scratch):
    run("ns-eval", "--load-config", folder / "config.yml", cwd=scratch)
    return json.loads((scratch / "output.json").read_text())["results"]["psnr"]


def training_psnr_of(folder):
    """It still rises where the two eval views' has levelled off."""
    return views_of(folder, {"words": ["--data"], "place": folder})[1]


def test_ns_train_logs_evaluates_saves_and_resumes_by_true_steps(cpu, object_scene, tmp_path):
    flags = ["--steps-per-save", 110, "--steps-per-eval-image", 100, "--save-only-latest-checkpoint", False, *NO_VIEWER]
    seen = []
    for name, backend in (("cpu", []), ("rehearsal", REHEARSAL)):
        said = run(*train_words(object_scene, tmp_path, name, "--max-num-iterations", 401, *flags, *backend))
        folder = run_folder(tmp_path, name)
        log = EventAccumulator(str(folder), {"images": 0}).Reload()
        events = (log.Images("Eval Images/img"), log.Scalars("Train Loss"))
        seen.append(
            [sorted(path.name for path in folder.glob("*/*.ckpt")), *([e.step for e in each] for each in events)]
        )
    assert (
        seen[0] == seen[1] and len(seen[1][0]) == 4 and seen[1][1][:3] == [100, 200, 300] and "as a graph" not in said
    )
    assert psnr_of(folder, tmp_path) > 20
    before = training_psnr_of(folder)
    resume = ["--max-num-iterations", 600, "--load-dir", folder, *REHEARSAL, *NO_VIEWER]
    assert "600 steps" in run(*train_words(object_scene, tmp_path, "more", *resume))
    more = run_folder(tmp_path, "more")
    assert training_psnr_of(more) > before + 0.3 and psnr_of(more, tmp_path) > 20


@pytest.mark.slow
def test_an_ensemble_and_a_federation_train_through_it(cpu, object_scene, tmp_path):
    common = ["--data", object_scene, *REHEARSAL, *NO_VIEWER]
    named = ["--output-dir", tmp_path, "--experiment-name", "e", "--timestamp", "a", *SMALL]
    said = run(
        "ns-train",
        "ensemble-nerf",
        *common,
        *named,
        "--max-num-iterations",
        450,
        "--pipeline.members",
        4,
        "--pipeline.contest",
        0.5,
    )
    rounds = ["--pipeline.clients", 2, "--pipeline.rounds", 3, "--pipeline.local-steps", 110]
    said += run(*federated_words(tmp_path, "a", *common, *rounds))
    assert "as a graph" not in said and "Round 3 of 3, 2 clients" in said
    ensemble = torch.load(checkpoint_of(tmp_path / "e/ensemble-nerf/a"), weights_only=True)
    assert len(ensemble["pipeline"]["learner.members.values"]) == 1
    assert min(psnr_of(tmp_path / "e" / method / "a", tmp_path) for method in ("ensemble-nerf", "federated-nerf")) > 16
