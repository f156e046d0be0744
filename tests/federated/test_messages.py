"""What clients and coordinator send each other, and the views that each client is given."""

import json
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hardmine_nerf.captures.views import read_views
from hardmine_nerf.federated.lowrank.mlp_field import MlpField, MlpSizes
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import codec, entropy, messages
from hardmine_nerf.federated.wire.messages import BadMessage, Kind, Shape, Values
from hardmine_nerf.settings import InputError

SHAPE = Shape((101, 3000, 900), ((16, 32), (32, 8)))
CODECS = [CodecSettings("dense"), CodecSettings(share_sent=0.16)]


def change(seed=0):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.tensor([1.0, 0.1, 0.5]).repeat_interleave(torch.tensor(SHAPE.level_rows))[:, None]
    return Values(torch.randn(SHAPE.rows, 4, generator=generator) * sizes, torch.randn(768, generator=generator))


def sent(settings, values, importance=None):
    message = codec.encode_upload(settings, SHAPE, 7, values, SHAPE.zeros(), importance)
    update, received = messages.read(message, SHAPE), Values(*map(torch.zeros_like, values))
    update.add_to(received)
    assert update.exchange == 7
    return message, received


def resealed(message):
    return bytes(message[:-4]) + struct.pack("<I", zlib.crc32(message[:-4]))


def test_the_format_is_pinned():
    message = messages.write_dense(Values(torch.ones(1, 4), torch.tensor([2.0])), 3)
    assert message[:-4] == struct.pack("<4sBBIII" + "I4f" + "If", b"HMFU", 3, 0, 3, 1, 1, 16, 1, 1, 1, 1, 4, 2)
    assert message == resealed(message) and len(message) == Shape((1,), ((1, 1),)).dense_bytes


def test_dense_is_exact():
    assert all(map(torch.equal, sent(CODECS[0], change())[1], change()))


@given(st.integers(0, 1000), st.floats(0.01, 1))
def test_sparse_sends_the_most_salient_rows_to_within_a_step(seed, share):
    values, importance = change(seed), torch.rand(SHAPE.rows, generator=torch.Generator().manual_seed(seed + 1))
    message, received = sent(CodecSettings(share_sent=share), values, importance)
    rows = messages.read(message, SHAPE).rows
    assert set(rows.tolist()) == set(
        (values.table.square().sum(1) * importance).topk(int(share * SHAPE.rows)).indices.tolist()
    )
    assert (received.table - values.table)[rows].norm() < 0.29 * values.table[rows].norm()  # A step of 0.9 RMS.
    assert (received.weights - values.weights).norm() < 0.13 * values.weights.norm()
    assert len(message) < 1400 + 3.5 * len(rows)


@given(st.integers(0, 1000), st.integers(0, 9000))
def test_a_message_fills_most_of_its_allowance_and_never_more(seed, spare):
    most = codec.least_bytes(SHAPE) + spare
    message = codec.encode_upload(CodecSettings(), SHAPE, 0, change(seed), SHAPE.zeros(), None, most)
    every_row = codec.encode_upload(CodecSettings(), SHAPE, 0, change(seed), SHAPE.zeros(), None)
    assert len(message) <= most and (0.8 * spare < len(message) or message == every_row)


def test_an_upload_has_each_rows_importance_to_within_a_factor_of_two():
    importance = (3 * torch.randn(SHAPE.rows, generator=torch.Generator().manual_seed(0))).exp()
    update = messages.read(sent(CODECS[1], change(), importance)[0], SHAPE)
    ratios = messages.importance_of(update.grades) / (importance / importance.mean())[update.rows]
    assert 0.499 < ratios.min() < 0.6 and 1.7 < ratios.max() < 2.001


def test_the_rows_of_a_large_table_are_the_most_salient_too():
    shape, generator = Shape((300_000,), ((4, 4),)), torch.Generator().manual_seed(0)
    values = Values(torch.randn(shape.rows, 4, generator=generator), torch.ones(16))
    message = codec.encode_upload(CodecSettings(share_sent=0.1), shape, 0, values, shape.zeros(), None)
    assert torch.equal(messages.read(message, shape).rows, values.table.norm(dim=1).topk(30_000).indices.sort().values)


@given(st.lists(st.sets(st.sampled_from([0, 1, 2, 7, 8, 1000, 2**23, 2**24 - 1])), max_size=3))
def test_any_rows_come_back(levels):
    rows = [np.array(sorted(each), np.int64) for each in levels]
    coded = entropy.encode(entropy.Symbols(rows, None, [np.ones(len(each)) for each in rows]))
    assert [set(each) for each in entropy.decode(*coded, (2**24,) * len(rows), 1, [], False).rows] == levels


def test_the_coder_comes_near_the_entropy_and_keeps_its_bytes():
    chance = np.random.RandomState(0)
    rows = np.flatnonzero(chance.rand(100_000) < 0.02)
    grades, group = np.arange(len(rows)) % 4 + 15, np.arange(4 * len(rows)) % 5 - 2
    models, coded = entropy.encode(entropy.Symbols([rows], grades, [group]))
    assert len(coded) < 1.02 * (100_000 * 0.14144 + len(rows) * (2 + 4 * np.log2(5))) / 8
    assert zlib.crc32(models + coded) == 4090814851
    (read_rows,), read_grades, (read_group,) = entropy.decode(models, coded, (100_000,), 4, [], True)
    assert (read_rows == rows).all() and (read_grades == grades).all() and (read_group == group).all()
    with pytest.raises(ValueError, match="beyond the table"):
        entropy.decode(models, coded, (rows[-1],), 4, [], True)


