"""A new loss is one function and one setting, and a new parameter one entry of the layout."""

import dataclasses

import bare
import pytest
import torch

from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.federated.grid import GridTrainee, shape_of
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.ops.layout import FieldLayout
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.rehearsal import RehearsalBackend
from hardmine_nerf.training import scoring
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.loop import train
from hardmine_nerf.training.settings import LossSettings


@dataclasses.dataclass(frozen=True)
class MoreLosses(LossSettings):
    opacity: float = 0.0
    redness: float = 0.0
    tint: float = 0.0


@pytest.fixture(autouse=True)
def more_losses(monkeypatch):
    monkeypatch.setattr(scoring, "LOSSES", dict(scoring.LOSSES))

    @scoring.loss
    def opacity(inputs):
        return inputs.sum_by_ray(inputs.weights).square()

    @scoring.loss
    def redness(inputs):
        return inputs.sum_by_ray(inputs.weights * inputs.logits[:, 0].sigmoid() + 1e-3 * inputs.logits[:, 3].square())

    @scoring.loss
    def tint(inputs):
        return (inputs.scene.field.tint - 0.5).square().sum().expand(len(inputs.batch.views))


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


def learner_with(table, backend, **weights):
    learner = bare.make_learner(table, backend, samples_per_step=1500)
    learner.losses = MoreLosses(**weights)
    return learner


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["cpu", "torch", "rehearsal", "triton"])
def test_added_losses_are_logged_and_join_the_scores_as_autograd_has_it(cpu, table, name):
    if name == "triton":
        pytest.importorskip("triton", reason="needs Triton, which torch brings on Linux only")
        from hardmine_nerf.ops.gpu.backend import TritonBackend

        backend = TritonBackend("cuda" if torch.cuda.is_available() else "cpu", half_precision=False)
    else:
        backend = {"cpu": cpu, "torch": TorchBackend(), "rehearsal": RehearsalBackend()}[name]
    learner = learner_with(table, backend, opacity=0.3, redness=0.2)
    learner.rays = 12
    learner.prepare(0)
    learner.score(batch := learner.draw())  # Fits the capacities.
    ours = learner.score(batch)
    learner.losses = MoreLosses()
    plain = learner.score(batch)

    samples = ours.samples.without_padding()
    logits = samples.logits.clone().requires_grad_()
    weights = TorchBackend().sample_weights(samples._replace(logits=logits))
    opacities = scoring.sum_by_ray(weights, samples)
    reds = scoring.sum_by_ray(weights * logits[:, 0].sigmoid() + 1e-3 * logits[:, 3].square(), samples)
    used = batch.targets.loss_weights
    expected = {"opacity_loss": 0.3 * (opacities.square() * used).mean(), "redness_loss": 0.2 * (reds * used).mean()}
    (gradient,) = torch.autograd.grad(sum(expected.values()), logits)

    assert plain.other_losses == {} and gradient.norm() > 0
    torch.testing.assert_close(ours.other_losses, expected, rtol=1e-3, atol=0)
    added = ours.scores.gradients - plain.scores.gradients
    assert (added[: len(logits)] - gradient).norm() < 2e-3 * gradient.norm() and not added[len(logits) :].any()
    torch.testing.assert_close(ours.scores.norms, ours.scores.gradients.norm(dim=1))


def test_an_added_loss_is_replayed(cpu, table):
    opacities, said = [], []
    for weight in (0, 0.3):
        learner = learner_with(table, RehearsalBackend(said.append))
        train(learner, Budget(193), span=(0, 0.5))
        learner.losses = MoreLosses(opacity=weight)
        train(learner, Budget(60), span=(0.5, 0.5))
        opacities.append(bare.render(learner.parts.scene, *bare.view_rays(table, 0)).opacities.mean())
    assert said == [] and opacities[1] < 0.6 * opacities[0]


def test_an_added_parameter_is_trained_seated_and_sent(cpu, table, monkeypatch):
    shapes = FieldLayout.dense_shapes.fget
    monkeypatch.setattr(FieldLayout, "dense_shapes", property(lambda self: {**shapes(self), "tint": [(1, 4)]}))
    plain = learner_with(table, cpu, tint=1.0)
    ensemble = EnsembleLearner(plain.parts, table, plain.settings, 1, Schedule(3, 0.9), losses=plain.losses)
    before = (ensemble.members.values[:, -4:] - 0.5).abs().sum(1)
    bare.train(ensemble, 1000, until=20)
    assert ((ensemble.members.values[:, -4:] - 0.5).abs().sum(1) < before - 0.2).all()

    trainee = GridTrainee(learner_with(table, cpu, tint=1.0))
    field, first = trainee.learner.parts.scene.field, trainee.values.copy()
    trainee.train(20, 0, 0.1)
    change = trainee.values.minus(first)
    upload = codec.encode_upload(CodecSettings(), shape_of(field.layout), 0, trainee.values, first, None)
    messages.read(upload, shape_of(field.layout)).add_to(first)
    greatest = float(change.weights[-4:].abs().max())
    assert greatest > 0.05
    torch.testing.assert_close(first.weights[-4:], field.tint.detach(), atol=0.25 * greatest, rtol=0)


def test_a_loss_of_the_wrong_shape_is_named(cpu, table):
    scoring.LOSSES["opacity"] = lambda inputs: inputs.weights
    with pytest.raises(ValueError, match=r"The loss opacity must have the shape \[64\]"):
        learner_with(table, cpu, opacity=1.0).step(0)
