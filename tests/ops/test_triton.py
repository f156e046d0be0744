"""The Triton kernels against their twins: on a GPU if there is one, or else under Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import bare
import pytest
import torch

from hardmine_nerf.ops import backends, parity
from hardmine_nerf.ops.interface import AdamStep, Keep, Regularisers, RowGradient, Selection
from hardmine_nerf.ops.layout import FieldLayout
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.settings import InputError

pytest.importorskip("triton", reason="needs Triton, which torch brings on Linux only")

from triton.runtime import interpreter

from hardmine_nerf.ops.gpu.backend import TritonBackend
from hardmine_nerf.ops.queued import Capacity

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCRIPTS = Path(__file__).parents[2] / "scripts"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Numpy's, about lanes that are masked off.


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    """It would patch its language anew for every call within a kernel, which is most of its time."""
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        is_tritons = function.__module__.startswith("triton.")
        if is_tritons not in patched:
            patched.add(is_tritons)
            return patch(function)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *a, **k: (patched.clear(), launch(*a, **k))[1])


def problem_of(contracted, rays, layout=parity.SMALL_LAYOUT, step=0.04):
    problem = parity.make_problem(contracted, rays, layout, seed=rays, device=DEVICE)
    return problem._replace(marching=problem.marching._replace(step_size=step))


def traced(backend, problem, change=lambda rays: rays, keep=Keep.ENCODINGS):
    batch = backend.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed)
    occupancy = TorchBackend().pack_occupancy(problem.densities, 1.0)
    return batch, backend.trace(problem.field, occupancy, problem.marching, change(batch.rays), keep)


def everything(samples):
    return Selection(torch.arange(len(samples.logits), device=DEVICE), torch.ones_like(samples.deltas))


@pytest.mark.parametrize("check", parity.CHECKS)
@pytest.mark.parametrize(("contracted", "rays", "half"), [(False, 1, False), (False, 37, True), (True, 37, False)])
def test_kernel_agrees_with_its_twin(check, contracted, rays, half):
    check(TritonBackend(DEVICE, half), problem_of(contracted, rays))


@pytest.mark.parametrize("check", [parity.check_rays, parity.check_selection])
def test_several_blocks(check):
    check(TritonBackend(DEVICE), problem_of(False, 1100))


def test_rays_longer_than_the_first_waves():
    problem = problem_of(False, 9, step=0.006)
    thin = problem._replace(field=problem.field._replace(table=problem.field.table / 20))
    assert traced(TorchBackend(), thin)[1].packed_info[:, 1].max() > 80
    parity.check_trace(TritonBackend(DEVICE, False), thin)
    parity.check_compositing(TritonBackend(DEVICE, False), thin)


@pytest.mark.parametrize("layout", [FieldLayout(1, 8, 16, 16, 16, 1), FieldLayout(9, 12, 8, 128, 48, 3)])
def test_other_sizes_of_field(layout):
    problem = problem_of(False, 9, layout)
    partly = problem._replace(field=problem.field._replace(active_levels=min(layout.num_levels, 3)))
    parity.check_learning(TritonBackend(DEVICE, False), partly)


@pytest.mark.parametrize("bad", ["empty", torch.nan, torch.inf])
def test_rays_without_samples_give_zero_gradients(bad):
    def spoil(rays):
        return rays._replace(fars=rays.nears) if bad == "empty" else rays._replace(origins=rays.origins + bad)

    backend, problem = TritonBackend(DEVICE), problem_of(True, 20)
    batch, samples = traced(backend, problem, spoil)
    scores = backend.score(samples, batch.targets, 0.01, Regularisers(0.1, 1.0))
    gradient = backend.backward(problem.field, samples, scores.gradients, everything(samples), True)
    assert samples.total() == 0 and scores.losses.isfinite().all() and not backend.composite(samples).opacities.any()
    assert not (gradient.mlp_params.any() or gradient.table.values.any() or gradient.positions.any())
    assert not backend.select_by_chance(scores.norms, None, 100, 0).factors.any()


@pytest.mark.parametrize("capacity", [Capacity(130, 1024), Capacity(4096, 40)])
def test_full_buffers_drop_whole_rays_in_a_replay_and_grow_outside_one(capacity):
    backend, problem = TritonBackend(DEVICE, False), problem_of(False, 37)
    backend.training_capacity = backend.rendering_capacity = capacity
    occupancy, (batch, twins) = backend.pack_occupancy(problem.densities, 1.0), traced(TorchBackend(), problem)
    inputs = (problem.field, occupancy, problem.marching, batch.rays)
    with backend.replaying(lambda: backend.trace(*inputs, Keep.ENCODINGS)) as replay:
        ours = replay()
    assert ours.total() > 0 and backend.dropped_rays == (~ours.whole).sum() > 0
    assert torch.equal(ours.packed_info[:, 1], twins.packed_info[:, 1] * ours.whole)
    expected = twins.logits[ours.whole[twins.ray_indices]]
    torch.testing.assert_close(ours.without_padding().logits, expected, atol=0.02, rtol=0)
    for keep in (Keep.ENCODINGS, Keep.NOTHING):
        assert torch.equal(backend.trace(*inputs, keep).packed_info, twins.packed_info)


def test_a_ray_that_overflows_asks_for_nothing_more():
    backend, problem = TritonBackend(DEVICE, False), problem_of(False, 9, step=0.006)
    rays = backend.draw_rays(problem.table, None, problem.rays, 0.05, problem.seed).rays
    inputs = (problem.field, backend.pack_occupancy(problem.densities, 1.0), problem.marching, rays, Keep.NOTHING)
    assert 4 < backend.trace_within(Capacity(4, 4), *inputs)[1][0] <= 8 * problem.rays


def test_a_ray_that_is_not_sound_spoils_no_other():
    backend, problem = TritonBackend(DEVICE), problem_of(False, 20)
    batch, samples = traced(backend, problem)
    spoilt = samples.ray_indices[0]
    samples.logits[0] = torch.nan
    scores = backend.score(samples, batch.targets, 0.04, Regularisers(0.1, 0.0))
    assert scores.losses[spoilt].isnan() and all(part.isfinite().all() for part in scores[1:])
    assert scores.norms.any() and not scores.norms[samples.ray_indices == spoilt].any()


def test_adam_skips_zero_and_non_finite_gradients():
    values, moments = torch.ones(3, 4, device=DEVICE), torch.full((3, 8), 0.5, device=DEVICE)
    listed = (torch.tensor([[1]]).int(), torch.tensor([[[0, torch.nan, torch.inf, 2]]]), torch.tensor([1]))
    TritonBackend(DEVICE).adam(
        values, moments, RowGradient(*(part.to(DEVICE) for part in listed)), AdamStep(0.1, 0.9, 0.99, 1e-15)
    )
    assert (values != 1).nonzero().tolist() == [[1, 3]] and (moments != 0.5).nonzero().tolist() == [[1, 3], [1, 7]]


@pytest.fixture(scope="module")
def table(object_scene):
    return bare.table_of(*bare.load(object_scene))


@pytest.mark.parametrize("steps", [2, pytest.param(7, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["off", "combined"])
def test_a_tiny_scene_follows_the_torch_backends_loss(table, mode, steps):
    both = (TritonBackend(DEVICE), TorchBackend(DEVICE))
    learners = [bare.make_learner(table, backend, mode=mode, samples_per_step=700) for backend in both]
    first = learners[0].parts.scene.field.table.detach().clone()
    for step in range(steps):
        ours, twins = (learner.step(step / 100)[0].loss.item() for learner in learners)
        assert ours == pytest.approx(twins, rel=0.03)
    ours, twins = (learner.parts.scene.field.table.detach().flatten() - first.flatten() for learner in learners)
    assert torch.cosine_similarity(ours, twins, 0) > 0.7


class NoWaiting(torch.overrides.TorchFunctionMode):
    """Refuses all that would read a device's memory or copy to it, as the capture of a CUDA graph does."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        reads = {"item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__index__"}
        assert name not in reads | {"nonzero", "tensor", "new_tensor", "masked_select", "bincount", "repeat_interleave"}
        if name in ("__getitem__", "__setitem__"):
            assert getattr(arguments[1], "dtype", None) != torch.bool
        return function(*arguments, **keywords or {})


