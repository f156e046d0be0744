"""Joins the clients and the global model, for a federation that averages in rounds."""

from pathlib import Path
from typing import Any

import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.alignment.agreement import Agreement, agree
from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.plan import Plan, ResumeState
from hardmine_nerf.federated.schedule import progress_at, rounds_to_extend
from hardmine_nerf.federated.settings import DISTIL
from hardmine_nerf.federated.wire.messages import as_bytes, as_tensor
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.datamanager import available_memory
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.federated.model import GlobalModel
from hardmine_nerf.studio.federated.team import BaseFederatedPipelineConfig, TeamPipeline, require_same_clients
from hardmine_nerf.training.budget import Budget

_FIRST_TIMED_STEPS = 8
_COPIES_PER_CLIENT = 5.6
"""Of the model: its own, the global one, what it has sent, two moments, its rows' importance and its grids."""


class BaseFederatedPipeline(TeamPipeline):
    """With `test_mode` "val" it can `connect` and train. Otherwise it only holds the global model."""

    model: GlobalModel
    warms_up = True

    def __init__(self, config: BaseFederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        super().__init__(config, device, **kwargs)
        self.budget = Budget()
        self.rounds = config.rounds
        """More than the flag says, once a run is extended by seconds."""
        self.runs_folder: Path
        """Where this method's runs on this capture are kept."""
        self.coordinator: Coordinator
        self.agreement: Agreement

    def make_plan(self, resumed: bool) -> Plan:
        """A resumed run's model is already loaded. A new one's has to be built for the agreement."""
        raise NotImplementedError

    def connect(self, state: dict[str, Any] | None, cpu_only: bool = False, client_states: Path | None = None) -> None:
        """Starts the clients, for a new run or for one that `federation_state` saved."""
        config, sources = self.config, self.sources()
        transport, opening = self.start_clients(sources, cpu_only), [Traffic() for _ in sources]
        if state is None:
            self.meet_clients(transport, opening)
            with_prior = getattr(config.model, "geometry_prior", False) is not False
            self.agreement = agree(transport, config.model.space, config.deadline, with_prior, opening)
        else:
            space, cells, views, file_bytes = state["agreement"]
            self.agreement = Agreement(SceneSpace(*space), as_bytes(cells), views, file_bytes, as_bytes(state["hull"]))
            require_same_clients(sources, self.agreement.views)
            self.load_team_state(state)
            self.meet_clients_again(transport)
        plan = self.make_plan(resumed=state is not None)
        self._check_memory(plan)
        self.coordinator = Coordinator(config, plan, transport, self.agreement.views, self.seed, say)
        self.coordinator.traffic = opening
        if state is not None:
            self.coordinator.load_state_dict(state["coordinator"])
            self.budget.steps, self.budget.seconds = state["steps"], state["seconds"]
            self.coordinator.look_for_client_states(client_states)
            self.rounds = self._rounds_after_resuming(state)
        self.datamanager.look_at(self.agreement.space)
        self.model.follow(self.coordinator, self.progress())
        say(f"{len(sources)} clients hold {', '.join(map(str, self.agreement.views))} images.")

    def federation_state(self) -> dict[str, Any]:
        space, cells, *counts, hull = self.agreement
        return {
            **self.team_state(),
            "agreement": (tuple(space), as_tensor(cells), *counts),
            "hull": as_tensor(hull),
            "coordinator": self.coordinator.state_dict(),
            "steps": self.budget.steps,
            "seconds": self.budget.seconds,
            "rounds": self.rounds,
            "max_seconds": self.budget.max_seconds,
        }

    def progress(self) -> float:
        return progress_at(self.coordinator.round, self.rounds, self.warms_up)

    def rounds_left(self) -> int:
        out_of_time = self.budget.max_seconds is not None and self.budget.seconds >= self.budget.max_seconds
        return 0 if out_of_time else self.rounds - self.coordinator.round

    def play_round(self) -> dict[str, float]:
        """Returns the round's metrics. Bytes are means over all clients."""
        config, coordinator, budget = self.config, self.coordinator, self.budget
        clients = coordinator.admit()  # Loading doesn't count as training.
        start, end = self.progress(), progress_at(coordinator.round + 1, self.rounds, self.warms_up)
        total = self.rounds * config.local_steps
        steps = round(end * total) - round(start * total)
        if budget.max_seconds is not None:
            pace = budget.steps / budget.seconds if budget.steps else None
            steps = round((end * budget.max_seconds - budget.seconds) * pace) if pace else _FIRST_TIMED_STEPS
        before, steps, played = self._mean_bytes(), max(steps, 1), coordinator.round
        earlier = ResumeState(self.model.reached, budget.steps) if self.model.reached > start else None
        with budget.clock():
            coordinator.play_round(clients, steps, start, end, earlier, self.rounds - played)
        budget.steps += steps * (coordinator.round - played)
        self.model.follow(coordinator, self.progress())
        after = self._mean_bytes()
        return {
            **{f"round_{name}": after[name] - before[name] for name in after},
            **{f"total_{name}": value for name, value in after.items()},
            "image_file_bytes": sum(self.agreement.file_bytes) / len(self.agreement.views),
            **{f"client_{client}_psnr": mse_to_psnr(each.error) for client, each in coordinator.deliveries.items()},
            "clients_averaged": len(coordinator.uploads) * (coordinator.round - played),
        }

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        if "uploaded_cameras" in loaded_state.get("_model._extra_state", ()):
            raise checkpoints.mismatch(f"it had --pipeline.aggregation {DISTIL}")
        self.load_whole(migrate_pipeline(loaded_state))
        self.datamanager.look_at(self.model.space)

    def _rounds_after_resuming(self, state: dict[str, Any]) -> int:
        limit, before, played = self.budget.max_seconds, state["max_seconds"], self.coordinator.round
        if limit is None:
            return self.config.rounds
        rounds = max(self.config.rounds, state["rounds"])
        extended = limit > before if before else played >= rounds
        return rounds_to_extend(played, rounds, self.budget.seconds / limit, self.warms_up) if extended else rounds

    def _mean_bytes(self) -> dict[str, float]:
        traffic = self.coordinator.traffic
        return {f"bytes_{way}": sum(vars(each)[way] for each in traffic) / len(traffic) for way in vars(traffic[0])}

    def _check_memory(self, plan: Plan) -> None:
        needed = len(self.agreement.views) * _COPIES_PER_CLIENT * plan.shape.dense_bytes
        if self.config.ray_address is None and needed > available_memory():
            raise InputError(
                f"{len(self.agreement.views)} clients need {needed / 1e9:.1f} GB, and {available_memory() / 1e9:.1f} "
                "GB is free. Lower --pipeline.clients or --pipeline.model.log2-hashmap-size"
            )
