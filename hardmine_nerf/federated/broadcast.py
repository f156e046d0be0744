"""The coordinator's side of the downloads, which keep every client's copy of the global model the same."""

from typing import Any

import torch

from hardmine_nerf.federated.plan import Plan
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.federated.wire.messages import Kind, Update, Values, as_bytes, as_tensor, importance_of

_OWNER_SHARE = 0.25
"""How much a row's main reader counts in a download. Most of that row's change is its own, and it has that."""
_LEAST_IMPORTANCE = 1e-4


class Broadcast:
    """A download has the rows that other clients read. One that only its sender reads stays with the coordinator."""

    def __init__(self, plan: Plan, clients: int) -> None:
        self._plan, self.shared = plan, plan.first_values()
        self.exchanges = 0
        self.downloads: list[bytes] = []
        """The latest exchanges', for clients that missed some."""
        self._grades = torch.zeros(clients, plan.shape.rows, dtype=torch.uint8)
        """The last that each client sent with each row."""
        self._importance = self._importance_of(self._grades[:, :1]).repeat(plan.shape.rows)

    def note(self, client: int, update: Update) -> None:
        if self._plan.codec.codec == "sparse":
            rows = update.changed_rows()[0]
            self._grades[client].index_copy_(0, rows, update.grades_or_usual(len(rows)))
            self._importance.index_copy_(0, rows, self._importance_of(self._grades.index_select(1, rows)))

    def publish(self, model: Values, most_bytes: float) -> None:
        """Ends an exchange. What its download has no room for is still owed in the next."""
        settings, shape = self._plan.codec, self._plan.shape
        download = codec.encode_download(
            settings, shape, self.exchanges, model, self.shared, self._importance, most_bytes
        )
        messages.read(download, shape).add_to(self.shared)
        self.downloads.append(download)
        # Beyond this, sending the whole model is shorter.
        while len(self.downloads) > 1 and sum(map(len, self.downloads)) > shape.dense_bytes:
            del self.downloads[0]
        self.exchanges += 1

    def since(self, held: int) -> list[bytes]:
        """For a client that has had the downloads of that many exchanges."""
        missing = self.exchanges - held
        if missing <= len(self.downloads):
            return self.downloads[len(self.downloads) - missing :]
        return [messages.write_dense(self.shared, self.exchanges - 1, Kind.WHOLE_MODEL)]

    def state_dict(self) -> dict[str, Any]:
        state = {"exchanges": self.exchanges, "shared": tuple(self.shared), "grades": self._grades}
        return {**state, "downloads": [as_tensor(download) for download in self.downloads]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.exchanges, self.shared = state["exchanges"], Values(*state["shared"])
        self.downloads = [as_bytes(download) for download in state["downloads"]]
        self._grades.copy_(state["grades"])
        self._importance = torch.cat([self._importance_of(part) for part in self._grades.split(1 << 16, 1)])

    @staticmethod
    def _importance_of(grades: torch.Tensor) -> torch.Tensor:
        each = importance_of(grades).double()  # The sum is then the same in any order.
        return (each.sum(0) - (1 - _OWNER_SHARE) * each.amax(0) + _LEAST_IMPORTANCE).float()
