"""Hard-sample mining around any torch field. See docs/mining-api.md."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hardmine_nerf.mining.rules import PaperRule
from hardmine_nerf.ops.interface import Selection
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.backend import TorchBackend

Tensors = tuple[Tensor, ...]
Outputs = TypeVar("Outputs", bound=Tensor | Tensors)
Score = Callable[[Tensors, Tensors], Tensor]
"""From the field's outputs and the loss's gradients by them, to one number of at least zero for each sample."""


def gradient_norm(outputs: Tensors, gradients: Tensors) -> Float[Tensor, " samples"]:
    """The paper's score, if the outputs are logits and log-density."""
    return torch.cat([part.reshape(len(part), -1).float() for part in gradients], 1).norm(dim=1)


class SampleMiner(nn.Module):
    """Stands in for a call of a field, and backpropagates only the samples that matter most to the loss.

    Args:
        share: None follows Korhonen et al.: 5% to 50% of the samples, not reweighted, so biased towards hard ones.
            A number keeps that share on average, reweighted to be unbiased. 1 gives the exact gradient.
        score: Ranks the samples. Give your own if the field's outputs are already activated.
        chunk_size: Samples at a time in the pass without a graph. On a CPU, a few thousand stay in the cache.
        seed: Of the selection, which leaves torch's random numbers alone.
    """

    def __init__(
        self, share: float | None = None, score: Score = gradient_norm, chunk_size: int | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        if share is not None and not 0 < share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, or None for the paper's rule, not {share}")
        if chunk_size is not None and chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, or None for a single pass, not {chunk_size}")
        self.share, self.score, self.chunk_size, self.seed = share, score, chunk_size, seed
        self.rule = PaperRule()
        self.steps = 0
        """Backward passes so far."""
        self.last_share = 0.0
        """The share of its samples that the latest backward pass kept."""

    def forward(self, field: Callable[..., Outputs], *inputs: Tensor) -> Outputs:
        """`field(*inputs)`. Axis 0 of each input and output is the sample, and samples must not affect each other."""
        shapes = [tuple(part.shape) if isinstance(part, Tensor) else type(part).__name__ for part in inputs]
        if not all(isinstance(shape, tuple) and shape for shape in shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"The inputs must be tensors with one row for each sample, not {shapes}")
        if not torch.is_grad_enabled():
            return field(*inputs)
        # Autograd can't see the field's parameters, and would skip our backward if no input required a gradient.
        anchor = torch.empty(0, device=inputs[0].device, requires_grad=True)
        return cast(Outputs, _Mined.apply(self, field, anchor, *inputs))

    def _select(self, scores: Tensor, loss_is_scaled: bool) -> Selection:
        self.steps += 1
        seed, factors = random_bits(self.steps, self.seed), torch.ones_like(scores)
        finite = scores.isfinite()
        if not finite.all():
            if loss_is_scaled:  # A GradScaler has to see the overflow, or it would never lower its scale.
                return Selection((~finite).nonzero()[:, 0], factors[~finite])
            warnings.warn("A sample's score is not finite, so the field gets no gradient from this pass", stacklevel=1)
        elif self.share == 1:
            return Selection(torch.arange(len(scores), device=scores.device), factors)
        elif self.rule.observe(scores):
            if self.share is not None:
                return TorchBackend().select_by_chance(scores, None, self.share * len(scores), seed)
            # Filling the count with samples of zero gradient would cost time and change nothing.
            count = min(self.rule.count(len(scores)), int(scores.count_nonzero()))
            return TorchBackend().select_count(scores, count, seed)
        return Selection(scores.new_zeros(0, dtype=torch.long), factors[:0])

    def get_extra_state(self) -> Any:
        return {"seed": self.seed, "steps": self.steps}

    def set_extra_state(self, state: Any) -> None:
        self.seed, self.steps = state["seed"], state["steps"]


def _as_tuple(outputs: Tensor | Tensors) -> Tensors:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def in_chunks(field: Callable[..., Outputs], inputs: Tensors, size: int | None) -> Outputs:
    """`field(*inputs)`, on `size` samples at a time."""
    pieces = []
    for chunk in zip(*(part.split(size) for part in inputs), strict=True) if size else [inputs]:
        pieces.append(field(*chunk))
        for part in _as_tuple(pieces[-1]):
            if not isinstance(part, Tensor) or part.shape[:1] != chunk[0].shape[:1]:
                found = f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
                raise ValueError(
                    f"The field must return a tensor or a tuple of them, with {len(chunk[0])} rows, not {found}"
                )
    joined = tuple(torch.cat(parts) for parts in zip(*map(_as_tuple, pieces), strict=True))
    return cast(Outputs, joined if isinstance(pieces[0], tuple) else joined[0])


class _Mined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, miner: SampleMiner, field: Callable[..., Any], anchor: Tensor, *inputs: Tensor) -> Any:
        outputs = in_chunks(field, inputs, miner.chunk_size)
        ctx.miner, ctx.field, ctx.input_count = miner, field, len(inputs)
        # Backward runs outside the caller's autocast block, and has to repeat the same arithmetic.
        device = anchor.device.type
        ctx.autocast_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        ctx.save_for_backward(*inputs, *_as_tuple(outputs))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, miner = ctx.saved_tensors, ctx.miner
        inputs, outputs = saved[: ctx.input_count], saved[ctx.input_count :]
        nothing, samples = (None,) * (3 + len(inputs)), len(inputs[0])
        miner.last_share = 0.0
        if samples == 0:
            return nothing
        scores = miner.score(outputs, gradients).float()
        if scores.shape != (samples,):
            raise ValueError(f"score must return shape ({samples},), not {tuple(scores.shape)}")
        indices, factors = miner._select(scores, loss_is_scaled=ctx.autocast_dtype == torch.float16)
        miner.last_share = len(indices) / samples
        if len(indices) == 0:
            return nothing

        wanted = ctx.needs_input_grad[3:]
        chosen = [part[indices].requires_grad_(wants) for part, wants in zip(inputs, wanted, strict=True)]
        autocast = torch.autocast(indices.device.type, ctx.autocast_dtype, enabled=ctx.autocast_dtype is not None)
        # In one piece: each chunk would make its own dense gradient of every parameter.
        with torch.enable_grad(), autocast:
            again = _as_tuple(ctx.field(*chosen))
        pairs = [(output, gradient) for output, gradient in zip(again, gradients, strict=True) if output.requires_grad]
        if pairs:
            torch.autograd.backward(
                [output for output, _ in pairs],
                [gradient[indices] * factors.view(-1, *[1] * (gradient.ndim - 1)) for _, gradient in pairs],
            )
        return nothing[:3] + tuple(
            None if part.grad is None else torch.zeros_like(whole).index_copy_(0, indices, part.grad)
            for whole, part in zip(inputs, chosen, strict=True)
        )