@pytest.mark.skipif(DEVICE == "cuda", reason="on a GPU, the capture of a graph is the test")
@pytest.mark.parametrize("mode", ["off", "paper", "rays", "combined"])
def test_replays_never_wait_for_the_device(table, monkeypatch, mode):
    learner = bare.make_learner(
        table, TritonBackend(DEVICE), mode=mode, poses="SE3", exposure=True, samples_per_step=200
    )
    learner.step(0)
    launches = []
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", lambda self, *a, **k: launches.append(self.fn.__name__))
    monkeypatch.setattr(torch, "empty", torch.zeros)  # The kernels that would fill them don't run.
    with NoWaiting(), learner.parts.scene.backend.replaying(lambda: learner.step(None)) as replay:
        replay()
        replay()
    assert launches.count("draw_rays") == 2 and launches.count("adam") == 4


@pytest.mark.slow
@pytest.mark.skipif(DEVICE == "cuda", reason="it watches the interpreter")
def test_training_needs_no_kernel_that_the_start_up_check_did_not_run(table, open_scene, monkeypatch):
    def note(self, *arguments, grid, warmup, **constants):
        kinds = (each.dtype if torch.is_tensor(each) else each is None for each in arguments)
        launched.add((self.fn.__name__, *kinds, *sorted(constants.items())))
        return launch(self, *arguments, grid=grid, warmup=warmup, **constants)

    launch, launched = interpreter.InterpretedFunction.run, set()
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", note)
    for contracted in (False, True):
        parity.check_all(TritonBackend(DEVICE), problem_of(contracted, 9, FieldLayout(8, 8, 4, 32, 32, 2)))
    checked = set(launched)
    for each in (table, bare.table_of(*bare.load(open_scene))):
        for settings in ({}, {"mode": "rays", "poses": "SE3", "exposure": True}):
            learner = bare.make_learner(each, TritonBackend(DEVICE), **settings)
            learner.rays = 8
            learner.step(0)
    assert launched == checked


