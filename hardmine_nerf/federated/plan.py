"""What coordinator and clients agree on before the first round, whatever the kind of field."""

import math
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from hardmine_nerf.federated.exposure import ClientExposure, LogGain
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire.messages import Shape, Values
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Backend, PixelTable


class ResumeState(NamedTuple):
    """How far a run had come before it was extended."""

    reached: float
    steps: int


class Trainee(Protocol):
    """A client's own copy of the field, with all that trains it."""

    error: float
    """The mean squared error of the last call's batches."""
    exposure: ClientExposure | None

    @property
    def values(self) -> Values:
        """The live parameters, to read and to write."""

    def train(
        self, steps: int, start: float, end: float, earlier: ResumeState | None = None, team_steps: int = 0
    ) -> Tensor | None:
        """Takes the run from progress `start` to `end`. May return how much the loss depends on each table row."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Plan(Protocol):
    @property
    def space(self) -> SceneSpace: ...

    @property
    def shape(self) -> Shape: ...

    @property
    def codec(self) -> CodecSettings: ...

    @property
    def message_bytes(self) -> int:
        """The length of the messages that it carries."""

    @property
    def dense_bytes(self) -> int:
        """Of an update that nothing has made smaller."""

    @property
    def exposure(self) -> bool:
        """Whether the clients learn it."""

    @property
    def fewest_steps(self) -> int:
        """Between exchanges. Fewer would spend too much of the time on messages."""

    def first_values(self) -> Values:
        """The global model before any round."""

    def trainee(
        self, table: PixelTable, backend: Backend, client: int, depths: PatchDepths | None = None
    ) -> Trainee: ...


class Order(NamedTuple):
    """A client's task for one exchange."""

    exchange: int
    downloads: list[bytes]
    """They bring the client's copy of the global model up to this exchange."""
    steps: int
    start: float
    end: float
    earlier: ResumeState | None = None
    most_bytes: float = math.inf
    """Of its upload."""
    team_steps: int = 0
    """All clients' steps so far, which the schedule follows."""
    log_gain: LogGain = (0.0, 0.0, 0.0)
    """What the mean of its views' log gains is to be."""


class Reply(NamedTuple):
    upload: bytes
    seconds: float
    """Spent on the local steps."""
    error: float = math.nan
    """The mean squared error on its own photos, over those steps."""
    log_gain: LogGain | None = None
    """The mean over its views, if it learns exposure."""
