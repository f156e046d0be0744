"""Each client is a Ray actor, on its own node if it names one."""

import math
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import psutil
import torch

from hardmine_nerf.federated.client import Client
from hardmine_nerf.federated.sources import OwnFolder, Source
from hardmine_nerf.federated.transport.base import Fault, fault_of, missed
from hardmine_nerf.federated.transport.ray_cluster import running_ray
from hardmine_nerf.ops.backends import BackendName, Say, choose_backend, limited_torch_threads
from hardmine_nerf.settings import InputError


class ClientActor:
    def __init__(
        self,
        index: int,
        source: Source,
        backend: BackendName,
        device: str | None,
        threads: int | None,
        kind: type[Client],
    ) -> None:
        self._arguments, self._said = (index, source, backend, device, threads, kind), list[str]()

    @cached_property
    def _client(self) -> Client:
        """Not in the constructor, where Ray would wrap an error's message in pages of its own."""
        index, source, backend, device, threads, kind = self._arguments
        torch.set_num_threads(threads or psutil.cpu_count(logical=False) or 1)  # Ray limits its workers to one.
        return kind(index, source, choose_backend(backend, self._said.append, device))

    def call(self, method: str, arguments: tuple) -> tuple[Any, list[str]]:
        """The answer, and what its backend has said since the last call."""
        try:
            with limited_torch_threads(self._client.backend.name):
                answer = getattr(self._client, method)(*arguments)
        except Exception as error:
            answer = fault_of(error)
        said, self._said[:] = list(self._said), []
        return answer, said


class RayTransport:
    """A dead actor is replaced when it is next needed. A stalled one is passed over until it answers."""

    def __init__(
        self,
        sources: list[Source],
        backend: BackendName,
        address: str | None,
        cpu_only: bool = False,
        say: Say = print,
        kind: type[Client] = Client,
    ) -> None:
        self._uses_gpus, self._say, self._kind = not cpu_only and backend not in ("cpu", "rehearsal"), say, kind
        self.size, self.actors = len(sources), dict[int, Any]()
        self.sources, self._backend, self._late = sources, backend, dict[int, Any]()
        self._arrived, self._late_faults = list[tuple[int, Any]](), dict[int, Fault]()
        # On one machine, the same thread count as in-process keeps the results alike.
        self._threads = None if address else torch.get_num_threads()
        with ExitStack() as stack:
            self._ray = stack.enter_context(running_ray(address))
            self._options = self._placements()
            self._stack = stack.pop_all()

    def ask(self, method: str, arguments: dict[int, tuple], deadline: float) -> dict[int, Any]:
        self._collect_late()
        answers, calls = dict[int, Any](), {}
        for index, each in arguments.items():
            if index in self._late:
                answers[index] = Fault("it is still busy with an earlier task", lost=False, asked=False)
            elif index in self._late_faults:
                answers[index] = self._late_faults.pop(index)
            else:
                calls[index] = self._actor(index).call.remote(method, each)
        done = self._ray.wait(list(calls.values()), num_returns=len(calls), timeout=deadline)[0] if calls else []
        for index, call in calls.items():
            if call in done:
                answers[index] = self._answer(index, call)
            else:
                answers[index], self._late[index] = missed(deadline), call
        return answers

    def late_answers(self) -> list[tuple[int, Any]]:
        arrived, self._arrived = self._arrived, []
        return arrived

    def pending(self) -> set[int]:
        self._collect_late()
        return {*self._late, *(index for index, _ in self._arrived)}

    def close(self) -> None:
        while self.actors:
            self._ray.kill(self.actors.popitem()[1])
        self._stack.close()

    def _actor(self, index: int) -> Any:
        if index not in self.actors:
            actor = self._ray.remote(ClientActor).options(num_cpus=0, **self._options[index])
            device = None if self._options[index]["num_gpus"] else "cpu"
            self.actors[index] = actor.remote(
                index, self.sources[index], self._backend, device, self._threads, self._kind
            )
        return self.actors[index]

    def _collect_late(self) -> None:
        """Of every client, as one that is not drawn, or is out of bytes, is asked nothing."""
        for index in [index for index, call in self._late.items() if self._ray.wait([call], timeout=0)[0]]:
            answer = self._answer(index, self._late.pop(index))
            if isinstance(answer, Fault):
                self._late_faults[index] = answer._replace(asked=False)
            else:
                self._arrived.append((index, answer))

    def _answer(self, index: int, call: Any) -> Any:
        try:
            answer, said = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            answer, said = Fault(f"it died ({type(error).__name__})", True), []
        for line in said:
            self._say(f"Client {index}: {line}")
        if isinstance(answer, Fault) and answer.lost:
            self._ray.kill(self.actors.pop(index))
        return answer

    def _placements(self) -> list[dict[str, Any]]:
        """Clients on one node share its free GPUs evenly. One that names no node runs beside the coordinator."""
        nodes = {node["NodeManagerAddress"]: node for node in self._ray.nodes() if node["Alive"]}
        here = self._ray.util.get_node_ip_address()
        homes = [(source.node if isinstance(source, OwnFolder) else None) or here for source in self.sources]
        if unknown := sorted(set(homes) - set(nodes)):
            raise InputError(
                f"--pipeline.client-folders needs the node {unknown[0]}, and the cluster has {', '.join(sorted(nodes))}"
            )
        free, shares = self._ray._private.state.available_resources_per_node(), {}  # Ray's public call only sums nodes.
        for home, crowd in Counter(homes).items():
            gpus = free.get(nodes[home]["NodeID"], {}).get("GPU", 0)
            shares[home] = gpu_share(gpus, crowd) if self._uses_gpus else 0
            if self._uses_gpus and nodes[home]["Resources"].get("GPU") and not shares[home]:
                self._say(f"Warning: other jobs hold the GPUs of {home}, so its clients train on the CPU.")
        return [{"num_gpus": shares[home], "resources": {f"node:{home}": 0.001}} for home in homes]


def gpu_share(free: float, clients: int) -> float:
    """In the thousandths that Ray counts. It never puts a share together from parts of two GPUs."""
    if free >= 1:
        return math.floor(1000 / math.ceil(clients / math.floor(free))) / 1000
    return math.floor(1000 * free / clients) / 1000