def test_each_repeated_step_draws_other_rays():
    backend, problem = TritonBackend(DEVICE), problem_of(False, 20)
    drawn = torch.zeros(3, 20, device=DEVICE)

    def step():
        drawn.copy_(drawn.roll(1, 0))
        drawn[0] = backend.draw_rays(problem.table, None, 20, 0.0, 5).rays.offsets

    step()
    with backend.replaying(step) as replay:
        replay()
        replay()
    assert len(drawn.unique()) == 60
    parity.check_rays(backend, problem)


@pytest.mark.parametrize(
    ("capability", "shared_kb"),
    [(75, 64), *(pytest.param(*each, marks=pytest.mark.slow) for each in ((86, 99), (89, 99), (90, 227), (120, 99)))],
)
def test_every_kernel_compiles(capability, shared_kb, tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    words = [sys.executable, Path(__file__).parents[1] / "support/compile_kernels.py", str(capability)]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)
    assert {kernel["name"] for kernel in report["compiled"]} == set(report["declared"])
    for kernel in report["compiled"]:
        assert kernel["shared"] <= shared_kb * 1024, kernel
        if capability >= 86 and kernel["name"] in ("run_networks", "backpropagate"):
            assert kernel["tensor_cores"] and kernel["spilled"] <= (128 if capability == 120 else 0), kernel


@pytest.mark.parametrize("fault", ["wrong", "lacking"])
def test_auto_falls_back_and_says_why_but_a_named_backend_is_an_error(cpu, monkeypatch, fault):
    make_problem = parity.make_problem
    monkeypatch.setattr(backends, "triton_lacks", lambda: ["a C compiler"] if fault == "lacking" else [])
    monkeypatch.setattr(parity, "make_problem", lambda *a, device=None, **k: make_problem(*a, **k))
    monkeypatch.setattr(
        TritonBackend, "__init__", lambda self, device, say: setattr(self, "device", torch.device("cpu"))
    )
    monkeypatch.setattr(TritonBackend, "draw_rays", lambda self, *given: cpu.draw_rays(*given[:-1], 99))
    cause, said = "a C compiler" if fault == "lacking" else "drawing rays", []
    assert backends.choose_backend("auto", said.append, "cuda").name == "cpu"
    assert any(line.startswith("Warning") and "triton" in line and cause in line for line in said)
    with pytest.raises(InputError, match=f"backend triton can't run here .*{cause}.*doctor"):
        backends.choose_backend("triton", said.append, "cuda")


def test_the_gpu_check_runs_without_nerfstudio_and_its_other_helpers(object_scene, tmp_path):
    hidden = (
        "import sys, runpy; sys.modules.update(nerfstudio=None, numba=None, tyro=None, jaxtyping=None, psutil=None)"
    )
    script = f"runpy.run_path({str(SCRIPTS / 'gpu_check.py')!r}, run_name='__main__')"
    code = f"{hidden}; sys.path.insert(0, {str(SCRIPTS)!r}); {script}"
    flags = ["--seconds", "0.5", "--stride", "8", "--no-tuning", *(["--rehearse"] if DEVICE == "cpu" else [])]
    done = subprocess.run(
        [sys.executable, "-c", code, object_scene, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    runs = [
        value for name, value in json.loads((tmp_path / "gpu_check.json").read_text()).items() if name.endswith("0.5 s")
    ]
    assert len(runs) >= 2 and all(run["psnr_against_seconds"][-1][1] > 5 and run["steps"] > 0 for run in runs)