def test_error_feedback_delivers_everything_in_the_end():
    owed = change()
    for _ in range(40):
        owed = Values(*(left - got for left, got in zip(owed, sent(CODECS[1], owed)[1], strict=True)))
    assert all(left.norm() < 0.01 * whole.norm() for left, whole in zip(owed, change(), strict=True))


def test_no_change_costs_little():
    message, received = sent(CODECS[1], Values(*map(torch.zeros_like, change())))
    assert len(message) < 300 and not any(part.any() for part in received)


@pytest.mark.parametrize("settings", CODECS)
def test_a_spoilt_message_is_refused_with_the_cause(settings):
    message = sent(settings, change())[0]
    for spoilt, cause in [
        (b"", "not one of ours"),
        ({"a": 1}, "not one of ours"),
        (message[:-9], "truncated or damaged"),
        (message[:40] + bytes([message[40] ^ 1]) + message[41:], "truncated or damaged"),
        (message[:4] + b"\x09" + message[5:], "has format 9"),
        (resealed(message[:5] + b"\x02" + message[6:]), "another model"),
        (message + bytes(10**6), "none needs more than"),
        (resealed(message + bytes(4)), "sections|not an update"),
    ]:
        with pytest.raises(BadMessage, match=cause):
            messages.read(spoilt, SHAPE)
    with pytest.raises(BadMessage, match="another model"):
        messages.read(message, Shape((4002,), SHAPE.matrices))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -1e30])
def test_values_that_are_not_sound_are_refused(bad):
    values = change()
    values.table[5, 1] = bad
    with pytest.raises(BadMessage, match="huge or not finite"):
        messages.read(messages.write_dense(values, 0), SHAPE)


def test_a_section_that_unpacks_to_gigabytes_is_not_unpacked():
    message = messages._seal(Kind.CELLS, 0, 64**3, 0, [zlib.compress(bytes(50_000_000))])
    with pytest.raises(BadMessage, match="wrong length"):
        messages.read_cells(message, 64, 64, 64)


@pytest.mark.parametrize("settings", CODECS)
def test_any_changed_bytes_give_a_sound_update_or_a_refusal(settings):
    message, generator, refused = sent(settings, change())[0], torch.Generator().manual_seed(0), 0
    for trial in range(400):
        changed = bytearray(message)
        for at in torch.randint(60 if trial % 2 else len(message), (2,), generator=generator).tolist():
            changed[at] = int(torch.randint(256, (), generator=generator))
        try:
            assert all(part.isfinite().all() for part in messages.read(resealed(changed), SHAPE).values)
        except BadMessage:
            refused += 1
    assert refused > 50


def test_the_mlp_is_the_papers_and_factorising_keeps_its_share():
    field = MlpField(MlpSizes(4, 128, 8, 8), torch.Generator().manual_seed(0))
    assert len(field.weights) == 2 * 84_548
    points, matrix = torch.rand(50, 3), field._layers()[1][0].detach()
    before, sizes = field.density(points), torch.linalg.svdvals(matrix)
    field.factorise(1.0, rank=1000)
    torch.testing.assert_close(field.density(points), before, atol=1e-4, rtol=1e-4)
    field.factorise(0.9)
    assert sizes[: field.ranks[1] - 1].sum() < 0.9 * sizes.sum() <= sizes[: field.ranks[1]].sum()
    assert field.ranks[4] == 1


def test_partitions_share_out_every_view_once(object_scene):
    views = read_views(object_scene)

    def spread(own):
        return torch.stack([view.pose[:2, 3] for view in own]).std(0).norm()

    interleaved, sectors = split(views, "interleave", 3), split(views, "sectors", 3)
    for parts in (interleaved, sectors):
        assert sorted(view.file.image for own in parts for view in own) == sorted(view.file.image for view in views)
        assert sorted(map(len, parts)) == [6, 7, 7]
    assert max(map(spread, sectors)) < min(map(spread, interleaved))
    by_folder = split(views + read_views(object_scene, "test"), "folders", None)
    assert [{view.file.image.parent.name for view in own} for own in by_folder] == [{"test"}, {"train"}]
    with pytest.raises(InputError, match=r"--pipeline\.clients must be at most 20"):
        split(views, "sectors", 21)
    with pytest.raises(InputError, match=r"--pipeline\.partition folders finds the images in 1 folder"):
        split(views, "folders", None)


@pytest.mark.parametrize("model", ["OPENCV", "OPENCV_FISHEYE"])
def test_a_clients_own_reader_makes_nerfstudios_rays(capture, model):
    from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

    from hardmine_nerf.studio.datamanager import HardmineDataManagerConfig

    meta = json.loads((capture / "transforms.json").read_text())
    meta.update(camera_model=model, k1=0.1, k2=-0.05, p1=0.01, p2=-0.02, cx=22.0, cy=17.0)
    (capture / "transforms.json").write_text(json.dumps(meta))
    parser = NerfstudioDataParserConfig(orientation_method="none", center_method="none", auto_scale_poses=False)
    stock = HardmineDataManagerConfig(data=capture, dataparser=parser).setup().train_dataset.views()[0]
    own = next(view for view in read_views(capture) if view.file == stock.file)
    torch.testing.assert_close(own.pose, stock.pose)
    torch.testing.assert_close(own.lens.directions, stock.lens.directions, atol=1e-4, rtol=0)
