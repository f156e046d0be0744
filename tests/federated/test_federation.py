"""Rounds, faults and resuming, with the clients in this process and without Nerfstudio."""

import io
import sys
from contextlib import nullcontext

import bare
import fake_ray
import halls
import pytest
import torch
from PIL import Image

from hardmine_nerf.captures.views import PhotoFile, View, load_views, read_views
from hardmine_nerf.federated.aggregation import AGGREGATORS
from hardmine_nerf.federated.aggregation.base import Aggregator, Contribution
from hardmine_nerf.federated.aggregation.fedavg import FedAvg
from hardmine_nerf.federated.alignment.agreement import agree
from hardmine_nerf.federated.broadcast import Broadcast
from hardmine_nerf.federated.client import Client
from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.grid import GridPlan, renderable
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.plan import Reply
from hardmine_nerf.federated.settings import CodecSettings, FederationSettings
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.federated.transport.ray_transport import RayTransport
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.codec import encode_upload, least_bytes
from hardmine_nerf.federated.wire.messages import Values
from hardmine_nerf.geometry.space import fit_space, locate_scene
from hardmine_nerf.geometry.visibility import seen_cells
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError


class Federation:
    def __init__(self, folder, backend, partition="interleave", codec="sparse", clients=3, traffic_mb=None, **settings):
        self.folder, self.warnings = folder, []
        self.transport = LocalTransport(split(read_views(folder), partition, clients), backend)
        self.agreement = agreed = agree(self.transport, "auto", 600)
        self.scene, mining = Scene(bare.SMALL, agreed.space, backend, 1), MiningSettings(samples_per_step=4000)
        plan = GridPlan(
            agreed.space,
            agreed.allowed_cells,
            self.scene.preset,
            mining,
            "off",
            False,
            CodecSettings(codec, 0.16, traffic_mb),
            1,
        )
        self.coordinator = Coordinator(
            FederationSettings(**settings), plan, self.transport, agreed.views, 1, self.warnings.append
        )

    def play(self, until, rounds=10, steps=8):
        while (done := self.coordinator.round) < until:
            self.coordinator.play_round(self.coordinator.admit(), steps, done / rounds, (done + 1) / rounds)
        return self

    def psnr(self):
        return bare.psnr_on_test_views(
            renderable(self.scene, self.coordinator.model, self.agreement.allowed(), 1), self.folder
        )

    def assert_in_step(self):
        """After one more download, every client's copy of the global model is the coordinator's."""
        self.coordinator.settings.exchanges = 1
        shared = self.coordinator.broadcast.shared.copy()
        self.play(self.coordinator.round + 1)
        assert sorted(self.coordinator.uploads) == list(range(self.transport.size))
        assert all(all(map(torch.equal, client._global, shared)) for client in self.transport.clients.values())


@pytest.mark.parametrize(("partition", "codec"), [("interleave", "sparse"), ("sectors", "dense")])
def test_clients_learn_one_scene(cpu, object_scene, partition, codec):
    federation = Federation(object_scene, cpu, partition, codec).play(10, steps=40)
    assert federation.psnr() > 20 and not federation.warnings


@pytest.mark.parametrize("scene", ["object_scene", "open_scene"])
def test_sectors_agree_on_the_space_of_the_pooled_poses(cpu, request, monkeypatch, scene):
    monkeypatch.setattr("hardmine_nerf.federated.sources.find_depths", lambda *_: None)
    folder = request.getfixturevalue(scene)
    agreed, pooled = Federation(folder, cpu, "sectors").agreement.space, fit_space(load_views(read_views(folder)))
    assert agreed.contracted == pooled.contracted and agreed.radius == pytest.approx(pooled.radius, rel=0.1)
    assert agreed.centre == pytest.approx(pooled.centre, abs=0.02)


def hall_views(tmp_path):
    hall, views = halls.room(), []
    for index, (image, pose, points) in enumerate(zip(hall.images, hall.poses, hall.points(), strict=True)):
        Image.fromarray(image).save(path := tmp_path / f"{index}.png")
        views.append(View(PhotoFile(path, None, hall.lens[:2], hall.lens[:2]), pose, hall.lens, points))
    return hall, views


