"""Runs the rounds: hands out the global model, gathers the clients' updates, and aggregates them."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.aggregation import AGGREGATORS
from hardmine_nerf.federated.aggregation.base import Contribution
from hardmine_nerf.federated.plan import Order, Plan, Reply, ResumeState
from hardmine_nerf.federated.settings import FederationSettings
from hardmine_nerf.federated.transport.base import Fault, Transport
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.federated.wire.messages import BadMessage, Kind, Values
from hardmine_nerf.federated.wire.traffic import Traffic, allowance
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.settings import InputError

_MOST_EMPTY_ROUNDS = 3


class Delivery(NamedTuple):
    """What a client did in the last round."""

    error: float
    up: int
    down: int


class Coordinator:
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
        self._shared = self.model.copy()
        self._aggregator = AGGREGATORS[settings.aggregation](plan.shape)
        self._senders = torch.zeros(plan.shape.rows)
        """For each row, the views of the clients that sent it in this round, whatever the rule makes of them."""
        self.downloads: list[bytes] = []
        """The latest rounds', for clients that missed some."""
        self.uploads: dict[int, bytes] = {}
        """Those that the last round aggregated."""
        self.deliveries: dict[int, Delivery] = {}
        self.traffic = [Traffic() for _ in views]
        self._reserved: dict[int, float] = {}
        """The most bytes of each late upload that may still come."""
        self._held_rounds: dict[int, int] = {}
        """For each client that has joined, the latest round whose global model it is known to hold."""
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
            each
            for each in clients
            if each not in self._held_rounds and self._bytes_left(each) > self.plan.message_bytes
        ]
        joining = dict.fromkeys(new, (self.plan, *self._saved))
        for client, held in sorted(self.transport.ask("join", joining, self.settings.deadline).items()):
            self.traffic[client].down += self.plan.message_bytes * (not isinstance(held, Fault) or held.asked)
            if isinstance(held, Fault):
                self._leave_out(client, held)
                continue
            if held == 0 and client in self._introduced and self._saved[1] > 1:
                self._warn(f"Warning: client {client} found no state of its own, and starts from the global model.")
            self._held_rounds[client] = held
            self._introduced.add(client)
        return [client for client in clients if client in self._held_rounds]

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
        downloads = {client: self._downloads_since(self._held_rounds[client]) for client in clients}
        lengths = {client: sum(map(len, own)) for client, own in downloads.items()}
        left = {client: self._bytes_left(client) - lengths[client] for client in clients}
        for client in [each for each in clients if left[each] < codec.least_bytes(self.plan.shape)]:
            self._leave_out(client, Fault("it has too little of --pipeline.traffic-mb left", lost=False))
            del left[client]
        rounds_left = rounds_left or self.settings.rounds - self.round
        most = allowance(min(left.values(), default=0), self.plan.shape, start, end, rounds_left)
        orders = {
            client: (Order(self.round, downloads[client], steps, start, end, earlier, most.up),) for client in left
        }
        answers = self.transport.ask("train", orders, self.settings.deadline)
        accepted, uploads, self.deliveries = 0, {}, {}
        for client, reply in self.transport.late_answers():
            self._reserved.pop(client, None)
            if isinstance(reply, Reply):
                accepted += self._add(client, reply, range(self.round + 1))
        # In the clients' order, whichever came first, so that their sums round alike.
        for client, reply in sorted(answers.items()):
            if not isinstance(reply, Fault) or reply.asked:
                self.traffic[client].down += lengths[client]
                self.traffic[client].dense += self.plan.dense_bytes * (2 if downloads[client] else 1)
            if isinstance(reply, Fault):
                self._leave_out(client, reply)
                if reply.asked and not reply.lost and most.up < math.inf:
                    self._reserved[client] = most.up
            elif self._add(client, reply, range(self.round, self.round + 1)):
                accepted += 1
                uploads[client], self._held_rounds[client] = reply.upload, self.round
                self.deliveries[client] = Delivery(reply.error, len(reply.upload), lengths[client])
        self._empty_rounds = 0 if accepted else self._empty_rounds + 1
        if self._empty_rounds == _MOST_EMPTY_ROUNDS:
            raise InputError(f"No client has delivered an update in {_MOST_EMPTY_ROUNDS} tries. The warnings say why")
        if accepted:
            self.uploads = uploads
            self._publish(most.down)

    def save_clients(self, folder: Path) -> None:
        """Each client keeps its own state on its own machine, under this path."""
        arguments = dict.fromkeys(self._held_rounds, (folder, self.round))
        for client, answer in self.transport.ask("save", arguments, self.settings.deadline).items():
            if answer is not None:
                fault = answer if isinstance(answer, Fault) else Fault(answer, False)
                self._leave_out(client, fault, f"client {client} did not save its state")
        self._saved = (folder, self.round)

    def discard_client_states(self, folder: Path) -> None:
        """They are several times the model's size, and of no use once training is over."""
        self.transport.ask("discard", dict.fromkeys(self._held_rounds, (folder,)), self.settings.deadline)
        self._saved = (None, 0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "round": self.round,
            "local_seconds": self.local_seconds,
            "model": tuple(self.model),
            "shared": tuple(self._shared),
            "aggregation": self.settings.aggregation,
            "aggregator": self._aggregator.state_dict(),
            "downloads": [as_tensor(download) for download in self.downloads],
            "traffic": [asdict(each) for each in self.traffic],
            "introduced": sorted(self._introduced),
            "saved": (self._saved[0] and str(self._saved[0]), self._saved[1]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["aggregation"] != self.settings.aggregation:
            raise checkpoints.mismatch(f"it had --pipeline.aggregation {state['aggregation']}")
        self._aggregator.load_state_dict(state["aggregator"])
        self.round, self.local_seconds = state["round"], state["local_seconds"]
        self.model, self._shared = Values(*state["model"]), Values(*state["shared"])
        self.downloads = [as_bytes(download) for download in state["downloads"]]
        self.traffic, self._introduced = [Traffic(**each) for each in state["traffic"]], set(state["introduced"])
        self._saved, self._held_rounds = (state["saved"][0] and Path(state["saved"][0]), state["saved"][1]), {}

    def look_for_client_states(self, folder: Path | None) -> None:
        """After loading, in a run's folder that may have moved. Only a finished run saves without its clients."""
        stored, round = self._saved
        self._saved = (folder or stored, round) if round == self.round else (None, 0)

    def _leave_out(self, client: int, fault: Fault, outcome: str | None = None) -> None:
        self._warn(f"Warning: {outcome or f'round {self.round + 1} goes on without client {client}'}: {fault.cause}.")
        if fault.lost:
            self._held_rounds.pop(client, None)

    def _bytes_left(self, client: int) -> float:
        spent = self.traffic[client].up + self.traffic[client].down + self._reserved.get(client, 0)
        return 1e6 * (self.plan.codec.traffic_mb or math.inf) - spent

    def _add(self, client: int, reply: Any, rounds: range) -> bool:
        """Whether it was a sound change, from one of those rounds."""
        try:
            numbers = (reply.seconds, reply.error) if isinstance(reply, Reply) else (None,)
            if not (all(isinstance(each, float) for each in numbers) and math.isfinite(reply.seconds)):
                raise BadMessage("is not one of ours")
            self.traffic[client].up += len(reply.upload) if isinstance(reply.upload, bytes) else 0
            update = messages.read(reply.upload, self.plan.shape)
            if update.round not in rounds or update.kind == Kind.WHOLE_MODEL:
                raise BadMessage(f"is not a change in round {self.round + 1}")
        except BadMessage as error:
            self._leave_out(client, Fault(f"its update {error}", lost=True))
            return False
        self._aggregator.add(Contribution(client, self.views[client], update))
        update.count_rows(self._senders, self.views[client])
        self.local_seconds += reply.seconds
        return True

    def _downloads_since(self, held: int) -> list[bytes]:
        missing = self.round - held
        if missing <= len(self.downloads):
            return self.downloads[len(self.downloads) - missing :]
        return [messages.write_dense(self._shared, self.round - 1, Kind.WHOLE_MODEL)]

    def _publish(self, most_bytes: float) -> None:
        plan = self.plan
        self._aggregator.apply_to(self.model)
        owed = Values(*(exact - shared for exact, shared in zip(self.model, self._shared, strict=True)))
        senders = self._senders / max(self.views)
        self._senders.zero_()
        download = codec.encode_download(plan.codec, plan.shape, self.round, owed, senders, most_bytes)
        messages.read(download, plan.shape).add_to(self._shared)
        self.downloads.append(download)
        # Beyond this, sending the whole model is shorter.
        while len(self.downloads) > 1 and sum(map(len, self.downloads)) > plan.shape.dense_bytes:
            del self.downloads[0]
        self.round += 1


def as_tensor(message: bytes) -> Tensor:
    """Checkpoints hold tensors, where pickle would spell bytes out as text."""
    return torch.from_numpy(np.frombuffer(message, np.uint8).copy())


def as_bytes(stored: Tensor) -> bytes:
    return stored.cpu().numpy().tobytes()
