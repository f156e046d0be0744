"""The published method's fast passes against plain torch, and its initial model."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from torch.nn.functional import linear, softplus

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import load_views, read_views
from hardmine_nerf.federated.lowrank import initial_model, mlp_passes
from hardmine_nerf.federated.lowrank.initial_model import train_initial_model
from hardmine_nerf.federated.lowrank.mlp_field import MlpField, MlpSizes
from hardmine_nerf.federated.lowrank.trainee import MlpTrainee
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.geometry.visibility import carve, seen_cells
from hardmine_nerf.ops.reference.pixels import draw_rays


def plain_radiance(layers, points, directions, ray_indices, _):
    """The original NeRF, layer by layer."""

    def encoded(vectors, octaves):
        angles = torch.cat([vectors * 2**octave for octave in range(octaves)], 1)
        return torch.cat([vectors, angles.sin(), angles.cos()], 1)

    hidden = encoded(points * math.pi / 2, 10)
    for layer in layers[:-4]:
        hidden = linear(hidden, *layer).relu()
    seen = linear(torch.cat([linear(hidden, *layers[-3]), encoded(directions[ray_indices], 4)], 1), *layers[-2])
    return 10 * softplus(linear(hidden, *layers[-4])[:, 0] - 2), linear(seen.relu(), *layers[-1]).sigmoid().T


@pytest.mark.parametrize("count", [1, 2500])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_the_chunked_passes_agree_with_their_twin(count, dtype, tolerance):
    generator, results = torch.Generator().manual_seed(0), []
    field = MlpField(MlpSizes(4, 32, 8, 8), generator)
    points, directions, upstream = (torch.randn(size, generator=generator) for size in ((count, 3), (7, 3), (4, count)))
    rays = torch.randint(7, (count,), generator=generator)
    upstream[:, 1::3] = 0
    for radiance in (mlp_passes.radiance, plain_radiance):
        densities, colours = radiance(field._layers()[:8], points, directions, rays, dtype)
        values = torch.cat([densities[None], colours])
        results.append((values, *torch.autograd.grad(values, field.weights, upstream)))
    for ours, twins in zip(*results, strict=True):
        assert (ours - twins).norm() < tolerance * twins.norm()


def trainee_of(scene, seed=0):
    table = load_views(read_views(scene))
    space = fit_space(table)
    placed = space.table_to_scene(table)
    field = MlpField(MlpSizes(2, 32, 12, 8), torch.Generator().manual_seed(0))
    return MlpTrainee(field, space, carve(placed, seen_cells(placed, False, 64)), table, 128, seed)


def test_skipping_changes_nothing_where_all_is_occupied_and_shows_nothing_where_none_is(object_scene):
    trainee = trainee_of(object_scene)
    field, rays = trainee.field, draw_rays(trainee.table, None, 50, 0.0, 0).rays
    whole = field.trace(rays, False)[1].colours
    field.occupied = torch.ones(4, 4, 4, dtype=torch.bool)
    assert whole.any() and torch.equal(field.trace(rays, False)[1].colours, whole)
    field.occupied[:] = False
    nothing = field.trace(rays, False)[1].colours
    assert not nothing.any() and not torch.autograd.grad(nothing.sum(), field.weights)[0].any()


def test_an_initial_model_goes_on_from_its_last_save_and_only_for_the_same_settings(object_scene, tmp_path):
    def trained(folder, steps, seed=0):
        trainee, said = trainee_of(object_scene, seed), []
        train_initial_model(trainee, steps, tmp_path / folder, lambda _: None, said.append)
        return trainee.field.weights, "goes on from step 100" in said[0]

    trained("a", 100)
    assert not trained("a", 1, seed=1)[1] and not trained("a", 1)[1]
    (resumed, went_on), (whole, _) = trained("a", 120), trained("b", 120)
    assert went_on and torch.equal(resumed, whole)


def test_two_runs_save_one_initial_model_at_the_same_moment(object_scene, tmp_path, monkeypatch):
    honest, trained, written = torch.save, threading.Barrier(2, timeout=60), threading.Barrier(2, timeout=0.2)

    def save(*arguments):
        honest(*arguments)
        with suppress(threading.BrokenBarrierError):  # The other never comes, if they take turns.
            written.wait()

    def run(trainee):
        train_initial_model(trainee, 2, tmp_path, lambda _: trained.wait(), print)

    monkeypatch.setattr(torch, "save", save)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, [trainee_of(object_scene) for _ in range(2)]))
    (path,) = tmp_path.rglob("*.ckpt")
    assert checkpoints.load(path)["trainee"]["steps"] == 2


def test_a_slower_run_leaves_a_faster_ones_initial_model_alone(object_scene, tmp_path, monkeypatch):
    def overtake(_):
        train_initial_model(trainee_of(object_scene), 6, tmp_path, print, print)

    monkeypatch.setattr(initial_model, "_STEPS_PER_SAVE", 2)
    train_initial_model(slower := trainee_of(object_scene), 4, tmp_path, overtake, print)
    assert slower.steps == 4 and [path.name for path in tmp_path.rglob("*.ckpt")] == ["step-000000006.ckpt"]
