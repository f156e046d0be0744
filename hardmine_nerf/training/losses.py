"""The losses beside the colours' and the distortion, which the compositing kernels hold.

Each is a function under `@loss`, and the field of `LossSettings` with its name is its weight. It runs on every
backend, and inside a GPU's graph, so it must not read a tensor's values into Python.
"""

from hardmine_nerf.training.scoring import Costs, LossInputs, loss

_LAST_PRIOR_SHARE = 0.075


@loss
def depth_prior(inputs: LossInputs) -> Costs | None:
    if inputs.depth_prior is None:
        return None
    backend, batch = inputs.scene.backend, inputs.batch
    misses, costs = inputs.depth_prior.costs(backend, batch.patches, batch.rays.directions, inputs.samples)
    return Costs(costs, misses, share=_LAST_PRIOR_SHARE**inputs.progress)
