"""Runs the rounds: hands out the global model, gathers the clients' updates, and aggregates them."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.aggregation import AGGREGATORS
from hardmine_nerf.federated.aggregation.base import Contribution
from hardmine_nerf.federated.broadcast import Broadcast
from hardmine_nerf.federated.exposure import is_log_gain, recentred
from hardmine_nerf.federated.plan import Order, Plan, Reply, ResumeState
from hardmine_nerf.federated.settings import FederationSettings
from hardmine_nerf.federated.transport.base import Fault, Transport
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.federated.wire.messages import BadMessage, Kind, Values
from hardmine_nerf.federated.wire.traffic import Traffic, affordable_exchanges, allowance, bytes_to_spend
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.settings import InputError

_MOST_EMPTY_ROUNDS = 3
_GAIN_BYTES = 12


class Delivery(NamedTuple):
    """What a client did in the last round."""

    error: float
    up: int
    down: int


class Coordinator:
    """A round is split into exchanges: the longer a client trains alone, the more it fits its views with floaters."""

    def __init__(
        self,
        settings: FederationSettings,
        plan: Plan,
        transport: Transport,
        views: list[int],
        seed: int,
        warn: Callable[[str], None],
    ) -> None:
        self.settings, self.plan, self.transport, self.views, self.seed = settings, plan, transport, views, seed
        self._warn = warn
        self.round, self.local_seconds = 0, 0.0
        self.model = plan.first_values()
        """The exact aggregate. It differs from what the clients hold by the downloads' residual."""
        self.broadcast = Broadcast(plan, len(views))
        self.team_steps = 0
        self.log_gains = torch.zeros(len(views), 3)
        """Each client's mean exposure and white balance."""
        self.earlier_log_gains: dict[int, torch.Tensor] = {}
        """Each view's, where a resumed run has them. The clients of a finished one have discarded theirs."""
        self._aggregator = AGGREGATORS[settings.aggregation](plan.shape)
        self.uploads: dict[int, bytes] = {}
        """Those that the last exchange aggregated."""
        self.deliveries: dict[int, Delivery] = {}
        self.traffic = [Traffic() for _ in views]
        self._reserved: dict[int, float] = {}
        """The most bytes of each late upload that may still come."""
        self._held: dict[int, int] = {}
        """For each client that has joined, the latest exchange whose global model it is known to hold."""
        self._introduced: set[int] = set()
        self._saved: tuple[Path | None, int] = (None, 0)
        self._empty_rounds = 0

    def drawn_clients(self) -> list[int]:
        count = max(1, round(self.settings.client_share * len(self.views)))
        by_lot = sorted(range(len(self.views)), key=lambda each: random_bits(each, random_bits(self.round, self.seed)))
        return sorted(by_lot[:count])

    def admit(self) -> list[int]:
        """Lets the round's drawn clients join if they have not, and returns those that now have."""
        clients, pending = self.drawn_clients(), self.transport.pending()
        self._reserved = {client: most for client, most in self._reserved.items() if client in pending}
        new = [
            each for each in clients if each not in self._held and self._bytes_left(each) > self._joining_bytes(each)
        ]
        joining = {each: (self.plan, *self._saved, self.earlier_log_gains.get(each)) for each in new}
        for client, held in sorted(self.transport.ask("join", joining, self.settings.deadline).items()):
            self.traffic[client].down += self._joining_bytes(client) * (not isinstance(held, Fault) or held.asked)
            if isinstance(held, Fault):
                self._leave_out(client, held)
                continue
            if held == 0 and client in self._introduced and self._saved[1] > 1:
                self._warn(f"Warning: client {client} found no state of its own, and starts from the global model.")
            self._held[client] = held
            self._introduced.add(client)
        return [client for client in clients if client in self._held]

    def play_round(
        self,
        clients: list[int],
        steps: int,
        start: float,
        end: float,
        earlier: ResumeState | None = None,
        rounds_left: int | None = None,
    ) -> None:
        """`start` and `end` are the run's progress. A round in which no client delivers changes nothing."""
        first, self.deliveries = self.broadcast.exchanges, {}
        later_rounds = (rounds_left or self.settings.rounds - self.round) - 1
        count = self._count_exchanges(clients, steps, start, end)
        for index in range(count):
            before, after = (steps * each // count for each in (index, index + 1))
            span = (start + (end - start) * before / steps, start + (end - start) * after / steps)
            order = Order(first + index, [], after - before, *span, earlier, team_steps=self.team_steps)
            # One that fails is left out for the rest of the round.
            if not (clients := self._exchange(clients, order, count - index + later_rounds, opens=index == 0)):
                break
        self._empty_rounds = 0 if self.broadcast.exchanges > first else self._empty_rounds + 1
        if self._empty_rounds == _MOST_EMPTY_ROUNDS:
            raise InputError(f"No client has delivered an update in {_MOST_EMPTY_ROUNDS} tries. The warnings say why")
        self.round += self.broadcast.exchanges > first

    def view_log_gains(self) -> dict[int, torch.Tensor]:
        """Each view's, from the clients that answer. They are of use only with the poses."""
        asked = [each for each in self.uploads if self._bytes_left(each) >= _GAIN_BYTES * self.views[each]]
        found = {}
        for client, gains in self.transport.ask("log_gains", dict.fromkeys(asked, ()), self.settings.deadline).items():
            if isinstance(gains, Fault):
                self._leave_out(client, gains, f"client {client} did not tell its exposures")
            elif gains is not None:
                self.traffic[client].up += _GAIN_BYTES * len(gains)
                found[client] = gains - gains.mean(0) + self.log_gains[client]
        return found

    def save_clients(self, folder: Path) -> None:
        """Each client keeps its own state on its own machine, under this path."""
        arguments = dict.fromkeys(self._held, (folder, self.round))
        for client, answer in self.transport.ask("save", arguments, self.settings.deadline).items():
            if answer is not None:
                fault = answer if isinstance(answer, Fault) else Fault(answer, False)
                self._leave_out(client, fault, f"client {client} did not save its state")
        self._saved = (folder, self.round)

    def discard_client_states(self, folder: Path) -> None:
        """They are several times the model's size, and of no use once training is over."""
        self.transport.ask("discard", dict.fromkeys(self._held, (folder,)), self.settings.deadline)
        self._saved = (None, 0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "round": self.round,
            "local_seconds": self.local_seconds,
            "model": tuple(self.model),
            **self.broadcast.state_dict(),
            "team_steps": self.team_steps,
            "log_gains": self.log_gains,
            "aggregation": self.settings.aggregation,
            "aggregator": self._aggregator.state_dict(),
            "traffic": [asdict(each) for each in self.traffic],
            "introduced": sorted(self._introduced),
            "saved": (self._saved[0] and str(self._saved[0]), self._saved[1]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["aggregation"] != self.settings.aggregation:
            raise checkpoints.mismatch(f"it had --pipeline.aggregation {state['aggregation']}")
        self._aggregator.load_state_dict(state["aggregator"])
        self.round, self.local_seconds = state["round"], state["local_seconds"]
        self.model, self.team_steps, self.log_gains = Values(*state["model"]), state["team_steps"], state["log_gains"]
        self.broadcast.load_state_dict(state)
        self.traffic, self._introduced = [Traffic(**each) for each in state["traffic"]], set(state["introduced"])
        self._saved, self._held = (state["saved"][0] and Path(state["saved"][0]), state["saved"][1]), {}

    def look_for_client_states(self, folder: Path | None) -> None:
        """After loading, in a run's folder that may have moved. Only a finished run saves without its clients."""
        stored, round = self._saved
        self._saved = (folder or stored, round) if round == self.round else (None, 0)

    def _count_exchanges(self, clients: list[int], steps: int, start: float, end: float) -> int:
        if self.settings.exchanges:
            return min(self.settings.exchanges, steps)
        left = bytes_to_spend(self.plan.codec, min(map(self._bytes_left, clients), default=0), start)
        return max(min(affordable_exchanges(left, self.plan.shape, start, end), steps // self.plan.fewest_steps), 1)

    def _exchange(self, clients: list[int], order: Order, exchanges_left: int, opens: bool) -> list[int]:
        """Returns the clients that delivered in time."""
        shape, now, gain_bytes = self.plan.shape, order.exchange, _GAIN_BYTES * self.plan.exposure
        downloads = {client: self.broadcast.since(self._held[client]) for client in clients}
        lengths = {client: sum(map(len, own)) + gain_bytes for client, own in downloads.items()}
        # A client's gains come up with the upload, and those of its views after the round.
        left = {each: self._bytes_left(each) - lengths[each] - gain_bytes * (1 + self.views[each]) for each in clients}
        for client in [each for each in clients if left[each] < codec.least_bytes(shape)]:
            self._leave_out(client, Fault("it has too little of --pipeline.traffic-mb left", lost=False))
            del left[client]
        spendable = bytes_to_spend(self.plan.codec, min(left.values(), default=0), order.start)
        most = allowance(spendable, shape, order.start, order.end, exchanges_left)
        order, gains = order._replace(most_bytes=most.up), self.log_gains.tolist()
        orders = {each: (order._replace(downloads=downloads[each], log_gain=tuple(gains[each])),) for each in left}
        answers, accepted, uploads = self.transport.ask("train", orders, self.settings.deadline), 0, {}
        for client, reply in self.transport.late_answers():
            self._reserved.pop(client, None)
            if isinstance(reply, Reply):
                accepted += self._add(client, reply, range(now + 1))
        # In the clients' order, whichever came first, so that their sums round alike.
        for client, reply in sorted(answers.items()):
            if not isinstance(reply, Fault) or reply.asked:
                self.traffic[client].down += lengths[client]
                self.traffic[client].dense += opens * self.plan.dense_bytes * (2 if downloads[client] else 1)
            if isinstance(reply, Fault):
                self._leave_out(client, reply)
                if reply.asked and not reply.lost and most.up < math.inf:
                    self._reserved[client] = most.up + gain_bytes
            elif self._add(client, reply, range(now, now + 1)):
                accepted += 1
                uploads[client], self._held[client] = reply.upload, now
                _, up, down = self.deliveries.get(client, (0, 0, 0))
                self.deliveries[client] = Delivery(reply.error, up + len(reply.upload), down + lengths[client])
        if accepted:
            self.uploads, self.log_gains = uploads, recentred(self.log_gains, self.views)
            self.team_steps += accepted * order.steps
            self._aggregator.apply_to(self.model)
            self.broadcast.publish(self.model, most.down)
        return list(uploads)

    def _leave_out(self, client: int, fault: Fault, outcome: str | None = None) -> None:
        self._warn(f"Warning: {outcome or f'round {self.round + 1} goes on without client {client}'}: {fault.cause}.")
        if fault.lost:
            self._held.pop(client, None)

    def _joining_bytes(self, client: int) -> int:
        return self.plan.message_bytes + _GAIN_BYTES * len(self.earlier_log_gains.get(client, ()))

    def _bytes_left(self, client: int) -> float:
        spent = self.traffic[client].up + self.traffic[client].down + self._reserved.get(client, 0)
        return 1e6 * (self.plan.codec.traffic_mb or math.inf) - spent

    def _add(self, client: int, reply: Any, exchanges: range) -> bool:
        """Whether it was a sound change, from one of those exchanges."""
        try:
            numbers = (reply.seconds, reply.error) if isinstance(reply, Reply) else (None,)
            if not (all(isinstance(each, float) for each in numbers) and math.isfinite(reply.seconds)):
                raise BadMessage("is not one of ours")
            self.traffic[client].up += len(reply.upload) if isinstance(reply.upload, bytes) else 0
            if reply.log_gain is not None and not is_log_gain(reply.log_gain):
                raise BadMessage("has an exposure that is huge or not finite")
            update = messages.read(reply.upload, self.plan.shape)
            if update.exchange not in exchanges or update.kind == Kind.WHOLE_MODEL:
                raise BadMessage(f"is not a change in round {self.round + 1}")
        except BadMessage as error:
            self._leave_out(client, Fault(f"its update {error}", lost=True))
            return False
        self._aggregator.add(Contribution(client, self.views[client], update))
        self.broadcast.note(client, update)
        if reply.log_gain is not None:
            self.log_gains[client] = torch.tensor(reply.log_gain)
            self.traffic[client].up += _GAIN_BYTES
        self.local_seconds += reply.seconds
        return True
