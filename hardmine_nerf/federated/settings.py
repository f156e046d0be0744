"""What a user can set about a federation."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hardmine_nerf.federated.aggregation import AGGREGATORS
from hardmine_nerf.settings import require, require_positive, require_ranges, require_share

Partition = Literal["interleave", "sectors", "folders"]
FLAG = "pipeline."
DEFAULT_CLIENTS = 4
DISTIL = "distil"


@dataclass
class FederationSettings:
    clients: int | None = None
    """How many clients the capture is split among. Left out: one a folder if there are folders, or else 4."""
    partition: Partition = "interleave"
    """interleave deals the views out around the scene, sectors gives each client one side, folders goes by the
    images' parent folder."""
    client_folders: tuple[str, ...] = ()
    """In place of a partition: each client's own capture, as FOLDER or, on a Ray cluster, NODE_IP:FOLDER. With distil,
    a .nerf file may stand for one."""
    rounds: int = 20
    """The run is reported and saved after each."""
    local_steps: int = 250
    """Steps that a client takes in a round, on average."""
    exchanges: int | None = None
    """Times in a round that the clients' updates are averaged. Left out: as often as its steps and bytes allow,
    or once if messages have a fixed size."""
    client_share: float = 1.0
    """The part of the clients that is drawn for each round."""
    aggregation: str = "average"
    """The rule that merges the clients' updates. average is FedAvg, weighted by image count and Fisher information.
    With distil, each client trains alone and uploads one scene file, which reveals its cameras' poses."""
    transport: Literal["local", "ray"] = "local"
    """local runs the clients in turn in this process; ray runs each as a Ray actor."""
    ray_address: str | None = None
    """An existing Ray cluster to join. Left out, a private one is started on this machine."""
    deadline: float = 600
    """Seconds that a client has for an exchange before the round goes on without it."""
    anchors: Path | None = None
    """A folder of three or more photos that every client has posed with its own, if their frames differ."""
    check_frames: bool = True
    """Before training, see that clients with folders of their own show the scene in the same place."""

    @property
    def compares_frames(self) -> bool:
        """Views that are dealt out of one capture are in its frame."""
        return self.check_frames and (len(self.client_folders) > 1 or self.partition == "folders")

    def __post_init__(self) -> None:
        whole = (1, math.inf)
        require_ranges(self, FLAG, clients=whole, rounds=whole, local_steps=whole, deadline=(0.001, math.inf))
        require_ranges(self, FLAG, exchanges=whole)
        require_share(self, FLAG, "client_share")
        rules = (*AGGREGATORS, DISTIL)
        require(self, FLAG, "aggregation", self.aggregation in rules, " or ".join(rules))
        own = len(self.client_folders)
        require(self, FLAG, "clients", not own or self.clients in (None, own), f"{own}, as there are {own} folders")
        require(self, FLAG, "anchors", self.anchors is None or own > 0, "left out without --pipeline.client-folders")
        require(self, FLAG, "transport", self.ray_address is None or self.transport == "ray", "ray for a Ray address")


@dataclass
class CodecSettings:
    codec: Literal["sparse", "dense"] = "sparse"
    """sparse is top-k sparsification of rows, quantised and entropy-coded. dense sends every value in float32."""
    share_sent: float | None = None
    """The most of the hash table's rows in a sparse upload. A download has up to three times as many."""
    traffic_mb: float | None = None
    """The most megabytes that one client sends and receives in the whole run. Without this or a share
    sent, it uses about 25."""

    def __post_init__(self) -> None:
        require_share(self, FLAG, "share_sent")
        require_positive(self, FLAG, "traffic_mb")
        require(self, FLAG, "codec", self.traffic_mb is None or self.codec == "sparse", "sparse for a traffic limit")
