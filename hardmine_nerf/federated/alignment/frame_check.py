"""Stops a run whose clients' poses are not in one frame, before any update is averaged."""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components

from hardmine_nerf.federated.alignment.agreement import ask_all, ask_each
from hardmine_nerf.federated.alignment.probes import Probe
from hardmine_nerf.federated.alignment.tiles import Matches
from hardmine_nerf.federated.transport.base import Transport
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.space import SpaceKind
from hardmine_nerf.settings import InputError

_MOST_PROBE_BYTES = 90_000
MOST_BYTES = 3 * _MOST_PROBE_BYTES
"""A client sends its probe, and gets those of the clients before and after it."""
_FEWEST_IN_PLACE, _IN_PLACE_PER_DISPLACED = 8, 4
_LEAST_Z_SCORE = 2.8


def check_frames(transport: Transport, kind: SpaceKind, deadline: float, traffic: list[Traffic]) -> list[int]:
    """Returns the clients whose frame nothing confirms."""
    probes, count = ask_all(transport, deadline, "probe", kind), transport.size
    for client, probe in enumerate(probes):
        if not isinstance(probe, Probe) or probe.size > _MOST_PROBE_BYTES:
            raise InputError(f"Client {client}'s probe of the scene is not one of ours. Do all run the same release?")
    peers = [peers_of(client, count) for client in range(count)]
    answers = ask_each(transport, deadline, "compare", [([probes[peer] for peer in own],) for own in peers])
    matches = {}
    for client, (own, found) in enumerate(zip(peers, answers, strict=True)):
        traffic[client].up += probes[client].size
        traffic[client].down += sum(probes[peer].size for peer in own)
        matches.update({(client, peer): each for peer, each in zip(own, found, strict=True)})
    if odd := misplaced_clients(count, matches):
        names = " and ".join(f"client {client}{_folder(transport, client)}" for client in odd)
        others = f"client {1 - odd[0]}{_folder(transport, 1 - odd[0])}" if count == 2 else "the other clients"
        raise InputError(
            f"The poses of {names} are not in the frame of {others}: their views show the same things in other "
            "places. Give --pipeline.anchors that all have posed well. If the frames are right, and the scene has "
            "changed or repeats itself, give --pipeline.check-frames False"
        )
    return np.flatnonzero(~_agreeing(*_counts(count, matches)).any(1)).tolist()


def peers_of(client: int, count: int) -> list[int]:
    return sorted({(client - 1) % count, (client + 1) % count})


def misplaced_clients(count: int, matches: dict[tuple[int, int], Matches]) -> list[int]:
    """Clients that agree form groups. Those with nothing to compare, as on different sides, are given the benefit."""
    in_place, displaced = _counts(count, matches)
    labels = connected_components(_agreeing(in_place, displaced))[1]
    groups = sorted((labels == label for label in set(labels)), key=lambda group: (group.sum(), group[0]))
    if len(groups) < 3 or groups[-1].sum() > groups[-2].sum():
        groups.pop()  # The largest is taken to be right.

    def z_score(group: np.ndarray) -> float:
        """In standard deviations, by how much more than a quarter of its matches with the others are displaced."""
        right, wrong = (counts[group][:, ~group].sum() for counts in (in_place, displaced))
        return (wrong - right / 3) / math.sqrt(max(right + wrong, 1))

    worst = max(groups, key=z_score, default=None)
    return np.flatnonzero(worst).tolist() if worst is not None and z_score(worst) > _LEAST_Z_SCORE else []


def _counts(count: int, matches: dict[tuple[int, int], Matches]) -> tuple[np.ndarray, np.ndarray]:
    """Of tiles in place and displaced, for each pair of clients, both ways together."""
    in_place, displaced = np.zeros((2, count, count))
    for (client, peer), each in matches.items():
        in_place[client, peer], displaced[client, peer] = each.in_place, each.displaced
    return in_place + in_place.T, displaced + displaced.T


def _agreeing(in_place: np.ndarray, displaced: np.ndarray) -> np.ndarray:
    return (in_place >= _FEWEST_IN_PLACE) & (in_place > _IN_PLACE_PER_DISPLACED * displaced)


def _folder(transport: Transport, client: int) -> str:
    source = transport.sources[client]
    return f" ({source[0].file.image.parent if isinstance(source, list) else source.path})"
