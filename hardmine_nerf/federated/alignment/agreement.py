"""Finds one scene space and one outline for all clients, from summaries that hold no pose or pixel."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from hardmine_nerf.federated.transport.base import Fault, Transport
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.space import SceneSpace, SpaceKind
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION, LAST_RESOLUTION
from hardmine_nerf.settings import InputError

_LEAST_CERTAINTY = 1e-3
_MOST_CLEARANCES = 1.6
"""A client's surfaces begin at twice its clearance. The least of all would leave room for fog before every camera."""
_ONE_FRAME = "If their poses are not in one frame, give --pipeline.anchors"


class Agreement(NamedTuple):
    space: SceneSpace
    allowed_cells: bytes
    """Those that some client sees, and that none sees to be empty."""
    views: list[int]
    file_bytes: list[int]
    hull_cells: bytes = b""
    """Their parts at the last resolution that masks leave to an object. No ray would clear fog from the rest."""

    def allowed(self) -> Bool[Tensor, "z y x"]:
        return messages.read_cells(self.allowed_cells, *(FIRST_RESOLUTION,) * 3)

    def finest_allowed(self) -> Bool[Tensor, "z y x"]:
        return messages.read_cells(self.hull_cells, *(LAST_RESOLUTION,) * 3) if self.hull_cells else self.allowed()


def ask_all(transport: Transport, deadline: float, method: str, *arguments: Any) -> list[Any]:
    return ask_each(transport, deadline, method, [arguments] * transport.size)


def ask_each(transport: Transport, deadline: float, method: str, arguments: list[tuple]) -> list[Any]:
    """Every client has to answer, so that a wrong folder or a bad image stops the run before it trains."""
    answers = transport.ask(method, dict(enumerate(arguments)), max(deadline, 600))
    for client, answer in answers.items():
        if isinstance(answer, Fault):
            raise InputError(f"Client {client} can't start: {answer.cause}")
    return [answers[client] for client in range(transport.size)]


def agree(
    transport: Transport, kind: SpaceKind, deadline: float, with_prior: bool = False, traffic: Sequence[Traffic] = ()
) -> Agreement:
    surveys = ask_all(transport, deadline, "survey", kind)
    views = [survey.views for survey in surveys]
    contracted = 2 * sum(survey.views * survey.space.contracted for survey in surveys) >= sum(views)
    # Weighted so, the clients' centres combine to the point nearest to all their optical axes.
    weights = torch.stack([each.views * (each.certainty + _LEAST_CERTAINTY * torch.eye(3)) for each in surveys])
    centres = torch.tensor([survey.space.centre for survey in surveys], dtype=torch.float64)
    x, y, z = torch.linalg.solve(weights.sum(0), (weights @ centres[..., None]).sum(0))[:, 0].tolist()
    spaces = ask_all(transport, deadline, "space_around", "unbounded" if contracted else "bounded", (x, y, z))
    radius = (statistics.median if contracted else max)([each.radius for each in spaces])
    if not (math.isfinite(x + y + z) and 0 < radius < math.inf):
        raise InputError(f"The clients' cameras give no scene box. {_ONE_FRAME}")
    viewing_distance = statistics.median(each.viewing_distance * each.radius for each in spaces)
    clearances = [each.clearance * each.radius for each in spaces]
    clearance = min(statistics.median(clearances), _MOST_CLEARANCES * min(clearances))
    space = SceneSpace((x, y, z), radius, contracted, viewing_distance / radius, clearance / radius)
    if detailed := [each for each in spaces if each.detail_size]:
        space = space._replace(
            subject_distance=statistics.median(each.subject_distance * each.radius for each in detailed) / radius,
            detail_size=statistics.median(each.detail_size * each.radius for each in detailed) / radius,
            parallax=max(each.parallax for each in detailed),
        )

    outlines = ask_all(transport, deadline, "outline", space, with_prior)
    seen, empty, outside_hulls = _gathered(outlines, traffic, 3, *(FIRST_RESOLUTION,) * 3).unbind(1)
    allowed, hull_cells = seen.any(0) & ~empty.any(0), b""
    if outside_hulls.any():
        allowed = _common_hull(transport, deadline, space, allowed & ~outside_hulls, traffic)
    if not allowed.any():
        raise InputError(f"The clients' silhouettes have nothing in common. {_ONE_FRAME}")
    cells = messages.write_cells(allowed)
    if outside_hulls.any():
        hulls = _gathered(ask_all(transport, deadline, "fine_hull", space, cells), traffic, *(LAST_RESOLUTION,) * 3)
        hull_cells = messages.write_cells(_common_hull(transport, deadline, space, hulls, traffic))
        for own in traffic:
            own.down += len(cells)
    file_bytes = [survey.file_bytes for survey in surveys]
    return Agreement(space, cells, views, file_bytes, hull_cells)


def _gathered(answers: list[bytes], traffic: Sequence[Traffic], *shape: int) -> Bool[Tensor, "clients ..."]:
    try:
        grids = torch.stack([messages.read_cells(answer, *shape) for answer in answers])
    except messages.BadMessage as error:
        raise InputError(f"A client's outline of the scene {error}. Do all run the same release?") from error
    for own, answer in zip(traffic, answers, strict=False):
        own.up += len(answer)
    return grids


def _common_hull(
    transport: Transport, deadline: float, space: SceneSpace, hulls: Tensor, traffic: Sequence[Traffic]
) -> Bool[Tensor, "z y x"]:
    """The hulls' intersection is the tightest, but would cut off a part that only some clients photographed."""
    asked = messages.write_cells(hulls.all(0))
    for own in traffic:
        own.down += len(asked)
    return hulls.all(0) if all(ask_all(transport, deadline, "fits_in", space, asked, hulls.shape[1])) else hulls.any(0)
