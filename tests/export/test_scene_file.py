"""The `.nerf` format, its rounding, and the staging that it stores."""

import json
import math
import random
import zlib

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from hardmine_nerf import load_scene
from hardmine_nerf.export import scene_file
from hardmine_nerf.export.camera_paths import camera_path
from hardmine_nerf.export.compression.quantising import quantise
from hardmine_nerf.export.scene_file import Header, SceneFile, read_scene_file
from hardmine_nerf.geometry.staging import Stage, looking_at

Z = torch.tensor([0, 0, 1.0], dtype=torch.float64)
HEADER = Header(
    **{"name": "a", "num_levels": 3, "log2_hashmap_size": 11, "base_res": 8, "max_res": 64, "hidden_dim": 16},
    **{"colour_layers": 1, "contracted": False, "step_size": 0.05, "near": 0, "min_density": 0.1, "slope": 0.4},
    **{"background": (1, 1, 1), "rotation": np.eye(3).tolist(), "centre": (0, 0, 0), "scale": 1},
    **{"up": (0, 0, 1), "position": (3, 0, 1), "target": (0, 0, 0)},
)


def made(most_bytes=9000):
    chance, layout = torch.Generator().manual_seed(0), HEADER.layout
    table = torch.randn(layout.table_rows, 4, generator=chance)
    importance = (2 * torch.randn(layout.table_rows, generator=chance)).exp() * (torch.arange(len(table)) % 5 > 0)
    mlp_params = torch.randn(layout.num_mlp_params, generator=chance).half().float()
    occupied = torch.arange(64**3).view(64, 64, 64) % 999 < 300
    quantised = quantise(layout, table, importance, most_bytes)
    return SceneFile(HEADER, quantised, mlp_params, occupied, torch.eye(4)[None, :3]), table, importance


@pytest.fixture(scope="module")
def content():
    return made()[0].to_bytes()


def test_a_file_gives_back_what_was_written(tmp_path):
    written = made(25_000)[0]
    written.table.multiples[:2] = torch.tensor([[-127, 127, -8, 8], [0, -1, 15, -16]])
    (tmp_path / "a.nerf").write_bytes(written.to_bytes())
    read = read_scene_file(tmp_path / "a.nerf")
    assert read.header == HEADER
    assert all(
        torch.equal(*pair) for pair in zip((*read.table, *read[2:]), (*written.table, *written[2:]), strict=True)
    )


def test_bits_go_where_they_matter():
    errors = []
    for size in (3000, 6000, 12_000):
        file, table, importance = made(size)
        misses = (file.table.values(HEADER.layout, torch.zeros_like(table)) - table).square().sum(1)
        errors.append(float(misses @ importance))
        assert not file.table.grades[importance == 0].any()
        assert misses[importance > 10].mean() < 0.3 * misses[(importance > 0) & (importance < 1)].mean()
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def rewritten(content, header=None, **arrays):
    stored = safetensors.numpy.load(zlib.decompress(content[8:]))
    text = json.dumps({**json.loads(stored["header"].tobytes()), **(header or {})})
    return content[:8] + zlib.compress(
        safetensors.numpy.save({**stored, "header": np.frombuffer(text.encode(), "u1"), **arrays})
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "is not a scene"),
        (lambda content: b"\x89PNG" + content, "is not a scene"),
        (lambda content: content[:-3], r"truncated or damaged \(it ends early"),
        (lambda content: content[:4] + b"\x09" + content[5:], "has format 9.*Upgrade"),
        (lambda content: content[:8] + zlib.compress(bytes(3_000_000)), "more than 1 MB"),
        (lambda content: rewritten(content, {"hidden_dim": 17}), "hidden_dim"),
        (lambda content: rewritten(content, {"step_size": 1e-30}), "step_size"),
        (lambda content: rewritten(content, {"num_levels": 32, "log2_hashmap_size": 24, "base_res": 999}), "at most"),
        (lambda content: rewritten(content, steps=np.full((3, 3), np.nan, "f4")), "steps must be"),
        (lambda content: rewritten(content, low_nibbles=np.zeros(3, "u1")), "low_nibbles must be"),
    ],
)
def test_a_bad_file_is_refused_with_its_path(content, tmp_path, monkeypatch, spoil, message):
    monkeypatch.setattr(scene_file, "MAX_BYTES", 1_000_000)
    (tmp_path / "a.nerf").write_bytes(spoil(content))
    with pytest.raises(ValueError, match=rf"a\.nerf .*{message}"):
        load_scene(tmp_path / "a.nerf")