def test_clients_with_points_agree_on_the_space_of_the_pooled_ones_and_get_the_prior(cpu, tmp_path):
    hall, views = hall_views(tmp_path)
    agreement = agree(LocalTransport([views[::2], views[1::2]], cpu), "auto", 60)
    agreed, pooled = agreement.space, locate_scene(hall.table, hall.points())[0]
    assert agreed.centre == pytest.approx(pooled.centre, abs=0.1 * pooled.radius)
    assert agreed[1:] == pytest.approx(pooled[1:], rel=0.15)

    client, preset = Client(0, views[::2], cpu), bare.SMALL.preset(agreed, on_gpu=False)
    client.join(GridPlan(*agreement[:2], preset, MiningSettings(), "off", False, CodecSettings(), 1), None, 0)
    assert client._trainee.learner.step(0)[0].other_losses["depth_prior_loss"] > 0


def test_the_cells_that_are_rendered_are_trained_by_every_client_that_sees_them(cpu, tmp_path):
    _, views = hall_views(tmp_path)
    shares = [views[::2], views[1::2]]
    agreement, plain = (agree(LocalTransport(shares, cpu), "auto", 60, prior) for prior in (True, False))
    assert (plain.allowed() & ~agreement.allowed()).any()
    preset = bare.SMALL.preset(agreement.space, on_gpu=False)
    for share in shares:
        client = Client(0, share, cpu)
        client.join(GridPlan(*agreement[:2], preset, MiningSettings(), "off", False, CodecSettings(), 1), None, 0)
        (learner := client._trainee.learner).prepare(0)
        seen = seen_cells(learner.views.table, True, 64)
        assert torch.equal(learner.parts.scene.grid.densities >= 0, agreement.allowed() & seen)


def test_a_client_finds_what_others_put_in_the_cells_that_it_pruned(cpu, open_scene):
    federation = Federation(open_scene, cpu)
    trainee = federation.coordinator.plan.trainee(load_views(read_views(open_scene)), cpu, 0)
    trainee.train(200, 0, 0.5)
    grid = trainee.learner.parts.scene.grid
    filled = grid.densities > 10 * grid.threshold
    grid.densities[filled] = 0
    trainee._find_others_floaters(64)
    assert (grid.densities[filled] >= grid.threshold).float().mean() > 0.5


def test_a_client_trains_with_the_whole_of_a_stored_preset(cpu, object_scene):
    plan = Federation(object_scene, cpu).coordinator.plan
    plan = plan._replace(preset=plan.preset._replace(empty_density=1.0))
    assert plan.trainee(load_views(read_views(object_scene)), cpu, 0).learner.parts.scene.preset == plan.preset


def test_a_change_that_is_never_sent_fades(cpu, object_scene):
    federation = Federation(object_scene, cpu, clients=1).play(1)
    trainee = federation.transport.clients[0]._trainee
    moments = trainee.learner.optimizer.state[trainee.learner.parts.scene.field.table]["moments"]
    trainee.values.table[~moments.any(1)] += 0.1
    federation.play(4, steps=1)
    unread = ~moments.any(1)
    assert unread.sum() > 20 and (trainee.values.table[unread] - 0.1 * 0.88**3).abs().max() < 1e-3
    assert federation.coordinator.model.table[unread].abs().max() < 1e-3


@pytest.mark.parametrize(("scene", "share"), [("open_scene", 0.5), ("object_scene", 1)])
def test_only_a_long_run_with_surroundings_lowers_its_rate(cpu, request, scene, share):
    federation = Federation(request.getfixturevalue(scene), cpu, clients=1).play(1)
    learner = federation.transport.clients[0]._trainee.learner
    full, learner.steps = learner.optimizer.param_groups[0]["lr"], 6000
    federation.play(2, steps=1)
    assert learner.optimizer.param_groups[0]["lr"] == pytest.approx(share * full)


def test_a_row_is_averaged_over_the_clients_that_changed_it(cpu, object_scene, monkeypatch):
    def train(client, order):
        change = Values(*map(torch.zeros_like, client._global))
        change.table[0], change.table[1 + client.index], change.weights[0] = client.index + 1, 5, client.index
        return Reply(messages.write_dense(change, order.exchange), 0.0)

    monkeypatch.setattr(Client, "train", train)
    coordinator = Federation(object_scene, cpu, codec="dense").play(1).coordinator
    table, weights = (
        now - first for now, first in zip(coordinator.model, coordinator.plan.first_values(), strict=True)
    )
    assert coordinator.views == [7, 7, 6]
    assert table[:5, 0].tolist() == pytest.approx([(7 + 14 + 18) / 20, 5, 5, 5, 0])
    assert weights[0].item() == pytest.approx((7 + 12) / 20)


