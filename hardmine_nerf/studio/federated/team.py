"""What every federation does before it trains: it starts the clients, and brings them into one frame."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import View
from hardmine_nerf.export.scene_file import has_scene_ending
from hardmine_nerf.federated import partition
from hardmine_nerf.federated.alignment import frame_check
from hardmine_nerf.federated.client import Client
from hardmine_nerf.federated.settings import DISTIL, FederationSettings
from hardmine_nerf.federated.sources import OwnFolder, Source
from hardmine_nerf.federated.transport.base import Fault, LocalTransport, Transport
from hardmine_nerf.federated.transport.ray_transport import RayTransport
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.pixel_table import table_bytes
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.ops.backends import BackendName, choose_backend
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_pipeline import BasePipeline, BasePipelineConfig
from hardmine_nerf.studio.datamanager import run_seed
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.federated import own_captures
from hardmine_nerf.studio.federated.datamanager import (
    CoordinatorDataManager,
    CoordinatorDataManagerConfig,
    NoCaptureConfig,
)


@dataclass
class BaseFederatedPipelineConfig(FederationSettings, BasePipelineConfig):
    datamanager: CoordinatorDataManagerConfig = field(default_factory=CoordinatorDataManagerConfig)

    @property
    def distils(self) -> bool:
        return self.aggregation == DISTIL

    def __post_init__(self) -> None:
        FederationSettings.__post_init__(self)
        for file in filter(has_scene_ending, self.client_folders):
            if not self.distils:
                raise InputError(
                    f"--pipeline.client-folders {file} is a scene file, which only federated-nerf with "
                    f"--pipeline.aggregation {DISTIL} can take. Averaging needs each client's photos"
                )
            if self.anchors is not None:
                raise InputError(
                    f"--pipeline.anchors can't place {file}, as a scene file doesn't tell its photos. "
                    "Give that client's folder, or pose all the photos together"
                )


class TeamPipeline(BasePipeline):
    """Its model has `trained_views`, the names of the eval views that some client has trained on."""

    config: BaseFederatedPipelineConfig
    datamanager: CoordinatorDataManager
    client_class = Client
    capture_record = None
    """Each client has its own, in `team_state`."""

    def __init__(self, config: BaseFederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        super().__init__(config, device, **kwargs)
        self.model.background, self.seed = self.datamanager.train_dataset.background(), run_seed()
        self.run_id = secrets.randbits(63)
        """Not from the seed: it tells this run's client states from those of a run with the same name."""
        self.transport: Transport | None = None
        self._fingerprints: dict[int, tuple] = {}
        self._placements: list[Similarity] = []
        """From each client's frame to the common one, if anchors gave them."""

    @property
    def client_backend(self) -> BackendName:
        raise NotImplementedError

    def connect(self, state: dict[str, Any] | None, cpu_only: bool = False, client_states: Path | None = None) -> None:
        """Starts the clients, for a new run or a saved one."""
        raise NotImplementedError

    def shared_out_views(self) -> list[View]:
        return self.datamanager.train_dataset.views()

    def sources(self) -> list[Source]:
        config, manager = self.config, self.config.datamanager
        if not config.client_folders:
            views = self.shared_out_views()
            self.datamanager.check_memory(table_bytes([view.lens for view in views]))
            return list(partition.split(views, config.partition, config.clients))
        places = map(node_and_folder, config.client_folders)
        return [OwnFolder(folder, node, manager.camera_res_scale_factor, manager.masks) for node, folder in places]

    def start_clients(self, sources: list[Source], cpu_only: bool) -> Transport:
        config, kind = self.config, self.client_class
        if config.transport == "ray":
            self.transport = RayTransport(sources, self.client_backend, config.ray_address, cpu_only, say, kind)
        else:
            # A backend of their own, as the viewer renders while they train.
            backend = choose_backend(self.client_backend, _say_warnings, self.device)
            self.transport = LocalTransport(sources, backend, kind)
        return self.transport

    def disconnect(self) -> None:
        if self.transport is not None:
            self.transport.close()
            self.transport = None

    def meet_clients(self, transport: Transport, traffic: list[Traffic]) -> None:
        """For a new run."""
        config, manager = self.config, self.config.datamanager
        has_data = config.client_folders and not isinstance(manager.dataparser, NoCaptureConfig)
        if config.anchors:
            anchors, data = own_captures.list_anchors(config.anchors), Path(manager.data) if has_data else None
            placements = own_captures.find_placements(transport, anchors, data, config.deadline, traffic)
            self.place_clients(transport, placements)
        if config.compares_frames and transport.size > 1:
            for client in frame_check.check_frames(transport, config.model.space, config.deadline, traffic):
                say(f"Client {client}'s views have too little in common with the others' to confirm its frame.")
        if has_data and (photos := self.datamanager.eval_photos()):
            self.model.trained_views = own_captures.find_trained_views(transport, photos, config.deadline, traffic)
        self._fingerprint_clients(transport)

    def meet_clients_again(self, transport: Transport) -> None:
        """After `load_team_state`."""
        if self._placements:
            self.place_clients(transport, self._placements)
        self._fingerprint_clients(transport)

    def place_clients(self, transport: Transport, placements: list[Similarity]) -> None:
        self._placements = placements
        own_captures.place_clients(transport, placements, self.config.deadline)

    def team_state(self) -> dict[str, Any]:
        frames = [(each.rotation.tolist(), each.centre.tolist(), each.scale) for each in self._placements]
        return {"seed": self.seed, "run_id": self.run_id, "captures": self._fingerprints, "frames": frames}

    def load_team_state(self, state: dict[str, Any]) -> None:
        self.seed, self.run_id, self._fingerprints = state["seed"], state["run_id"], dict(state["captures"])
        self._placements = [Similarity(np.array(turn), np.array(at), scale) for turn, at, scale in state["frames"]]

    def get_average_image_metrics(self, data_loader: Iterable, *more: Any, **named: Any) -> dict[str, float]:
        """Without the views that a client has trained on, if there are others."""
        names = map(own_captures.view_name, self.datamanager.eval_dataset.image_filenames)
        trained = [name in self.model.trained_views for name in names]
        if all(trained):
            say("Warning: the clients have trained on every eval view.")
        elif any(trained):
            say(f"Leaving out {sum(trained)} of the {len(trained)} eval views, as the clients have trained on them.")
            data_loader = (pair for pair in data_loader if not trained[pair[1]["image_idx"]])
        return super().get_average_image_metrics(data_loader, *more, **named)

    def _fingerprint_clients(self, transport: Transport) -> None:
        """One that fails to answer is left to the training, which goes on without it."""
        everyone: dict[int, tuple] = dict.fromkeys(range(transport.size), ())
        for client, answer in transport.ask("fingerprint", everyone, max(self.config.deadline, 600)).items():
            if not isinstance(answer, Fault):
                if found := answer.difference(Fingerprint(*self._fingerprints.get(client, answer))):
                    raise checkpoints.mismatch(f"client {client} trained with another {found[1]} for one of its views")
                self._fingerprints[client] = tuple(answer)


def require_same_clients(sources: list[Source], views: list[int]) -> None:
    """Those of a resumed run, with the number of images that each had."""
    if len(sources) != len(views) or any(
        isinstance(source, list) and len(source) != count for source, count in zip(sources, views, strict=True)
    ):
        raise checkpoints.mismatch(f"it had clients with {views} images")


def node_and_folder(written: str) -> tuple[str | None, Path]:
    match = re.fullmatch(r"(\d+\.\d+\.\d+\.\d+):(.+)", written)
    return (match[1], Path(match[2])) if match else (None, Path(written))


def _say_warnings(line: str) -> None:
    if line.startswith("Warning"):
        say(line)