@pytest.mark.parametrize("tries", [60, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_fuzzed_file_is_refused_or_renders(cpu, content, tmp_path, monkeypatch, tries):
    monkeypatch.setattr("hardmine_nerf.export.frames.choose_backend", lambda *given, **named: cpu)
    chance, body, path, opened = random.Random(tries), zlib.decompress(content[8:]), tmp_path / "a.nerf", 0
    odd = [0, -1, 1e300, 2**40, 1e-12, 7, 64, None, "x", [], [0, 0, 0], [1e12] * 3, True, math.nan]
    for _ in range(tries):
        spoilt = bytearray(body)
        spoilt[chance.randrange(chance.choice((700, len(body))))] = chance.choice(b"0123456789FUIB\xff\x7f\0")
        changed = rewritten(content, {chance.choice(list(Header.model_fields)): chance.choice(odd)})
        path.write_bytes(chance.choice((changed, content[:8] + zlib.compress(spoilt, 1))))
        try:
            scene = load_scene(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            opened += 1
            assert scene.render(np.eye(4), [[4, 0, 2], [0, 4, 2], [0, 0, 1]], 4, 4).colour.shape == (4, 4, 3)
    assert 0 < opened < tries


def orbit(first, last, elevation=0.5, count=30):
    angles = torch.linspace(first, last, count, dtype=torch.float64)
    places = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, math.tan(elevation))], 1)
    return torch.stack([looking_at(3 * each, 0 * Z, Z) for each in places])


@given(st.integers(0, 1000), st.floats(1.5, 6.0), st.floats(0, 1.0))
def test_up_is_found_on_part_of_a_tilted_orbit(seed, arc, elevation):
    turn = torch.linalg.matrix_exp((skew := torch.randn(3, 3, generator=torch.Generator().manual_seed(seed))) - skew.T)
    assert Stage.of(turn.double() @ orbit(0, arc, elevation)).up @ turn[:, 2].double() > math.cos(math.radians(3))


def test_a_whole_orbit_opens_where_its_filming_began():
    assert Stage.of(orbit(1, 7.2)).opening_camera()[:2, 3] / 3 @ torch.tensor([math.cos(1), math.sin(1)]).double() > 0.9


@pytest.mark.parametrize("first", [0.0, 2.0])
def test_an_orbit_stays_upright_within_the_arc_that_was_filmed(first):
    path = camera_path(Stage.of(orbit(first, first + 2.2)), 60)
    angles = (torch.atan2(path[:, 1, 3], path[:, 0, 3]) - first) % (2 * math.pi)
    assert angles.max() < 2.2 and angles.max() - angles.min() > 1.7 and angles.diff().abs().max() < 0.15
    assert path[:, 2, 0].abs().max() < 0.02 and path[:, 2, 1].min() > 0.5


def test_close_ups_do_not_lead_an_orbit_behind_its_subject():
    close_ups = orbit(2, 3.5, count=8) * torch.tensor([1, 1, 1, 0.4])
    path = camera_path(Stage.of(torch.cat([orbit(0, 2), close_ups])), 60)
    assert torch.atan2(path[:, 1, 3], path[:, 0, 3]).abs().max() < 2


@pytest.mark.parametrize("looks", [[(0, 1, -0.2)] * 3, [(1e-3, 0, -1), (-1e-3, 0, -1), (1e-3, 0, -1)]])
def test_a_walk_or_a_survey_gives_a_smooth_path_near_its_cameras(looks):
    """A survey flies its rows there and back."""
    places = torch.cartesian_prod(torch.arange(8.0), torch.arange(3.0), torch.ones(1)).double()
    poses = torch.stack([looking_at(each, each + torch.tensor(looks[int(each[1])]), Z) for each in places])
    stage = Stage.of(poses[torch.randperm(24, generator=torch.Generator().manual_seed(0))])
    path = camera_path(stage, 100)
    assert stage.subject is None and stage.up[2] > 0.95 and torch.cdist(path[..., 3], places).amin(1).max() < 0.75
    assert path.diff(dim=0).abs().max() < 0.2 and (path[:, :, 3] - path[0, :, 3]).norm(dim=1).max() > 1.5
