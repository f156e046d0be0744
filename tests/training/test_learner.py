"""The training step, without Nerfstudio."""

import io
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import bare
import pytest
import torch

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.ops.cpu.backend import CpuBackend
from hardmine_nerf.ops.interface import Rays, Samples
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.radiance.occupancy import UNSEEN
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.settings import UNBOUNDED, SceneSettings
from hardmine_nerf.training.budget import DEFAULT_STEPS, Budget
from hardmine_nerf.training.schedule import phase_at

MODES = ["off", "paper", "rays", "combined"]


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_learns_an_object(cpu, object_scene, table, mode):
    learner = bare.train(bare.make_learner(table, cpu, mode=mode), 400)
    assert bare.psnr_on_test_views(learner.parts.scene, object_scene) > 20.5


def test_an_unbounded_scene_is_learned(cpu, open_scene):
    scene = bare.train(bare.make_learner(bare.table_of(*bare.load(open_scene)), cpu), 600).parts.scene
    assert scene.space.contracted
    assert bare.psnr_on_test_views(scene, open_scene) > 17.5


def test_the_backends_train_alike(cpu, table):
    learners = [bare.make_learner(table, backend, mode="off") for backend in (cpu, TorchBackend())]
    for step in range(12):
        ours, twins = (learner.step(step / 100)[0].loss.item() for learner in learners)
        assert ours == pytest.approx(twins, rel=0.02)


@pytest.mark.parametrize("mode", ["off", "rays", "combined"])
def test_keeping_every_sample_gives_the_unmined_gradient(cpu, table, mode):
    learner = bare.train(bare.make_learner(table, cpu, mode=mode, share=1), 1000, until=20)
    scene, field = learner.parts.scene, learner.parts.scene.field
    step = learner(0.5)
    scored, mined = step.scored, learner.loss(step)
    (3 * mined).backward()

    # One graph from the table to the loss.
    (rays, targets, *_), samples = scored.batch, scored.samples
    directions = rays.directions[samples.ray_indices]
    points = rays.origins[samples.ray_indices] + samples.distances[:, None] * directions
    twin = TorchBackend()
    logits = twin.shade(scene.field_params(), twin.geometry(scene.field_params(), points / 2 + 0.5), directions)
    colours, opacities, *_ = twin.composite(samples._replace(logits=logits))
    rgb, alpha = (targets.pixels / 255).split([3, 1], 1)
    errors = colours - rgb * alpha + (alpha - opacities[:, None]) * targets.backgrounds
    losses = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=0.1)
    loss = (losses * targets.loss_weights[:, None]).mean()
    expected = torch.autograd.grad(3 * loss, (field.table, field.weights))

    assert mined.item() == pytest.approx(loss.item(), rel=1e-3)
    for ours, plain in zip(
        (field.table_gradient.to_dense(len(field.table)), field.weights.grad), expected, strict=True
    ):
        assert (ours - plain).norm() < 0.01 * plain.norm()


def test_rays_mode_keeps_whole_rays(cpu, table):
    scored, selection, _ = bare.train(bare.make_learner(table, cpu, mode="rays"), 100, until=30).step(0.3)
    counts = scored.samples.packed_info[:, 1]
    kept = torch.bincount(scored.samples.ray_indices[selection.indices], minlength=len(counts))
    assert ((kept == 0) | (kept == counts)).all() and 0 < kept.sum() < counts.sum()


@pytest.mark.parametrize(("settings", "scaled"), [({}, True), ({"mode": "rays"}, True), ({"mode": "paper"}, False)])
def test_which_rules_reweight(cpu, table, settings, scaled):
    selection = bare.make_learner(table, cpu, **settings).step(0)[1]
    assert bool((selection.factors > 1).any()) == scaled


@pytest.mark.parametrize(("error", "length", "ratio"), [(1e-3 / 4, 2, 0.5), (1e-3, 14, 0.5), (1e-9, 2, 0.1)])
def test_rays_go_by_the_root_of_error_over_cost_and_no_patch_is_forgotten(cpu, table, error, length, ratio):
    errors = ErrorMap(len(table.corners))
    for seed in range(30):
        batch = cpu.draw_rays(table, errors.cumulative, 20_000, 0.0, seed)
        odd_one = batch.views == 3
        samples = SimpleNamespace(packed_info=torch.where(odd_one, length, 2)[:, None].expand(-1, 2))
        errors.record(batch, samples, torch.where(odd_one, error, 1e-3) * batch.targets.loss_weights)
        errors.refresh()
    by_view = batch.views.bincount()
    assert float(by_view[3] / by_view.median()) == pytest.approx(ratio, rel=0.25)


