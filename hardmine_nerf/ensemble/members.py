"""An ensemble's members, stacked along a first axis, and when they are pruned."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

_PRUNING_FACTOR = 4
_MEMORY_PARTS = 8


class Schedule(NamedTuple):
    """Bitterli et al. 2026: each pruning keeps a quarter. The caller grows its batch to match."""

    members: int
    contest: float
    """The part of the run before one member is left, split evenly among the phases. The paper's is 0.75."""

    @property
    def sizes(self) -> list[int]:
        sizes = [self.members]
        while sizes[-1] > 1:
            sizes.append(max(sizes[-1] // _PRUNING_FACTOR, 1))
        return sizes

    def size_at(self, progress: float) -> int:
        sizes = self.sizes
        return sizes[int(min(progress / self.contest, 1) * (len(sizes) - 1))]


def memory_share(steps: int, all_steps: int) -> float:
    """The weight of the latest `steps` in a running mean that spans about an eighth of `all_steps`."""
    return min(_MEMORY_PARTS * steps / all_steps, 1)


class Members(nn.Module):
    """Row k of every buffer belongs to one member, and moves with it."""

    values: Float[Tensor, "members values"]
    moments: Float[Tensor, "members moments"]
    """Adam's two for each value, in whatever order the optimizer likes."""
    numbers: Int[Tensor, " members"]
    """Each member's place at the start."""
    losses: Float[Tensor, " members"]
    """A running mean: one batch, however large, would rank members by the noise of their latest steps."""

    def __init__(self, values: Float[Tensor, "members values"]) -> None:
        super().__init__()
        count, size = values.shape
        self.register_buffer("values", values)
        self.register_buffer("moments", values.new_zeros(count, 2 * size))
        self.register_buffer("numbers", torch.arange(count, device=values.device))
        self.register_buffer("losses", values.new_zeros(count))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def leader(self) -> int:
        return int(self._ranking()[0])

    def record(self, losses: Float[Tensor, " members"], steps: int, all_steps: int) -> None:
        """Takes the mean losses of the latest `steps`."""
        self.losses += memory_share(steps, all_steps) * (losses - self.losses)

    def prune(self, count: int) -> None:
        """Keeps the `count` of lowest loss, but none whose loss is not finite, unless all are so."""
        count = max(min(count, int(self.losses.isfinite().sum())), 1)
        if count < len(self):
            kept = self._ranking()[:count].sort().values
            for name, buffer in self._buffers.items():
                assert buffer is not None
                self._buffers[name] = buffer[kept]

    def _ranking(self) -> Tensor:
        return self.losses.where(self.losses.isfinite(), torch.inf).argsort(stable=True)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, buffer in self._buffers.items():
            assert buffer is not None
            self._buffers[name] = buffer.new_empty(state_dict.get(prefix + name, buffer).shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
