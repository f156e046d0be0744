"""The first stage: has each client train alone, and collects its one upload."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hardmine_nerf.export.scene_file import MAX_BYTES
from hardmine_nerf.federated.distillation.client import Report
from hardmine_nerf.federated.distillation.file_source import is_scene_file
from hardmine_nerf.federated.distillation.teacher import Teacher
from hardmine_nerf.federated.distillation.training import TrainingPlan
from hardmine_nerf.federated.sources import OwnFolder, Source
from hardmine_nerf.federated.transport.base import Fault, LocalTransport, Transport
from hardmine_nerf.federated.wire.messages import as_bytes, as_tensor
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget

UPLOAD_BYTES, LEAST_UPLOAD_BYTES = 1_500_000, 300_000
_SECONDS_PER_CALL, _MOST_TRIES = 2.0, 3
_LOADING_SECONDS = 600


class Gathering:
    """`plan` and `limits` are each client's. In one process they train one after the other, to need one's memory."""

    def __init__(
        self,
        sources: list[Source],
        plan: TrainingPlan,
        limits: Budget,
        deadline: float,
        traffic_mb: float | None,
        say: Callable[[str], None],
    ) -> None:
        self.sources, self._plan, self._limits = sources, plan, limits
        self._deadline, self._traffic_mb, self._say = deadline, traffic_mb, say
        self.traffic, self.reports = [Traffic() for _ in sources], [Report() for _ in sources]
        self.uploads: dict[int, bytes] = {}
        self.left_out: set[int] = set()
        self.seconds = 0.0
        """For which the coordinator has waited on the clients' steps."""
        self._begun, self._discarded, self._failures = set[int](), set[int](), Counter[int]()
        self._silent_since: dict[int, float] = {}
        self._saved: tuple[Path | None, int] = (None, 0)

    @property
    def waiting(self) -> list[int]:
        return [each for each in range(len(self.sources)) if each not in self.uploads and each not in self.left_out]

    @property
    def progress(self) -> float:
        return 1 - sum(1 - self.reports[client].progress for client in self.waiting) / len(self.sources)

    def advance(self, transport: Transport) -> None:
        """By a few seconds' work."""
        clients = self.waiting[:1] if isinstance(transport, LocalTransport) else self.waiting
        if new := [each for each in clients if each not in self._begun and each not in self._silent_since]:
            self._begin(transport, new)
        elif training := [each for each in clients if self.reports[each].progress < 1 or each in self._silent_since]:
            self._train(transport, training)
        else:
            self._collect(transport, clients)
        transport.late_answers()  # The next report says all that a late one does.
        if not (self.waiting or self.uploads):
            raise InputError("No client has delivered a scene file. The warnings say why")

    def save_clients(self, transport: Transport, folder: Path, round: int) -> None:
        """Each client keeps its own state on its own machine, under this path."""
        asked = dict.fromkeys(self._begun.intersection(self.waiting), (folder, round))
        for client, answer in transport.ask("save", asked, max(self._deadline, _LOADING_SECONDS)).items():
            if answer is not None:
                self._say(f"Warning: client {client} did not save its state: {getattr(answer, 'cause', answer)}.")
                if isinstance(answer, Fault) and answer.lost:
                    self._begun.discard(client)
        self._saved = (folder, round)

    def discard_client_states(self, transport: Transport, folder: Path) -> None:
        """Of those whose uploads a checkpoint holds."""
        done = set(self.uploads if self.waiting else range(len(self.sources))) - self._discarded
        transport.ask("discard", dict.fromkeys(done, (folder,)), max(self._deadline, _LOADING_SECONDS))
        self._discarded |= done

    def state_dict(self) -> dict[str, Any]:
        return {
            "uploads": {client: as_tensor(upload) for client, upload in self.uploads.items()},
            "left_out": [] if self.waiting else sorted(self.left_out),  # Until the stage ends, a resume tries again.
            "reports": [tuple(each) for each in self.reports],
            "traffic": [asdict(each) for each in self.traffic],
            "seconds": self.seconds,
            "saved": (self._saved[0] and str(self._saved[0]), self._saved[1]),
        }

    def load_state_dict(self, state: dict[str, Any], client_states: Path | None = None) -> None:
        """`client_states` is their folder, if it may have moved with the run."""
        self.uploads = {client: as_bytes(upload) for client, upload in state["uploads"].items()}
        self.left_out, self.reports = set(state["left_out"]), [Report(*each) for each in state["reports"]]
        self.traffic, self.seconds = [Traffic(**each) for each in state["traffic"]], state["seconds"]
        folder, round = state["saved"]
        self._saved = (client_states or (folder and Path(folder)), round)

    def _begin(self, transport: Transport, clients: list[int]) -> None:
        plans = {each: self._plan._replace(seed=random_bits(each, self._plan.seed)) for each in clients}
        asked = {client: (plan, self._limits, *self._saved) for client, plan in plans.items()}
        for client, answer in transport.ask("begin", asked, max(self._deadline, _LOADING_SECONDS)).items():
            before = self.reports[client]
            if self._note(client, answer):
                self._begun.add(client)
                if before.steps and not answer.steps:
                    self._say(f"Warning: client {client} found no state of its own, and starts again.")

    def _train(self, transport: Transport, clients: list[int]) -> None:
        start, asked = time.perf_counter(), dict.fromkeys(clients, (min(_SECONDS_PER_CALL, self._deadline / 4),))
        answers = transport.ask("train_alone", asked, self._deadline)
        self.seconds += time.perf_counter() - start
        for client, answer in answers.items():
            self._note(client, answer)
        if all(isinstance(each, Fault) and not each.asked for each in answers.values()):
            time.sleep(min(_SECONDS_PER_CALL, self._deadline))

    def _collect(self, transport: Transport, clients: list[int]) -> None:
        most = {client: self._most_bytes(client) for client in clients}
        asked = {client: (size,) for client, size in most.items()}
        for client, answer in sorted(transport.ask("upload", asked, max(self._deadline, _LOADING_SECONDS)).items()):
            if isinstance(answer, str):
                raise InputError(f"Client {client} can't upload: {answer}")
            if isinstance(answer, Fault) and answer.lost:
                self._note(client, answer)
            elif isinstance(answer, Fault):  # It may yet arrive, and another would pass the traffic limit.
                self._leave_out(client, answer.cause)
            else:
                self._accept(client, answer, most[client])

    def _accept(self, client: int, upload: Any, most_bytes: int) -> None:
        if not isinstance(upload, bytes) or len(upload) > most_bytes:
            return self._leave_out(client, f"its upload is not a file of at most {most_bytes:,} bytes")
        self.traffic[client].up += len(upload)
        try:
            views = len(Teacher.of_bytes(upload, "its upload").file.poses)
        except InputError as error:
            return self._leave_out(client, str(error))
        self.uploads[client], report = upload, self.reports[client]
        trained = f", {report.steps:,} steps" * bool(report.steps)
        trained += f", {mse_to_psnr(report.error):.1f} dB on its own photos" * bool(report.error)
        self._say(f"Client {client}: a scene file of {len(upload) / 1e6:.2f} MB, {views} cameras{trained}.")

    def _most_bytes(self, client: int) -> int:
        source, spent = self.sources[client], self.traffic[client].up + self.traffic[client].down
        if is_scene_file(source) and isinstance(source, OwnFolder) and not (source.node and self._traffic_mb):
            return MAX_BYTES
        return int(1e6 * self._traffic_mb) - spent if self._traffic_mb else UPLOAD_BYTES

    def _note(self, client: int, answer: Any) -> bool:
        """Whether it was a report. A dead client is restarted, and a late one is waited for, up to a point."""
        if isinstance(answer, Report) and all(isinstance(each, int | float) and 0 <= each < 1e12 for each in answer):
            self.reports[client] = answer
            self._silent_since.pop(client, None)
            return True
        fault = answer if isinstance(answer, Fault) else Fault("its answer is not one of ours", lost=True)
        if fault.lost:
            self._failures[client] += 1
            self._begun.discard(client)
            self._silent_since.pop(client, None)
            gives_up = self._failures[client] == _MOST_TRIES
        else:
            since = self._silent_since.setdefault(client, time.monotonic() - self._deadline)
            gives_up = time.monotonic() - since > _MOST_TRIES * self._deadline
        if gives_up:
            self._leave_out(client, fault.cause)
        elif fault.lost or fault.asked:
            self._say(f"Warning: client {client} is {'restarted' if fault.lost else 'waited for'}: {fault.cause}.")
        return False

    def _leave_out(self, client: int, cause: str) -> None:
        self._say(f"Warning: the scene will lack the views of client {client}: {cause}.")
        self.left_out.add(client)
