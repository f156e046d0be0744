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
    share: float = 0.3
    """The part of the scored samples that rays and combined keep. paper finds its own."""
    reweight: bool = True
    """In rays and combined, scale a kept sample by 1 / its chance. Without that, the gradient is biased."""
    samples_per_step: int | None = None
    """Samples scored in a step at the end of training; it starts with half. None takes the mode's tuned value."""
    learning_rate: float = 1e-2
    """Adam's rate, before it decays."""

    def __post_init__(self) -> None:
        require_ranges(
            self, "pipeline.mining.", share=(0.001, 1), samples_per_step=(64, 1 << 22), learning_rate=(1e-8, 1)
        )

    def final_samples(self, on_gpu: bool) -> int:
        return self.samples_per_step or (1 << 18 if on_gpu else 10_000) * (1 if self.mode == "off" else 2)