def test_a_row_follows_the_client_that_sees_it_best():
    shape, rows = messages.Shape((3,), ((1, 4),)), torch.tensor([0, 2])
    model, rule = shape.zeros(), FedAvg(shape)
    for client, (value, importance) in enumerate([(1.0, [16.0, 1]), (-1.0, [1.0, 1])]):
        change, grades = Values(torch.full((2, 4), value), torch.zeros(4)), messages.grades_of(torch.tensor(importance))
        rule.add(Contribution(client, 5, messages.Update(messages.Kind.GRADED, 0, rows, change, grades)))
    rule.apply_to(model)
    assert model.table[:, 0].tolist() == pytest.approx([(4 - 1) / 5, 0, 0])


def test_a_download_prefers_the_rows_that_several_clients_read(cpu, object_scene):
    plan = Federation(object_scene, cpu).coordinator.plan
    broadcast, model, rows = Broadcast(plan, 2), plan.first_values(), torch.arange(2000)
    model.table[rows] += 1 + 0.1 * torch.rand(2000, 4, generator=torch.Generator().manual_seed(0))
    for client, own in enumerate([rows, rows[::2]]):
        broadcast.note(client, messages.Update(messages.Kind.CODED, 0, own, Values(model.table[own], model.weights)))
    broadcast.publish(model, least_bytes(plan.shape) + 1000)
    sent = messages.read(broadcast.downloads[-1], plan.shape).rows
    assert len(sent) > 300 and (sent % 2 == 0).all()


def test_a_round_has_as_many_exchanges_as_its_steps_and_bytes_allow(cpu, object_scene, monkeypatch):
    orders = []

    def train(client, order):
        orders.append(order)
        zeros = client._plan.shape.zeros()
        return Reply(encode_upload(client._plan.codec, client._plan.shape, order.exchange, zeros, zeros, None), 0.0)

    monkeypatch.setattr(Client, "train", train)
    coordinator = Federation(object_scene, cpu, clients=1).coordinator
    cases = [({}, 80, 3), ({}, 900, 25), ({"traffic_mb": 4}, 900, 4), ({"share_sent": 0.2}, 75, 1)]
    for settings, steps, expected in cases:
        coordinator.plan, before = coordinator.plan._replace(codec=CodecSettings(**settings)), coordinator.team_steps
        orders.clear()
        coordinator.play_round(coordinator.admit(), steps, 0, 0.1)
        assert (
            len(orders) == expected and sum(each.steps for each in orders) == steps == coordinator.team_steps - before
        )
        assert [each.start for each in orders] == [0, *(each.end for each in orders[:-1])]
        assert orders[-1].end == pytest.approx(0.1)
    assert coordinator.round == len(cases)


class Momentum(Aggregator):
    """A toy rule with state: it adds up every update that it has ever had, whatever the client's size."""

    def __init__(self, shape):
        self.velocity = shape.zeros()

    def add(self, contribution):
        contribution.update.add_to(self.velocity)

    def apply_to(self, model):
        for part, velocity in zip(model, self.velocity, strict=True):
            part.add_(velocity)

    def state_dict(self):
        return {"velocity": tuple(self.velocity)}

    def load_state_dict(self, state):
        self.velocity = Values(*state["velocity"])


