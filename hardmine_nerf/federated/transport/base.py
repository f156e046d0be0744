"""How a coordinator reaches its clients, and the way that needs no other process."""

import time
from typing import Any, NamedTuple, Protocol

from hardmine_nerf.federated.client import Client
from hardmine_nerf.federated.sources import Source
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.settings import InputError


class Fault(NamedTuple):
    cause: str
    lost: bool
    """Whether the client was replaced by a new one, which has to join again."""
    asked: bool = True
    """Whether the call was sent at all."""


def fault_of(error: BaseException) -> Fault:
    return Fault(str(error) if isinstance(error, InputError) else f"it failed ({type(error).__name__}: {error})", True)


def missed(deadline: float) -> Fault:
    return Fault(f"it missed the deadline of {deadline:g} s", False)


class Transport(Protocol):
    sources: list[Source]

    @property
    def size(self) -> int: ...

    def ask(self, method: str, arguments: dict[int, tuple], deadline: float) -> dict[int, Any]:
        """Calls a method of `Client` on the given clients. Each answer is its result or a `Fault`."""

    def late_answers(self) -> list[tuple[int, Any]]:
        """Those that have come since their deadlines, each with its client, and each only once."""

    def pending(self) -> set[int]:
        """The clients for which `late_answers` may yet give something. One that died without answering is not."""

    def close(self) -> None: ...


class LocalTransport:
    """The clients take turns on one backend. None can be interrupted, so an answer is found late only when it comes."""

    def __init__(self, sources: list[Source], backend: Backend, kind: type[Client] = Client) -> None:
        self.size, self.clients = len(sources), dict[int, Client]()
        self.sources, self.backend, self._kind = sources, backend, kind
        self._late, self._arrived = list[tuple[int, Any]](), list[tuple[int, Any]]()

    def ask(self, method: str, arguments: dict[int, tuple], deadline: float) -> dict[int, Any]:
        self._arrived, self._late = self._arrived + self._late, []  # As they would by now from another machine.
        with limited_torch_threads(self.backend.name):
            return {index: self._call(index, method, each, deadline) for index, each in arguments.items()}

    def _call(self, index: int, method: str, arguments: tuple, deadline: float) -> Any:
        start = time.monotonic()
        try:
            if index not in self.clients:
                self.clients[index] = self._kind(index, self.sources[index], self.backend)
            answer = getattr(self.clients[index], method)(*arguments)
        except Exception as error:
            self.clients.pop(index, None)
            return fault_of(error)
        if time.monotonic() - start <= deadline:
            return answer
        self._late.append((index, answer))
        return missed(deadline)

    def late_answers(self) -> list[tuple[int, Any]]:
        arrived, self._arrived = self._arrived, []
        return arrived

    def pending(self) -> set[int]:
        return {index for index, _ in self._arrived + self._late}

    def close(self) -> None:
        self.clients.clear()
