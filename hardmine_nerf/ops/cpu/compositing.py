"""Volume rendering along each ray, and the closed-form gradient of its loss."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel
from hardmine_nerf.ops.cpu.runtime.simd import absolute, claim, fill4, lane, load4, load8, read, store, with_lane
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, exp, log, maximum, minimum, sum3, sum4
from hardmine_nerf.ops.formulas import HUBER_DELTA, MAX_LOG_DENSITY
from hardmine_nerf.ops.interface import Regularisers, Rendering, Samples, Scores, Targets

_RAYS_PER_CLAIM = 128
_ONE = np.float32(1)


@inline
def _activate(samples: Samples, sample: int) -> tuple[Vec, np.float32, np.float32]:
    """A sample's colour, its optical thickness, and its transmittance."""
    logits = load4(samples.logits, sample * 4)
    powers = exp(with_lane(0.0 - logits, 3, min(lane(logits, 3), np.float32(MAX_LOG_DENSITY))))
    thickness = lane(powers, 3) * samples.deltas[sample]
    return 1.0 / (1.0 + powers), thickness, lane(exp(fill4(-thickness)), 0)


@inline
def _load_rgb(array: np.ndarray, row: int) -> Vec:
    return with_lane(with_lane(with_lane(fill4(0.0), 0, array[row, 0]), 1, array[row, 1]), 2, array[row, 2])


@kernel
def composite(counters: np.ndarray, worker: int, samples: Samples, rendering: Rendering, opacities: np.ndarray) -> None:
    """`opacities` [samples] is scratch."""
    rays = len(samples.packed_info)
    while True:
        first = claim(counters, 0, _RAYS_PER_CLAIM)
        if first >= rays:
            return
        for ray in range(first, min(first + _RAYS_PER_CLAIM, rays)):
            start, count = samples.packed_info[ray, 0], samples.packed_info[ray, 1]
            transmittance, light, depth = _ONE, fill4(0.0), np.float32(0)
            for sample in range(start, start + count):
                colour, _, passed = _activate(samples, sample)
                weight = rendering.weights[sample] = transmittance * (_ONE - passed)
                light = light + colour * weight
                transmittance *= passed
                opacities[sample] = _ONE - transmittance
            for sample in range(start, start + count):
                depth = samples.distances[sample]
                if 2 * opacities[sample] >= _ONE - transmittance:
                    break
            for channel in range(3):
                rendering.colours[ray, channel] = lane(light, channel)
            rendering.opacities[ray], rendering.depths[ray] = _ONE - transmittance, depth


@kernel
def score(
    counters: np.ndarray,
    worker: int,
    samples: Samples,
    targets: Targets,
    step_size: float,
    regularisers: Regularisers,
    scores: Scores,
    passing: np.ndarray,
) -> None:
    """One sweep to the back for the pixel, and one to the front for the gradients.

    Empty gains stand for ones, and empty costs for zeros. `passing` [samples] is scratch.
    """
    rays = len(samples.packed_info)
    distortion, own_spread = np.float32(2 * regularisers.distortion / rays), np.float32(step_size / 3)
    inverse_distance = np.float32(1 / max(regularisers.gradient_scaling_distance, 1e-12))
    costs, per_ray = regularisers.costs, np.float32(1 / rays)
    while True:
        first = claim(counters, 0, _RAYS_PER_CLAIM)
        if first >= rays:
            return
        for ray in range(first, min(first + _RAYS_PER_CLAIM, rays)):
            start, count = samples.packed_info[ray, 0], samples.packed_info[ray, 1]
            transmittance, light, moment = _ONE, fill4(0.0), np.float32(0)
            for sample in range(start, start + count):
                colour, thickness, passed = _activate(samples, sample)
                weight = transmittance * (_ONE - passed)
                light = light + colour * weight
                moment += weight * samples.spacings[sample]
                transmittance *= passed
                store(scores.gradients, sample * 4, with_lane(colour, 3, thickness))
                scores.weights[sample], passing[sample] = weight, transmittance

            background, alpha = _load_rgb(targets.backgrounds, ray), targets.pixels[ray, 3] * np.float32(1 / 255)
            gain = _load_rgb(targets.gains, ray) if len(targets.gains) else fill4(1.0)
            error = (
                gain * light
                + background * (transmittance - _ONE + alpha)
                - _load_rgb(targets.pixels, ray) * (alpha / 255)
            )
            clipped = minimum(maximum(error, -HUBER_DELTA), HUBER_DELTA)
            scores.losses[ray] = (
                sum3(absolute(clipped) * (absolute(error) - 0.5 * absolute(clipped))) * targets.loss_weights[ray] / 3
            )
            scores.squared_errors[ray] = sum3(error * error) / 3 if targets.loss_weights[ray] > 0 else 0
            grad_pixel = clipped * (targets.loss_weights[ray] / (3 * rays))
            grad_light = grad_pixel * gain
            for channel in range(3):
                scores.grad_gains[ray, channel] = lane(grad_pixel * light, channel)

            # `behind` is the sum of weight * dL/dweight over all that lies behind a sample, background included.
            behind = transmittance * sum3(grad_pixel * background)
            # These count what lies behind a sample as positive and what lies in front as negative.
            signed_weight, signed_moment = transmittance - _ONE, -moment
            cost_behind = total_spread = np.float32(0)
            for sample in range(start + count - 1, start - 1, -1):
                colour, weight, spacing = (
                    load4(scores.gradients, sample * 4),
                    scores.weights[sample],
                    samples.spacings[sample],
                )
                spread = signed_moment - spacing * signed_weight + weight * own_spread
                grad_weight = sum3(grad_light * colour) + distortion * spread
                grad_density = lane(colour, 3) * (passing[sample] * grad_weight - behind)
                behind += weight * grad_weight
                total_spread += weight * spread
                signed_weight += weight + weight
                signed_moment += (weight + weight) * spacing
                nearness = min(samples.distances[sample] * inverse_distance, _ONE)
                gradient = with_lane(grad_light * colour * (1.0 - colour) * weight, 3, grad_density) * (
                    nearness * nearness
                )
                if len(costs):
                    grad_cost = lane(colour, 3) * (passing[sample] * costs[sample] - cost_behind) * per_ray
                    gradient = with_lane(gradient, 3, lane(gradient, 3) + grad_cost)
                    cost_behind += weight * costs[sample]
                store(scores.gradients, sample * 4, gradient)
                scores.norms[sample] = np.sqrt(sum4(gradient * gradient))
            scores.distortions[ray] = total_spread


@kernel
def span_costs(
    spans: np.ndarray,
    rows: np.ndarray,
    ray_indices: np.ndarray,
    distances: np.ndarray,
    own: np.ndarray,
    costs: np.ndarray,
) -> None:
    """`own` [3, rays] gets the rays' spans. `costs` has room for a whole last vector."""
    for ray in range(len(rows)):
        for column in range(3):
            own[column, ray] = read(spans, 3 * rows[ray] + column)
    for sample in range(len(distances)):
        costs[sample] = max(distances[sample], np.float32(1e-9))
    for sample in range(0, len(distances), 8):
        store(costs, sample, log(load8(costs, sample)))
    for sample in range(len(distances)):
        ray = np.uint32(ray_indices[sample])
        error = max(max(own[0, ray] - costs[sample], costs[sample] - own[1, ray]), np.float32(0))
        costs[sample] = min(error, _ONE) * max(own[2, ray], _ONE) - own[2, ray]
