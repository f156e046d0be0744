"""Runs the rounds: hands out the global model, gathers the clients' changes, and averages them."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hardmine_nerf.federated import codec, messages
from hardmine_nerf.federated.messages import BadMessage, Kind, Update, Values
from hardmine_nerf.federated.plan import Earlier, Order, Plan, Reply
from hardmine_nerf.federated.settings import FederationSettings
from hardmine_nerf.federated.transport import Fault, Transport
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.settings import InputError

_MOST_EMPTY_ROUNDS = 3


@dataclass
class Traffic:
    """One client's, in bytes."""

    up: int = 0
    down: int = 0
    dense: int = 0
    """Up and down together, had the same rounds used dense averaging."""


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
        """The exact average. It differs from what the clients hold by what downloads had no room for."""
        self._shared = self.model.copy()
        self.downloads: list[bytes] = []
        """The latest rounds', for clients that missed some."""
        self.uploads: dict[int, bytes] = {}
        """Those that the last round averaged."""
        self.traffic = [Traffic() for _ in views]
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
        clients = self.drawn_clients()
        new = {client: (self.plan, *self._saved) for client in clients if client not in self._held_rounds}
        for client, held in self._ask("join", new).items():
            if held == 0 and client in self._introduced and self._saved[1] > 1:
                self._warn(f"Warning: client {client} found no state of its own, and starts from the global model.")
            self._held_rounds[client] = held
            self.traffic[client].down += self.plan.message_bytes * (client not in self._introduced)
            self._introduced.add(client)
        return [client for client in clients if client in self._held_rounds]

    def play_round(
        self, clients: list[int], steps: int, start: float, end: float, earlier: Earlier | None = None
    ) -> None:
        """`start` and `end` are the run's progress. A round in which no client delivers changes nothing."""
        orders = {}
        for client in clients:
            downloads = self._downloads_since(self._held_rounds[client])
            orders[client] = (Order(self.round, downloads, steps, start, end, earlier),)
            self.traffic[client].down += sum(map(len, downloads))
            self.traffic[client].dense += self.plan.shape.dense_bytes * (2 if downloads else 1)
        average, uploads = _Average(self.model), {}
        for client, reply in self._ask("train", orders).items():
            try:
                average.add(self._checked(client, reply), self.views[client])
            except BadMessage as error:
                self._leave_out(client, Fault(f"its update {error}", lost=True))
                continue
            uploads[client], self._held_rounds[client] = reply.upload, self.round
            self.local_seconds += reply.seconds
        self._empty_rounds = 0 if uploads else self._empty_rounds + 1
        if self._empty_rounds == _MOST_EMPTY_ROUNDS:
            raise InputError(f"No client has delivered an update in {_MOST_EMPTY_ROUNDS} tries. The warnings say why")
        if uploads:
            self.uploads = uploads
            self._publish(average)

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
            "downloads": [as_tensor(download) for download in self.downloads],
            "traffic": [asdict(each) for each in self.traffic],
            "introduced": sorted(self._introduced),
            "saved": (self._saved[0] and str(self._saved[0]), self._saved[1]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.round, self.local_seconds = state["round"], state["local_seconds"]
        self.model, self._shared = Values(*state["model"]), Values(*state["shared"])
        self.downloads = [as_bytes(download) for download in state["downloads"]]
        self.traffic, self._introduced = [Traffic(**each) for each in state["traffic"]], set(state["introduced"])
        self._saved, self._held_rounds = (state["saved"][0] and Path(state["saved"][0]), state["saved"][1]), {}

    def look_for_client_states(self, folder: Path | None) -> None:
        """After loading, in a run's folder that may have moved. Only a finished run saves without its clients."""
        stored, round = self._saved
        self._saved = (folder or stored, round) if round == self.round else (None, 0)

    def _ask(self, method: str, arguments: dict[int, tuple]) -> dict[int, Any]:
        """The answers in the clients' order, whichever came first, so that their sums round alike."""
        answers = self.transport.ask(method, arguments, self.settings.deadline)
        for client, answer in answers.items():
            if isinstance(answer, Fault):
                self._leave_out(client, answer)
        return {client: answers[client] for client in sorted(answers) if not isinstance(answers[client], Fault)}

    def _leave_out(self, client: int, fault: Fault, outcome: str | None = None) -> None:
        self._warn(f"Warning: {outcome or f'round {self.round + 1} goes on without client {client}'}: {fault.cause}.")
        if fault.lost:
            self._held_rounds.pop(client, None)

    def _checked(self, client: int, reply: Any) -> Update:
        if not (isinstance(reply, Reply) and isinstance(reply.seconds, float) and math.isfinite(reply.seconds)):
            raise BadMessage("is not one of ours")
        self.traffic[client].up += len(reply.upload) if isinstance(reply.upload, bytes) else 0
        update = messages.read(reply.upload, self.plan.shape)
        if update.round != self.round or update.kind == Kind.WHOLE_MODEL:
            raise BadMessage(f"is not a change in round {self.round + 1}")
        return update

    def _downloads_since(self, held: int) -> list[bytes]:
        missing = self.round - held
        if missing <= len(self.downloads):
            return self.downloads[len(self.downloads) - missing :]
        return [messages.write_dense(self._shared, self.round - 1, Kind.WHOLE_MODEL)]

    def _publish(self, average: "_Average") -> None:
        plan = self.plan
        average.apply_to(self.model)
        owed = Values(*(exact - shared for exact, shared in zip(self.model, self._shared, strict=True)))
        download = codec.encode_download(
            plan.codec, plan.shape, self.round, owed, average.row_weights / max(self.views)
        )
        messages.read(download, plan.shape).add_to(self._shared)
        self.downloads.append(download)
        # Beyond this, sending the whole model is shorter.
        while len(self.downloads) > 1 and sum(map(len, self.downloads)) > plan.shape.dense_bytes:
            del self.downloads[0]
        self.round += 1


class _Average:
    """Weighted by image count. A row counts only the clients that changed it, or one client's part would fade."""

    def __init__(self, like: Values) -> None:
        self._sums, self._weight = Values(*map(torch.zeros_like, like)), 0
        self.row_weights = torch.zeros(len(like.table))

    def add(self, update: Update, weight: int) -> None:
        update.add_to(self._sums, weight)
        self._weight += weight
        if update.rows is None:
            self.row_weights.add_(update.values.table.any(1), alpha=weight)
        else:
            self.row_weights.index_add_(0, update.rows, torch.ones(len(update.rows)), alpha=weight)

    def apply_to(self, model: Values) -> None:
        model.table.addcdiv_(self._sums.table, self.row_weights.clamp(min=1)[:, None])
        model.weights.add_(self._sums.weights, alpha=1 / self._weight)


def as_tensor(message: bytes) -> Tensor:
    """Checkpoints hold tensors, where pickle would spell bytes out as text."""
    return torch.frombuffer(bytearray(message), dtype=torch.uint8)


def as_bytes(stored: Tensor) -> bytes:
    return stored.cpu().numpy().tobytes()
