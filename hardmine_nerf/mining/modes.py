"""The mining modes. Each says where rays are drawn, and which of their scored samples are backpropagated."""

import torch
from torch import Tensor

from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.mining.rules import PaperRule
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, Batch, Keep, Samples, Scores, Selection


class MiningMode:
    """Draws evenly, and keeps every sample. The rule and the error map belong to the caller, who saves them."""

    keep = Keep.ENCODINGS
    batch_factor = 2
    """Scoring a sample costs less than learning from it."""
    follows_rule = False
    """Otherwise tau is only shown."""

    def __init__(self, settings: MiningSettings, rule: PaperRule, error_map: ErrorMap) -> None:
        self.settings, self.rule, self.error_map = settings, rule, error_map

    def final_samples(self, on_gpu: bool) -> int:
        return self.settings.samples_per_step or self.batch_factor * (1 << 17 if on_gpu else 10_000)

    def patch_weights(self) -> Tensor | None:
        """Cumulative, for `Backend.draw_rays`."""
        return None

    def before_step(self, steps: int) -> None:
        """Also runs between replays, so it changes tensors in place."""

    def record(self, batch: Batch, samples: Samples, scores: Scores) -> None:
        """Is shown each batch that is learned from."""

    def select(self, backend: Backend, samples: Samples, scores: Scores, count: int, seed: int) -> Selection:
        """`count` is the number of samples without their padding, or an estimate of it."""
        return Selection(torch.arange(len(scores.norms), device=scores.norms.device), torch.ones_like(scores.norms))


class Off(MiningMode):
    keep, batch_factor = Keep.ACTIVATIONS, 1


class Paper(MiningMode):
    follows_rule = True

    def select(self, backend: Backend, samples: Samples, scores: Scores, count: int, seed: int) -> Selection:
        return backend.select_count(scores.norms, self.rule.count(count), seed)


class _ByChance(MiningMode):
    def select(self, backend: Backend, samples: Samples, scores: Scores, count: int, seed: int) -> Selection:
        if self.settings.share == 1:
            return super().select(backend, samples, scores, count, seed)
        return backend.select_by_chance(*self.scores_and_keys(samples, scores), self.settings.share * count, seed)

    def scores_and_keys(self, samples: Samples, scores: Scores) -> tuple[Tensor, Tensor | None]:
        return scores.norms, None


class WholeRays(_ByChance):
    def scores_and_keys(self, samples: Samples, scores: Scores) -> tuple[Tensor, Tensor | None]:
        # The root of a ray's loss grows as its gradient does.
        roots = scores.losses.sqrt().index_select(0, samples.ray_indices)
        return roots.nan_to_num_(0, 0) * (samples.deltas > 0), samples.ray_indices  # Padding has no length.


class Combined(_ByChance):
    def patch_weights(self) -> Tensor | None:
        return self.error_map.cumulative

    def before_step(self, steps: int) -> None:
        if steps % self.error_map.steps_per_refresh == 0:
            self.error_map.refresh()

    def record(self, batch: Batch, samples: Samples, scores: Scores) -> None:
        self.error_map.record(batch, samples, scores.squared_errors)


MODES: dict[str, type[MiningMode]] = {"off": Off, "paper": Paper, "rays": WholeRays, "combined": Combined}