def test_one_seed_gives_one_result_and_a_resumed_run_the_same(cpu, table):
    def fresh(seed=1):
        return bare.make_learner(table, CpuBackend(2), seed=seed, poses="SE3", exposure=True)

    def savable(learner):
        return (*learner.parts, learner, learner.optimizer)

    whole = bare.whole_state(bare.train(fresh(), 300))
    file = io.BytesIO()
    torch.save([each.state_dict() for each in savable(bare.train(fresh(), 300, until=205))], file)
    file.seek(0)
    resumed = fresh(seed=2)
    for each, state in zip(savable(resumed), torch.load(file, weights_only=True), strict=True):
        each.load_state_dict(state)
    assert bare.differing(whole, bare.whole_state(bare.train(resumed, 300))) == []
    assert "0.field.table" in bare.differing(whole, bare.whole_state(bare.train(fresh(seed=2), 300)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["no samples", "zero scores", "nan", "inf"])
def test_a_batch_with_nothing_sound_changes_nothing(cpu, table, mode, fault):
    learner = bare.train(bare.make_learner(table, cpu, mode=mode), 100, until=17)
    learner.prepare(0.2)
    batch = learner.draw()
    before, reported = bare.whole_state(learner), []
    if fault == "no samples":
        batch.rays.fars.zero_()
    else:
        batch.targets.loss_weights.fill_({"zero scores": 0, "nan": torch.nan, "inf": torch.inf}[fault])
    with mock.patch.object(learner, "draw", return_value=batch):
        assert learner.step(0.2, reported.append).selection is None
    assert bare.differing(before, bare.whole_state(learner)) == ["3._extra_state"]  # The step count.
    assert learner.step(0.2, reported.append)[1] is not None
    assert [each.selection is None for each in reported] == [True, False]


def test_rendering_changes_nothing_and_gives_surfaces(cpu, table):
    learner = bare.train(bare.make_learner(table, cpu), 300)
    before = bare.whole_state(learner)
    origins, directions = bare.view_rays(table, 0)
    picture = render(learner.parts.scene, origins, 2 * directions)
    assert bare.differing(before, bare.whole_state(learner)) == []
    solid = picture.opacities > 0.9
    assert solid.any() and (origins + picture.depths[:, None] * directions)[solid].abs().max() < 1.35
    assert ((picture.normals() * directions).sum(1)[solid] < 0).float().mean() > 0.75
    hardness = learner.parts.hardness.at(picture.positions())
    assert hardness[solid].mean() > 10 * hardness[picture.opacities == 0].mean()
    assert not render(learner.parts.scene, origins, directions, fars=torch.ones(len(origins))).opacities.any()


def test_the_nearer_limit_sets_the_progress():
    assert Budget(steps=DEFAULT_STEPS // 2, seconds=1e6).progress == 0.5
    assert Budget(max_seconds=10, steps=10**7, seconds=2).progress == 0.2
    assert Budget(100, 10, steps=70, seconds=2).progress == 0.7
    assert Budget(100, 10, steps=70, seconds=20).progress == 1


def test_an_extended_run_only_raises_its_rate_and_not_all_the_way():
    for reached in (0.1, 0.4, 0.9, 1.0):
        before, after = phase_at(reached, UNBOUNDED, 900), phase_at(reached / 3, UNBOUNDED, 900, reached)
        assert after._replace(rate_share=0) == before._replace(rate_share=0)
        assert before.rate_share <= after.rate_share <= max(before.rate_share, 0.5)
    assert phase_at(1, UNBOUNDED, 900, 1).rate_share == phase_at(1, UNBOUNDED, 900).rate_share


def test_the_lower_layers_do_without_nerfstudio():
    modules = "hardmine_nerf.training.loop, hardmine_nerf.radiance.renderer, hardmine_nerf.captures.views"
    code = f"import sys, {modules}; print(sorted({{'nerfstudio', 'numba'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_cells_beside_an_occupied_one_are_probed_as_often_unless_unseen(cpu, table):
    scene = bare.make_learner(table, cpu).parts.scene
    grid = scene.grid
    grid.threshold, grid.densities[0, 20, 63], grid.densities[1, 21, 62] = 1.0, 2.0, UNSEEN
    grid.update(cpu, scene.field_params(), (1, 1 << 30), 1, 0.5, 1.0)
    expected = torch.zeros_like(grid.densities, dtype=torch.bool)
    expected[:2, 19:22, 62:], expected[1, 21, 62] = True, False
    assert torch.equal(grid.densities > 0, expected)


@pytest.mark.parametrize("backend", [CpuBackend, TorchBackend])
def test_visible_samples_raise_their_cells_unless_those_are_unseen(cpu, backend):
    rays = Rays(torch.tensor([[-1.0, 0.1, 0.6]]), torch.tensor([[1.0, 0, 0]]), *torch.zeros(3, 1))
    logits = torch.tensor([5.0, 7, 9, 0.5]).log()[:, None].repeat(1, 4)
    distances, weights = torch.tensor([0.2, 0.7, 1.2, 1.7]), torch.tensor([0.2, 0.05, 0.3, 0.4])
    packed_info, owners = torch.tensor([[0, 4]], dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
    densities = torch.ones(4, 4, 4)
    densities[3, 2, 2] = UNSEEN
    expected = densities.clone()
    expected[3, 2, 0] = 5
    samples = Samples(packed_info, owners, logits, distances, distances, distances, 4, None)
    backend().mark_cells(densities, False, rays, samples, weights)
    assert torch.allclose(densities, expected)


def test_a_firm_cell_is_not_probed_but_fades_until_it_is(cpu, table):
    scene = bare.make_learner(table, cpu).parts.scene
    grid, found = scene.grid, []
    grid.threshold, grid.densities[5, 5, 5] = 10.0, 1000.0
    for turn in range(5):
        grid.update(cpu, scene.field_params(), (1, 1), turn, 0.3, 10.0)
        found.append(float(grid.densities[5, 5, 5]))
    assert found == pytest.approx([300, 90, 40, 12, 3.6])


def test_the_finest_levels_wait_for_a_long_run_unless_they_were_asked_for():
    assert [phase_at(1, UNBOUNDED, steps).active_levels for steps in (3999, 4000, 8000, 99_000)] == [6, 7, 8, 8]
    asked = SceneSettings(max_res=4096).preset(SceneSpace((0, 0, 0), 1, True), on_gpu=False)
    assert phase_at(1, asked, 100).active_levels == 8
