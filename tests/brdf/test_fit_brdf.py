"""The fused kernels of the neural material, the ensemble that runs on them, and what a fit writes."""

import io
import json
from contextlib import suppress

import numpy as np
import pytest
import torch
from commands import refusal, run
from materials import measured_fields, tensor_file, write_textures
from PIL import Image

from hardmine_nerf.brdf.directions import draw_pairs
from hardmine_nerf.brdf.engine import engine_files
from hardmine_nerf.brdf.fitting import Data, first_values, fit
from hardmine_nerf.brdf.glsl import write_glsl
from hardmine_nerf.brdf.neural import bake, load_brdf, texels_at
from hardmine_nerf.brdf.samples import open_material
from hardmine_nerf.brdf.settings import FitSettings
from hardmine_nerf.ensemble.members import Members, Schedule
from hardmine_nerf.ops.cpu.material import CpuMaterials
from hardmine_nerf.ops.material_layout import SAMPLE, Activation, MaterialLayout, Steps
from hardmine_nerf.ops.reference.material import TorchMaterials, activate, unpack
from hardmine_nerf.settings import InputError


def uniform(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def steps_at(firsts, size):
    return Steps(np.array(firsts), size, np.full(len(firsts[0]), 0.005))


def rough_values(layout, members):
    """With biases, which a first draw has none of."""
    values = first_values(layout, members, 1)
    moments = torch.zeros(1, members, 2 * layout.size)
    TorchMaterials(layout).train(values[None], moments, uniform(50, SAMPLE), steps_at([[0, 0, 0]], 50))
    return values


@pytest.fixture(scope="module", params=["measured", "textured"])
def path(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("materials")
    (folder / "measured").write_bytes(tensor_file(measured_fields()))
    write_textures(folder / "textured")
    return folder / request.param


def test_the_decoder_has_the_papers_947_parameters():
    layout = MaterialLayout(textured=True)
    assert sum((each.inputs + each.has_bias) * each.outputs for each in layout.layers[-4:]) == 947


def test_leaky_smelu():
    x = torch.tensor([-2, -0.5, 0, 0.5, 2])
    assert activate(x, Activation.LEAKY_SMELU).tolist() == pytest.approx([-0.02, -0.005, 0.99 / 8, 0.5, 2])


@pytest.mark.parametrize("textured", [False, True])
@pytest.mark.parametrize(
    ("members", "samples", "width", "activation", "log_loss"),
    [
        (1, 1, 16, Activation.LEAKY_SMELU, False),
        (7, 130, 16, Activation.LEAKY_SMELU, False),
        (2, 700, 21, Activation.LEAKY_RELU, True),
    ],
)
def test_the_fused_kernels_agree_with_their_twin(textured, members, samples, width, activation, log_loss):
    layout, pool, results = MaterialLayout(textured, width, activation), uniform(samples + 9, SAMPLE), []
    first = rough_values(layout, members)
    for kernels in (CpuMaterials(layout, log_loss, 3), TorchMaterials(layout, log_loss)):
        values, moments = first.repeat(2, 1, 1), uniform(2, members, 2 * layout.size) * 1e-3
        moments[..., : layout.size] = 0  # So that the means hold the gradients alone.
        losses = kernels.train(values, moments, pool, steps_at([[0, 3], [9, 5]], samples))
        results.append((kernels.losses(first, pool), losses, values - first, *moments.chunk(2, 2)))
    for ours, twins in zip(*results, strict=True):
        assert (ours - twins).norm() < 2e-3 * twins.norm()


@pytest.mark.parametrize("kind", [CpuMaterials, TorchMaterials])
def test_a_member_that_is_not_finite_harms_no_other_and_is_dropped(kind):
    layout = MaterialLayout(True)
    sound, spoilt = (Members(rough_values(layout, 4)) for _ in range(2))
    unpack(layout.layers, spoilt.values)[2][0][1, 0, 0] = torch.nan
    for members in (sound, spoilt):
        losses = kind(layout).train(
            members.values[None], members.moments[None], uniform(100, SAMPLE), steps_at([[0, 9]], 90)
        )
        members.record(losses[0], 2, 2)
    spoilt.prune(4)
    assert spoilt.numbers.tolist() == [0, 2, 3]
    assert torch.equal(spoilt.values, sound.values[[0, 2, 3]]) and torch.equal(spoilt.moments, sound.moments[[0, 2, 3]])


def test_the_schedule_and_the_pruning():
    assert [Schedule(64, 0.75).size_at(progress) for progress in (0, 0.24, 0.25, 0.5, 0.75, 1)] == [64, 64, 16, 4, 1, 1]
    assert Schedule(10, 0.5).sizes == [10, 2, 1] and Schedule(1, 0.5).size_at(0) == 1
    members = Members(torch.arange(4.0)[:, None])
    members.moments += members.values
    members.losses = torch.tensor([3, 1, -torch.inf, 2])
    members.prune(2)
    assert members.numbers.tolist() == [1, 3] == members.moments[:, 0].tolist() and members.leader == 0


def test_members_are_ranked_by_a_running_mean():
    members = Members(torch.zeros(2, 1))
    for step in range(1, 101):
        members.record(torch.tensor([1.0, 2.0] if step < 100 else [1.0, 0.0]), 1, step)
    assert members.leader == 0


@pytest.mark.parametrize(
    ("members", "expected"), [(16, {(1, 16, 64), (1, 4, 256), (1, 2, 512)}), (1, {(2, 1, 512)})], ids=["many", "one"]
)
def test_a_fit_learns_repeats_and_keeps_its_work_constant_and_its_threads_busy(path, members, expected):
    material, settings = open_material(path), FitSettings(members=members, steps=400, batch=1024)
    data, kernels, work = (
        Data.of(material, settings, 1 << 14),
        CpuMaterials(settings.layout(material.attributes is not None), False, 2),
        set(),
    )
    honest = kernels.train
    kernels.train = lambda values, *rest: (work.add((*values.shape[:2], rest[2].size)), honest(values, *rest))[1]
    first, again = (fit(settings, kernels, data) for _ in range(2))
    assert work == expected and first.steps == 400 and len(first.members) == 1
    assert torch.equal(first.members.values, again.members.values)
    assert first.loss < 0.3 * min(first.history[0].losses)


def test_the_papers_regime_keeps_its_work_constant_on_fresh_samples(path):
    material, settings = open_material(path), FitSettings(paper=True, steps=200, batch=4096)
    data, kernels, calls = (
        Data.of(material, settings, 1 << 12),
        CpuMaterials(settings.layout(material.attributes is not None), False, 1),
        [],
    )
    honest = kernels.train
    kernels.train = lambda values, *rest: (calls.append((values.shape[1], *rest[1:])), honest(values, *rest))[1]
    fit(settings, kernels, data)
    assert {(members, steps.size) for members, _, steps in calls} == {(64, 64), (16, 256), (4, 1024), (1, 4096)}
    used = torch.cat([pool[first : first + steps.size, :3] for _, pool, steps in calls for first in steps.firsts[0]])
    assert len(used.unique(dim=0)) > 0.999 * len(used) == 0.999 * 50 * (64 + 256 + 1024 + 4096)
    assert [settings.rate_share(progress) for progress in (0, 0.5, 1)] == pytest.approx([1, 0.505, 0.01])
    assert settings.first_rate(textured=True) == 1e-3


def test_long_fits_of_textures_take_a_lower_rate_unless_one_is_given():
    rates = [FitSettings(max_seconds=each).first_rate(textured=True) for each in (3, 15, None, 600)]
    assert rates == pytest.approx([7e-3, 7e-3, 3.5e-3, 3.5e-3])
    assert FitSettings().first_rate(textured=False) == FitSettings(learning_rate=7e-3).first_rate(textured=True) == 7e-3


@pytest.mark.parametrize("kind", [CpuMaterials, TorchMaterials])
def test_one_huge_error_barely_moves_adams_moments(kind):
    layout, pool = MaterialLayout(False), uniform(64, SAMPLE)
    values, moments = first_values(layout, 1, 0)[None], torch.zeros(1, 1, 2 * layout.size)
    kind(layout).train(values, moments, pool, steps_at([[0] * 300], 64))
    before, pool[:, :12] = moments[..., layout.size :].max(), 40 * pool[:, :12] - 20
    loss = kind(layout).train(values, moments, pool, steps_at([[0]], 64))
    assert 10 < loss < torch.inf and moments[..., layout.size :].max() < 1.1 * before


@pytest.fixture(scope="module")
def opengl():
    with suppress(ImportError):
        import triton  # noqa: F401  # Loaded after the LLVM in Mesa, its own would crash the process.
    moderngl = pytest.importorskip("moderngl")
    try:
        return moderngl.create_standalone_context(require=330, backend="egl")
    except Exception as error:
        pytest.skip(f"needs OpenGL through EGL, as from Mesa ({error})")


def shaded(opengl, program, inputs):
    buffers = [
        (opengl.buffer(each.contiguous().numpy().tobytes()), f"{each.shape[1]}f", name) for name, each in inputs.items()
    ]
    result = opengl.buffer(reserve=200 * 12)
    opengl.simple_framebuffer((1, 1)).use()
    opengl.vertex_array(program, buffers).transform(result, vertices=200)
    return np.frombuffer(result.read(), np.float32).reshape(-1, 3)


@pytest.mark.parametrize(
    "changes", [{}, {"width": 10, "activation": "leaky-relu", "directions": "rusinkiewicz"}, {"directions": "plain"}]
)
def test_the_shader_and_the_saved_weights_give_what_torch_does(opengl, path, tmp_path, changes):
    material, settings = open_material(path), FitSettings(**changes)
    layout, (wi, wo), uv = (
        settings.layout(material.attributes is not None),
        draw_pairs(200, torch.Generator().manual_seed(0)),
        uniform(200, 2),
    )
    brdf = bake(layout, rough_values(layout, 1)[0], material, settings.directions)
    wo[0] *= -1
    (tmp_path / "weights.safetensors").write_bytes(brdf.to_bytes())
    torch.testing.assert_close(load_brdf(tmp_path / "weights.safetensors")(wi, wo, uv), brdf(wi, wo, uv))

    inputs = {"wi": wi, "wo": wo}
    if layout.textured:
        inputs["a"], inputs["b"] = texels_at(brdf.latents, uv).float().split(4, 1)
    declared = "".join(f"in vec{each.shape[1]} {name};\n" for name, each in inputs.items())
    main = f"{declared}out vec3 value;\nvoid main() {{ value = neural_brdf({', '.join(inputs)}); }}"
    program = opengl.program(vertex_shader=f"#version 330\n{write_glsl(brdf)}\n{main}", varyings=["value"])
    np.testing.assert_allclose(shaded(opengl, program, inputs), brdf(wi, wo, uv), rtol=2e-3)


def test_the_engines_shader_samples_the_latent_textures(opengl, tmp_path):
    material = open_material(write_textures(tmp_path / "textures"))
    layout, (wi, wo), uv = MaterialLayout(True), draw_pairs(200, torch.Generator().manual_seed(0)), uniform(200, 2)
    brdf = bake(layout, rough_values(layout, 1)[0], material, "stable")
    files = engine_files(brdf)
    main = "in vec3 wi, wo; in vec2 uv; out vec3 value; void main() { value = neural_material(wi, wo, uv); }"
    program = opengl.program(vertex_shader=f"#version 330\n{files.shader}\n{main}", varyings=["value"])
    images = [Image.open(io.BytesIO(each)) for each in files.textures]
    for index, texture in enumerate([opengl.texture(image.size, 3, image.tobytes()) for image in images]):
        texture.filter, program[f"neural_latents{index}"] = (opengl.NEAREST, opengl.NEAREST), index
        texture.use(index)
    values = shaded(opengl, program, {"wi": wi, "wo": wo, "uv": uv})
    np.testing.assert_allclose(values, files.rounded(wi, wo, uv), rtol=2e-3)
    np.testing.assert_allclose(values, brdf(wi, wo, uv), rtol=1e-2)


def test_the_command_writes_everything(path, tmp_path):
    assert "HDR FLIP" in run(
        "hardmine-nerf", "fit-brdf", path, "--steps", 2400, "--batch", 512, "--output-dir", tmp_path
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert 0 < metrics["loss"] < 0.4 and 0 < metrics["flip"] < 0.4 and metrics["backend"] == "cpu"
    assert Image.open(tmp_path / "sphere.png").size == (768, 256) and Image.open(tmp_path / "losses.png").width > 500
    assert "neural_material(" in (tmp_path / "material.html").read_text()
    assert len(list(tmp_path.glob("latents?.png"))) == 3 * path.is_dir()
    assert metrics.get("flip_with_textures", metrics["flip"]) == pytest.approx(metrics["flip"], rel=0.05)
    assert "neural_brdf(" in (tmp_path / "brdf.glsl").read_text()
    (wi, wo), uv, material = draw_pairs(2000, torch.Generator().manual_seed(5)), uniform(2000, 2), open_material(path)
    truth = material.reflectance(wi, wo, None if material.attributes is None else texels_at(material.attributes, uv))
    fitted = load_brdf(tmp_path / "weights.safetensors")(wi, wo, uv)
    assert 3 * (truth ** (1 / 3) - fitted ** (1 / 3)).abs().mean() == pytest.approx(metrics["loss"], rel=0.4)
    with pytest.raises(InputError, match="can't be read as a fitted material"):
        load_brdf(tmp_path / "metrics.json")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--members", 0], "--members must be between 1"),
        (["--batch", 8], "--batch must be between 64"),
        (["--max-seconds", -1], "--max-seconds must be a positive number"),
        ([], "nothing.bsdf can't be read: No such file"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, flags, message):
    assert message in refusal("hardmine-nerf", "fit-brdf", "nothing.bsdf", *flags, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
