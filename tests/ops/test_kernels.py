"""Every CPU kernel against its plain-torch twin, values and gradients."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from hardmine_nerf.ops import parity
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.ops.cpu.backend import CpuBackend
from hardmine_nerf.ops.interface import AdamStep, Keep, Probing, Regularisers, RowGradient, Selection
from hardmine_nerf.ops.layout import FieldLayout
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.settings import InputError


@pytest.fixture(params=["cpu", "torch"])
def backend(request, cpu):
    return cpu if request.param == "cpu" else TorchBackend()


def traced(backend, problem, keep=Keep.ENCODINGS, change=lambda rays: rays):
    batch = backend.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed)
    occupancy = backend.pack_occupancy(problem.densities, 1.0)
    return batch, backend.trace(problem.field, occupancy, problem.marching, change(batch.rays), keep)


def everything(count):
    return Selection(torch.arange(count), torch.ones(count))


@pytest.mark.parametrize("check", parity.CHECKS)
@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("rays", [1, 63, 700])
def test_kernel_agrees_with_its_twin(cpu, check, contracted, rays):
    check(CpuBackend(3), parity.make_problem(contracted, rays, seed=rays))


@pytest.mark.parametrize(
    "layout",
    [FieldLayout(1, 8, 16, 16, 16, 1), FieldLayout(8, 14, 16, 256, 64, 2), FieldLayout(13, 12, 8, 128, 48, 3)],
)
def test_other_sizes_of_field(cpu, layout):
    problem = parity.make_problem(False, 100, layout)
    for active in {1, layout.num_levels}:
        partly = problem._replace(field=problem.field._replace(active_levels=active))
        parity.check_trace(cpu, partly)
        parity.check_learning(cpu, partly)


@pytest.mark.parametrize("step", [0.003, 0.0178, 0.06])
def test_skipping_empty_space_loses_no_lone_cell(cpu, step):
    problem = parity.make_problem(False, 2000)
    lone = (torch.rand(128, 128, 128, generator=torch.Generator().manual_seed(0)) < 3e-4) * 2.0
    problem = problem._replace(densities=lone, marching=problem.marching._replace(step_size=step, min_density=0.0))
    ours, twins = (traced(each, problem)[1] for each in (cpu, TorchBackend()))
    assert len(twins.logits) > 5
    assert (ours.packed_info[:, 1] != twins.packed_info[:, 1]).sum() <= 1


def test_thread_count_changes_no_sample(cpu):
    problem = parity.make_problem(True, 500)
    one, many = (traced(CpuBackend(threads), problem)[1] for threads in (1, 5))
    assert all(torch.equal(a, b) for a, b in zip(one[:6], many[:6], strict=True))


def test_the_lists_of_rows_are_the_same_whatever_came_before(cpu):
    def rows_of(backend, problem):
        samples = traced(backend, problem)[1]
        inputs = (problem.field, samples, torch.ones_like(samples.logits), everything(len(samples.logits)), False)
        return backend.backward(*inputs).table.to_dense(len(problem.field.table))

    used, large = CpuBackend(3), parity.make_problem(False, 300, FieldLayout(3, 13, 16, 64, 16, 1))
    for problem in (large, parity.make_problem(True), large):
        assert torch.equal(rows_of(used, problem), rows_of(CpuBackend(1), problem))
    for first_slot in (2**30, 2**30 + 1):  # The last before the slots are counted anew, and the first after.
        used._first_slot = max(used._first_slot, first_slot)
        assert torch.equal(rows_of(used, large), rows_of(CpuBackend(1), large))
    assert used._first_slot < 2**20


@pytest.mark.parametrize("threads", [1, 3])
def test_chores_are_done_once_and_in_order_by_the_end_of_adam(cpu, threads):
    backend, done = CpuBackend(threads), []
    for number in range(3):
        backend.defer(partial(done.append, number))
    for _ in range(2):
        gradient = RowGradient.of_all_rows(torch.ones(1 << 16))
        backend.adam(torch.ones(1 << 14, 4), torch.ones(1 << 14, 8), gradient, AdamStep(0.1, 0.9, 0.99, 1e-15))
        assert done == [0, 1, 2]


@pytest.mark.parametrize("side", [32, 128])
def test_probes_surround_lone_cells_up_to_the_walls(cpu, side):
    lone = (torch.rand((side,) * 3, generator=torch.Generator().manual_seed(0)) < 5e-3) * 2.0
    ours, twins = (each.probe_cells(lone, Probing(1.0, (1, 64), 5, 3.0, 0.5)) for each in (cpu, TorchBackend()))
    assert torch.equal(ours[0], twins[0]) and torch.allclose(ours[1], twins[1])


def test_rays_without_samples_give_zero_gradients(backend):
    problem = parity.make_problem(False)
    batch, samples = traced(backend, problem, change=lambda rays: rays._replace(fars=rays.nears))
    scores = backend.score(samples, batch.targets, 0.01, Regularisers(0.1, 1.0))
    gradient = backend.backward(problem.field, samples, scores.gradients, everything(0), True)
    assert len(samples.logits) == 0 and scores.losses.isfinite().all()
    assert not backend.composite(samples).opacities.any()
    assert not gradient.mlp_params.any() and not gradient.table.counts.any()


@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_ray_that_is_not_finite_has_no_samples(backend, contracted, bad):
    def spoil(rays):
        rays.origins[::2, 0] = bad
        rays.directions[1::2, 1] = bad
        return rays

    assert len(traced(backend, parity.make_problem(contracted), change=spoil)[1].logits) == 0


def test_adam_skips_zero_and_non_finite_gradients(backend):
    values, moments = torch.ones(3, 4), torch.full((3, 8), 0.5)
    gradient = RowGradient(torch.tensor([[1]]).int(), torch.tensor([[[0, torch.nan, torch.inf, 2]]]), torch.tensor([1]))
    backend.adam(values, moments, gradient, AdamStep(0.1, 0.9, 0.99, 1e-15))
    assert (values != 1).nonzero().tolist() == [[1, 3]]
    assert (moments != 0.5).nonzero().tolist() == [[1, 3], [1, 7]]


def test_rendering_between_the_passes_is_safe_but_another_scoring_pass_is_refused(cpu):
    problem = parity.make_problem(False)
    samples = traced(cpu, problem)[1]
    inputs = (problem.field, samples, torch.ones_like(samples.logits), everything(len(samples.logits)), False)
    before = cpu.backward(*inputs).mlp_params
    traced(cpu, problem._replace(seed=5), Keep.NOTHING)
    assert torch.equal(cpu.backward(*inputs).mlp_params, before)
    traced(cpu, problem._replace(seed=5))
    with pytest.raises(ValueError, match="latest trace"):
        cpu.backward(*inputs)


def test_a_tensor_of_the_wrong_shape_is_refused_by_name(backend):
    problem = parity.make_problem(False)
    (batch, samples), field = traced(backend, problem), problem.field
    short, nothing = samples.deltas[1:], Regularisers(0.0, 0.0)
    calls = {
        "cumulative": lambda: backend.draw_rays(problem.table, torch.arange(3), 5, 0.0, 0),
        "fars": lambda: traced(backend, problem, change=lambda rays: rays._replace(fars=rays.fars[:, None])),
        "deltas": lambda: backend.composite(samples._replace(deltas=short)),
        "costs": lambda: backend.score(samples, batch.targets, 0.1, nothing._replace(costs=short)),
        "keys": lambda: backend.select_by_chance(short, samples.ray_indices, 5, 0),
        "gradients": lambda: backend.backward(field, samples, samples.logits[1:], everything(1), False),
        "moments": lambda: backend.adam(field.table, field.table, None, None),
        "table": lambda: backend.log_density(field._replace(table=field.table[1:]), torch.zeros(1, 3)),
        "densities": lambda: backend.pack_occupancy(problem.densities[1:], 1.0),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name} must have the shape"):
            call()


@pytest.mark.parametrize("part", ["level 0", "matrix 4"])
def test_a_wrong_gradient_of_one_small_part_is_noticed(cpu, monkeypatch, part):
    def backward(*arguments):
        gradient = honest(*arguments)
        if not arguments[-1]:  # The kernel that training runs by default.
            (gradient.table.values[0] if part == "level 0" else gradient.mlp_params[-512:]).mul_(1.05)
        return gradient

    honest = CpuBackend.backward
    monkeypatch.setattr(CpuBackend, "backward", backward)
    with pytest.raises(parity.Disagreement, match=part):
        parity.check_learning(CpuBackend(1), parity.make_problem(False))


def test_a_wrong_kernel_is_noticed(cpu, monkeypatch):
    honest, said = CpuBackend.log_density, []
    monkeypatch.setattr(CpuBackend, "log_density", lambda *arguments: honest(*arguments) * 1.01)
    assert choose_backend("auto", said.append).name == "torch"
    assert "Warning" in said[-1] and "the density" in said[-1]
    with pytest.raises(InputError, match=r"--pipeline\.model\.backend cpu can't run"):
        choose_backend("cpu")


@pytest.mark.slow
def test_kernels_for_a_processor_without_avx(tmp_path):
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    code = "from hardmine_nerf.ops.backends import choose_backend; choose_backend('cpu')"
    done = subprocess.run([sys.executable, "-c", code], env={**os.environ, **target}, capture_output=True, text=True)
    assert "Compiling the CPU kernels" in done.stdout and "agrees with plain PyTorch" in done.stdout, done.stderr
