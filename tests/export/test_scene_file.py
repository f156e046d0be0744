"""The `.nerf` format and its quantisation."""

import json
import math
import random
import zlib

import numpy as np
import pytest
import safetensors.numpy
import torch
from exported import HEADER, made

from hardmine_nerf import load_scene
from hardmine_nerf.export import scene_file
from hardmine_nerf.export.scene_file import Header, read_scene_file


@pytest.fixture(scope="module")
def content():
    return made()[0].to_bytes()


def test_a_file_gives_back_what_was_written(tmp_path):
    written = made(25_000)[0]
    written = written._replace(tan_half_fovs=torch.tensor([0.5, 0.25]).expand(len(written.poses), 2))
    written.table.multiples[:2] = torch.tensor([[-127, 127, -8, 8], [0, -1, 15, -16]])
    (tmp_path / "a.nerf").write_bytes(written.to_bytes())
    read = read_scene_file(tmp_path / "a.nerf")
    assert read.header == HEADER
    torch.testing.assert_close((*read.table, *read[2:6]), (*written.table, *written[2:6]), rtol=0, atol=0)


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