def test_a_new_rule_of_aggregation_is_one_class_and_one_line_and_resumes(cpu, object_scene, monkeypatch):
    def train(client, order):
        change = Values(*map(torch.zeros_like, client._global))
        change.table[0] = 1
        return Reply(messages.write_dense(change, order.exchange), 0.0)

    monkeypatch.setattr(Client, "train", train)
    with pytest.raises(InputError, match=r"--pipeline\.aggregation must be average"):
        FederationSettings(aggregation="momentum")
    monkeypatch.setitem(AGGREGATORS, "momentum", Momentum)

    first, resumed = (Federation(object_scene, cpu, aggregation="momentum") for _ in range(2))
    torch.save(first.play(1).coordinator.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.coordinator.load_state_dict(state)
    coordinator = resumed.play(2).coordinator
    assert float(coordinator.model.table[0, 0]) == pytest.approx(3 + 6, abs=0.01)
    assert messages.read(coordinator.broadcast.downloads[-1], coordinator.plan.shape).rows.tolist() == [0]
    with pytest.raises(InputError, match=r"it had --pipeline\.aggregation momentum"):
        Federation(object_scene, cpu).coordinator.load_state_dict(state)


def test_every_counted_byte_is_a_messages(cpu, object_scene, monkeypatch):
    honest, seen = Client.train, {"up": 0, "down": 0}

    def train(client, order):
        reply = honest(client, order)
        seen["up"] += len(reply.upload)
        seen["down"] += sum(map(len, order.downloads))
        return reply

    monkeypatch.setattr(Client, "train", train)
    federation = Federation(object_scene, cpu).play(3)
    traffic = federation.coordinator.traffic
    assert sum(each.up for each in traffic) == seen["up"]
    assert sum(each.down for each in traffic) == seen["down"] + 3 * len(federation.agreement.allowed_cells)
    assert (
        traffic[0].dense == 5 * federation.coordinator.plan.shape.dense_bytes > 10 * (traffic[0].up + traffic[0].down)
    )


@pytest.mark.parametrize("codec", ["sparse", "dense"])
def test_clients_that_sit_rounds_out_catch_up(cpu, object_scene, codec):
    federation = Federation(object_scene, cpu, codec=codec, clients=4, client_share=0.5).play(5)
    assert len(federation.coordinator.uploads) == 2
    federation.coordinator.settings.client_share = 1
    federation.assert_in_step()


@pytest.mark.parametrize("trouble", [None, "late", "dies"])
def test_no_client_passes_the_traffic_limit(cpu, object_scene, monkeypatch, trouble):
    honest, clock, passed = Client.train, [0.0], [0, 0, 0]

    def train(client, order):
        passed[client.index] += sum(map(len, order.downloads))
        troubled = client.index == 1 and order.exchange in (3, 8)
        assert not (troubled and trouble == "dies")
        reply = honest(client, order)
        passed[client.index] += len(reply.upload)
        clock[0] += 601 * (troubled and trouble == "late")
        return reply

    monkeypatch.setattr(Client, "train", train)
    monkeypatch.setattr("hardmine_nerf.federated.transport.base.time.monotonic", lambda: clock[0])
    federation = Federation(object_scene, cpu, traffic_mb=0.15, rounds=10, exchanges=2).play(10, steps=20)
    counted = [each.up + each.down for each in federation.coordinator.traffic]
    assert all(sent <= total <= 150_000 for sent, total in zip(passed, counted, strict=True))
    assert trouble or (min(passed) > 130_000 and federation.psnr() > 18)


@pytest.mark.parametrize("drawn", [True, False])
@pytest.mark.parametrize("outcome", ["dies", "answers", "answers nonsense", "stays busy"])
def test_a_late_uploads_bytes_are_reserved_only_while_it_may_come(cpu, object_scene, monkeypatch, outcome, drawn):
    ray, federation = fake_ray.Ray(), Federation(object_scene, cpu, traffic_mb=0.15, rounds=10)
    monkeypatch.setattr("hardmine_nerf.federated.transport.ray_transport.running_ray", lambda _: nullcontext(ray))
    monkeypatch.setattr("hardmine_nerf.federated.transport.ray_transport.choose_backend", lambda *_: cpu)
    coordinator = federation.coordinator
    coordinator.transport = RayTransport(federation.transport.sources, "cpu", None)
    ray.stalls = lambda client, method: (client, method) == (1, "train")
    federation.play(1)

    def reserved():
        return 150_000 - coordinator.traffic[1].up - coordinator.traffic[1].down - coordinator._bytes_left(1)

    assert reserved() > 1000
    (call,), ray.stalls = ray.stalled, lambda *_: False
    call.done = outcome != "stays busy"
    call.result = {"dies": ray.exceptions.RayError(), "answers nonsense": (None, [])}.get(outcome, call.result)
    if not drawn:
        coordinator.drawn_clients = lambda: [0, 2]
    federation.play(3)
    assert (reserved() > 0) == (outcome == "stays busy")
    assert (1 in coordinator.uploads) == (drawn and outcome != "stays busy")


def test_a_client_clears_what_an_earlier_run_left_in_its_folder(cpu, object_scene, tmp_path):
    earlier = Federation(object_scene, cpu, clients=1)
    for round in (1, 3):
        earlier.play(round, steps=1).coordinator.save_clients(tmp_path)
    Federation(object_scene, cpu, clients=1).play(2, steps=1).coordinator.save_clients(tmp_path)
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["step-000000002.ckpt"]


def test_a_late_upload_joins_the_next_round(cpu, object_scene, monkeypatch):
    clock = [0.0]

    def train(client, order):
        change = Values(*map(torch.zeros_like, client._global))
        if (client.index, order.exchange) == (1, 0):
            change.table[0], clock[0] = 3, 601
        return Reply(messages.write_dense(change, order.exchange), 0.0)

    monkeypatch.setattr(Client, "train", train)
    monkeypatch.setattr("hardmine_nerf.federated.transport.base.time.monotonic", lambda: clock[0])
    federation = Federation(object_scene, cpu, codec="dense")
    assert [round(float(federation.play(rounds).coordinator.model.table[0, 0])) for rounds in (1, 2, 3)] == [0, 3, 3]


def not_finite(reply, client):
    return reply._replace(upload=messages.write_dense(Values(*(part * torch.nan for part in client._global)), 1))


FAULTS = {
    "it failed (ZeroDivisionError": lambda reply, client: 1 / 0,
    "its update is truncated": lambda reply, client: reply._replace(upload=reply.upload[:-50]),
    "its update is not one of ours": lambda reply, client: None,
    "none needs more than": lambda reply, client: reply._replace(upload=reply.upload + bytes(10**7)),
    "not finite": not_finite,
    "has an exposure that is huge": lambda reply, client: reply._replace(log_gain=(0.0, torch.nan, 0.0)),
    "not a change in round 2": lambda reply, client: reply._replace(upload=messages.write_dense(client._global, 0)),
    "missed the deadline of 600 s": "stall",
}


@pytest.mark.parametrize("warning", FAULTS)
def test_a_faulty_client_is_left_out_and_rejoins(cpu, object_scene, monkeypatch, warning):
    honest, clock = Client.train, [0.0]

    def train(client, order):
        reply = honest(client, order)
        if (client.index, order.exchange) != (1, 1):
            return reply
        clock[0] += 601 * (FAULTS[warning] == "stall")
        return reply if FAULTS[warning] == "stall" else FAULTS[warning](reply, client)

    monkeypatch.setattr(Client, "train", train)
    monkeypatch.setattr("hardmine_nerf.federated.transport.base.time.monotonic", lambda: clock[0])
    federation = Federation(object_scene, cpu).play(2)
    (said,) = federation.warnings
    assert "round 2 goes on without client 1" in said and warning in said
    assert sorted(federation.coordinator.uploads) == [0, 2]
    assert all(part.isfinite().all() for part in federation.coordinator.model)
    federation.assert_in_step()


def test_a_run_in_which_nobody_delivers_stops_with_its_model_whole(cpu, object_scene, monkeypatch):
    federation = Federation(object_scene, cpu).play(1)
    before = federation.coordinator.model.copy()
    monkeypatch.setattr(Client, "train", lambda client, order: 1 / 0)
    with pytest.raises(InputError, match="No client has delivered"):
        federation.play(2)
    assert all(map(torch.equal, before, federation.coordinator.model))


@pytest.mark.parametrize("codec", ["sparse", "dense"])
def test_a_resumed_run_ends_as_if_never_stopped(cpu, object_scene, tmp_path, codec):
    first, file = Federation(object_scene, cpu, codec=codec, exchanges=2).play(2), io.BytesIO()
    first.coordinator.save_clients(tmp_path)
    torch.save(first.coordinator.state_dict(), file)
    first.play(3).coordinator.save_clients(tmp_path)  # The coordinator's own save of this round is lost.
    first.play(5)
    for clients_kept_their_state in (True, False):
        resumed = Federation(object_scene, cpu, codec=codec, exchanges=2)
        resumed.coordinator.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        resumed.play(5)
        if clients_kept_their_state:
            assert all(map(torch.equal, first.coordinator.model, resumed.coordinator.model))
            ours, theirs = (each.coordinator.traffic[0] for each in (resumed, first))
            assert (ours.up, ours.down) == (theirs.up, theirs.down + len(first.agreement.allowed_cells))
            for path in tmp_path.rglob("*.ckpt"):
                path.write_bytes(b"spoilt")
        assert len(resumed.warnings) == 3 * (not clients_kept_their_state)
        resumed.assert_in_step()


def test_a_client_opens_only_its_own_images(cpu, object_scene, monkeypatch):
    shares, opened, at_work = split(read_views(object_scene), "sectors", 3), {0: set(), 1: set(), 2: set()}, []
    sys.addaudithook(lambda event, given: at_work and event == "open" and opened[at_work[0]].add(str(given[0])))
    honest = LocalTransport._call

    def call(transport, index, *arguments):
        at_work.append(index)
        try:
            return honest(transport, index, *arguments)
        finally:
            at_work.clear()

    monkeypatch.setattr(LocalTransport, "_call", call)
    Federation(object_scene, cpu, "sectors").play(2)
    for index, own in enumerate(shares):
        assert {path for path in opened[index] if path.endswith(".png")} == {str(view.file.image) for view in own}
