"""What a user can set about training."""

from dataclasses import dataclass
from typing import Literal

from hardmine_nerf.settings import require_ranges


@dataclass
class MiningSettings:
    """Which rays are drawn, and which of their samples are backpropagated."""

    mode: Literal["off", "paper", "rays", "combined"] = "combined"
    """off: plain Instant-NGP. paper: hard point samples, as published. rays: whole rays, by their loss.
    combined: rays where the error is high, then the hard samples within them."""
    share: float = 0.4
    """The part of the scored samples that rays and combined keep. paper finds its own."""
    samples_per_step: int | None = None
    """Samples scored in a step at the end of a short run. A run starts with half, and a long one goes on to twice as
    many. Left out, the mode's tuned value."""
    learning_rate: float = 2.5e-2
    """Adam's rate for the hash table, before it decays. The networks take 0.3 of it."""

    def __post_init__(self) -> None:
        require_ranges(
            self, "pipeline.mining.", share=(0.001, 1), samples_per_step=(64, 1 << 22), learning_rate=(1e-8, 1)
        )
