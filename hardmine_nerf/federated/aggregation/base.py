"""What the coordinator asks of a rule of aggregation."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from hardmine_nerf.federated.wire.messages import Shape, Update, Values


class Contribution(NamedTuple):
    """A client's validated upload, with all that a rule may weigh it by."""

    client: int
    views: int
    update: Update
    """Its change to the global model. A late one is of an earlier exchange."""


class Aggregator(ABC):
    """Turns an exchange's contributions into the next global model. One lives as long as its run."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @abstractmethod
    def add(self, contribution: Contribution) -> None:
        """Called for each in turn, so that an exchange's decoded updates need not all fit in memory."""

    @abstractmethod
    def apply_to(self, model: Values) -> None:
        """Ends an exchange that had a contribution: changes the global model in place, and forgets that one's."""

    def state_dict(self) -> dict[str, Any]:
        """What the rule carries between exchanges, as tensors and plain values. It goes into the checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027  Most rules have no state.
        """Restores what `state_dict` gave."""
