"""How a coordinator reaches its clients, and the way that needs no other process."""

import time
from typing import Any, NamedTuple, Protocol

from hardmine_nerf.federated.client import Client, Source
from hardmine_nerf.ops.backends import torch_beside
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.settings import InputError


class Fault(NamedTuple):
    cause: str
    lost: bool
    """Whether the client was replaced by a new one, which has to join again."""


def fault_of(error: BaseException) -> Fault:
    return Fault(str(error) if isinstance(error, InputError) else f"it failed ({type(error).__name__}: {error})", True)


def missed(deadline: float) -> Fault:
    return Fault(f"it missed the deadline of {deadline:g} s", False)


class Transport(Protocol):
    @property
    def size(self) -> int: ...

    def ask(self, method: str, arguments: dict[int, tuple], deadline: float) -> dict[int, Any]:
        """Calls a method of `Client` on the given clients. Each answer is its result or a `Fault`."""

    def close(self) -> None: ...


class LocalTransport:
    """The clients take turns on one backend. None can be interrupted, so a late answer is dropped when it comes."""

    def __init__(self, sources: list[Source], backend: Backend) -> None:
        self.size, self.clients = len(sources), dict[int, Client]()
        self._sources, self.backend = sources, backend

    def ask(self, method: str, arguments: dict[int, tuple], deadline: float) -> dict[int, Any]:
        with torch_beside(self.backend.name):
            return {index: self._call(index, method, each, deadline) for index, each in arguments.items()}

    def _call(self, index: int, method: str, arguments: tuple, deadline: float) -> Any:
        start = time.monotonic()
        try:
            if index not in self.clients:
                self.clients[index] = Client(index, self._sources[index], self.backend)
            answer = getattr(self.clients[index], method)(*arguments)
        except Exception as error:
            self.clients.pop(index, None)
            return fault_of(error)
        return answer if time.monotonic() - start <= deadline else missed(deadline)

    def close(self) -> None:
        self.clients.clear()
