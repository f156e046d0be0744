"""The grid that tells marching which cells may hold something."""

from typing import Any

import torch
from torch import Tensor, nn

from hardmine_nerf.ops.formulas import MAX_LOG_DENSITY
from hardmine_nerf.ops.interface import Backend, FieldParams, Occupancy, Probing
from hardmine_nerf.ops.reference.occupancy import greatest_around

FIRST_RESOLUTION, LAST_RESOLUTION = 64, 128
UNSEEN = -1.0
"""The density of a cell that no camera sees. It is never probed, and so stays empty."""
_REBUILDING_PROBES = 4
_FIRM = 4


def subdivided(cells: Tensor) -> Tensor:
    side = len(cells)
    return cells[:, None, :, None, :, None].expand((side, 2) * 3).reshape((2 * side,) * 3)


class OccupancyGrid(nn.Module):
    """Each cell holds a decaying maximum of the densities found in it, indexed [z, y, x].

    As in Instant-NGP (Müller et al. 2022, Appendix E.2), probes find new matter. They often miss a thin surface, so
    training's visible samples count too.
    """

    densities: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("densities", torch.zeros((FIRST_RESOLUTION,) * 3))
        self.threshold = 0.0
        self._packed: Occupancy | None = None

    def packed(self, backend: Backend) -> Occupancy:
        if self._packed is None:
            self._packed = backend.pack_occupancy(self.densities, self.threshold)
        return self._packed

    def restrict_to(self, seen: Tensor) -> None:
        self.densities.masked_fill_(~seen.to(self.densities.device), UNSEEN)
        self._packed = None

    def subdivide(self) -> None:
        self.densities, self._packed = subdivided(self.densities), None

    def coarsen(self) -> None:
        """Back to the first resolution. A cell is occupied if any part of it was."""
        self.densities = self.densities.view((FIRST_RESOLUTION, len(self.densities) // FIRST_RESOLUTION) * 3).amax(
            (1, 3, 5)
        )
        self._packed = None

    def update(
        self, backend: Backend, field: FieldParams, periods: tuple[int, int], turn: int, decay: float, limit: float
    ) -> None:
        """Cells below `limit` are emptied, but never those above the mean, so that a faint young field survives."""
        # Surfaces grow into the cells beside them, so those are probed as often as occupied ones.
        # No probe could empty a firm cell, as most inside a solid are. It only fades, until one could.
        probing = Probing(self.threshold, periods, turn, _FIRM * limit, decay ** (1 / periods[0]))
        flat = self.densities.view(-1)
        cells, positions = backend.probe_cells(self.densities, probing)
        probed = backend.log_density(field, positions).nan_to_num_(0).clamp_(-MAX_LOG_DENSITY, MAX_LOG_DENSITY).exp_()
        flat.scatter_(0, cells, probed.maximum(flat.gather(0, cells) * decay))
        if self.threshold < limit:
            count = int((flat >= 0).count_nonzero())
            self.threshold = min(limit, float(flat.clamp(min=0).sum()) / max(count, 1))
        self._packed = None

    def rebuild(self, backend: Backend, field: FieldParams, allowed: Tensor, limit: float) -> None:
        """For a field that was trained elsewhere. Probes miss thin surfaces, so the cells beside a hit count too."""
        self.densities, self.threshold = torch.where(allowed.to(self.densities.device), 0.0, UNSEEN), 0.0
        if len(allowed) == FIRST_RESOLUTION:
            self.subdivide()
        for turn in range(_REBUILDING_PROBES):
            self.update(backend, field, (1, 1), turn, 1.0, limit)
        self.densities = greatest_around(self.densities).where(self.densities >= 0, UNSEEN)

    def get_extra_state(self) -> float:
        return self.threshold

    def set_extra_state(self, state: float) -> None:
        self.threshold = state

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (saved := state_dict.get(f"{prefix}densities")) is not None:
            self.densities = self.densities.new_empty(saved.shape)
        self._packed = None
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
