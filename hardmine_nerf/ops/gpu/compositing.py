"""Volume rendering, and the closed-form gradient of its loss, for a few rays and a chunk of samples at a time."""

import triton
import triton.language as tl

from hardmine_nerf.ops import formulas
from hardmine_nerf.ops.gpu.jit import INFINITY, Block, Pointer, density_of, kernel

_HUBER_DELTA = tl.constexpr(formulas.HUBER_DELTA)


@triton.jit
def _in_front(before: Block, values: Block) -> Block:
    return before[:, None] + tl.cumsum(values, 1) - values


@triton.jit
def _absorb(logits: Pointer, deltas: Pointer, sample: Block, present: Block, depth: Block) -> tuple[Block, ...]:
    """A chunk's optical thicknesses, weights, and the transmittance after each sample, and the depth after it."""
    log_density = tl.load(logits + sample * 4 + 3, present, 0.0)
    thickness = density_of(log_density) * tl.load(deltas + sample, present, 0.0)
    # Capped, so that taking a huge thickness back out of the running sum leaves the small ones intact.
    capped = tl.where(thickness > 64, 64.0, thickness)
    arriving, passed = tl.exp(-_in_front(depth, capped)), tl.exp(-capped)
    return capped, arriving * (1 - passed), arriving * passed, depth + tl.sum(capped, 1)


@triton.jit
def _colours(logits: Pointer, sample: Block, present: Block) -> Block:
    """[rays, chunk, 4], whose last channel is of no use."""
    return tl.sigmoid(tl.load(logits + sample[:, :, None] * 4 + tl.arange(0, 4), present[:, :, None], 0.0))


@kernel
def composite(
    packed_info: Pointer,
    logits: Pointer,
    distances: Pointer,
    deltas: Pointer,
    rays: tl.int32,
    colours: Pointer,
    opacities: Pointer,
    depths: Pointer,
    weights: Pointer,
    RAYS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    ray, lanes = tl.program_id(0) * RAYS + tl.arange(0, RAYS), tl.arange(0, CHUNK)[None, :]
    real, channels = ray < rays, tl.arange(0, 4)[None, :]
    start, count = tl.load(packed_info + ray * 2, real, 0), tl.load(packed_info + ray * 2 + 1, real, 0)
    light, depth = tl.zeros((RAYS, 4), tl.float32), tl.zeros((RAYS,), tl.float32)
    for done in range(0, tl.max(count), CHUNK):
        sample, present = start[:, None] + done + lanes, done + lanes < count[:, None]
        _thickness, weight, _passing, depth = _absorb(logits, deltas, sample, present, depth)
        light += tl.sum(weight[:, :, None] * _colours(logits, sample, present), 1)
        tl.store(weights + sample, weight, present)
    opacity, halfway = 1 - tl.exp(-depth), tl.zeros_like(count)
    depth = tl.zeros_like(depth)
    for done in range(0, tl.max(count), CHUNK):
        sample, present = start[:, None] + done + lanes, done + lanes < count[:, None]
        _thickness, weight, passing, depth = _absorb(logits, deltas, sample, present, depth)
        halfway += tl.sum((present & (2 * (1 - passing) < opacity[:, None])).to(tl.int32), 1)
    tl.store(colours + ray[:, None] * 3 + channels, light, real[:, None] & (channels < 3))
    tl.store(opacities + ray, opacity, real)
    tl.store(depths + ray, tl.load(distances + start + tl.minimum(halfway, count - 1), count > 0, 0.0), real)


@kernel
def score(
    packed_info: Pointer,
    logits: Pointer,
    distances: Pointer,
    spacings: Pointer,
    deltas: Pointer,
    pixels: Pointer,
    backgrounds: Pointer,
    loss_weights: Pointer,
    gains: Pointer,
    costs: Pointer,
    rays: tl.int32,
    step_size: tl.float32,
    distortion: tl.float32,
    inverse_distance: tl.float32,
    losses: Pointer,
    squared_errors: Pointer,
    gradients: Pointer,
    norms: Pointer,
    grad_gains: Pointer,
    distortions: Pointer,
    weights: Pointer,
    RAYS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """One sweep for the pixel and one for the gradients. `gains` and `costs` may be None.

    No host looks at most steps' scores, so a ray whose loss is not finite gets zeros for all but that loss.
    """
    ray, lanes = tl.program_id(0) * RAYS + tl.arange(0, RAYS), tl.arange(0, CHUNK)[None, :]
    real, channels = ray < rays, tl.arange(0, 4)[None, :]
    start, count = tl.load(packed_info + ray * 2, real, 0), tl.load(packed_info + ray * 2 + 1, real, 0)
    light, zeros = tl.zeros((RAYS, 4), tl.float32), tl.zeros((RAYS,), tl.float32)
    depth, opacity, moment, total_spread, cost_behind = zeros, zeros, zeros, zeros, zeros
    for done in range(0, tl.max(count), CHUNK):
        sample, present = start[:, None] + done + lanes, done + lanes < count[:, None]
        _thickness, weight, _passing, depth = _absorb(logits, deltas, sample, present, depth)
        light += tl.sum(weight[:, :, None] * _colours(logits, sample, present), 1)
        spacing = tl.load(spacings + sample, present, 0.0)
        to_front = spacing * _in_front(opacity, weight) - _in_front(moment, weight * spacing)
        total_spread += tl.sum(weight * (2 * to_front + weight * step_size / 3), 1)
        opacity += tl.sum(weight, 1)
        moment += tl.sum(weight * spacing, 1)
        if costs is not None:
            cost_behind += tl.sum(weight * tl.load(costs + sample, present, 0.0), 1)

    triples, is_rgb = ray[:, None] * 3 + channels, real[:, None] & (channels < 3)
    background, left = tl.load(backgrounds + triples, is_rgb, 0.0), tl.exp(-depth)
    alpha = tl.load(pixels + ray * 4 + 3, real, 0).to(tl.float32)[:, None] / 255
    truth = tl.load(pixels + ray[:, None] * 4 + channels, is_rgb, 0).to(tl.float32) / 255 * alpha
    gain = is_rgb.to(tl.float32) if gains is None else tl.load(gains + triples, is_rgb, 0.0)
    error = gain * light + background * (left[:, None] - 1 + alpha) - truth
    clipped, loss_weight = tl.clamp(error, -_HUBER_DELTA, _HUBER_DELTA), tl.load(loss_weights + ray, real, 0.0)
    loss = tl.sum(tl.abs(clipped) * (tl.abs(error) - 0.5 * tl.abs(clipped)), 1) * loss_weight / 3
    sound = tl.abs(loss) < INFINITY
    grad_pixel = clipped * loss_weight[:, None] / (3.0 * rays)
    tl.store(losses + ray, loss, real)
    tl.store(squared_errors + ray, tl.where(sound & (loss_weight > 0), tl.sum(error * error, 1) / 3, 0.0), real)
    tl.store(grad_gains + triples, tl.where(sound[:, None], grad_pixel * light, 0.0), is_rgb)
    tl.store(distortions + ray, tl.where(sound, total_spread, 0.0), real)

    # `behind` is the sum of weight * dL/dweight over all that is still to come, background included.
    grad_light, grad_spread = grad_pixel * gain, 2 * distortion / rays
    behind = tl.sum(grad_light * light + grad_pixel * background * left[:, None], 1) + grad_spread * total_spread
    depth, weight_before, moment_before = zeros, zeros, zeros
    for done in range(0, tl.max(count), CHUNK):
        sample, present = start[:, None] + done + lanes, done + lanes < count[:, None]
        thickness, weight, passing, depth = _absorb(logits, deltas, sample, present, depth)
        colour, spacing = _colours(logits, sample, present), tl.load(spacings + sample, present, 0.0)
        spread = spacing * (2 * _in_front(weight_before, weight) - opacity[:, None]) + weight * step_size / 3
        spread -= 2 * _in_front(moment_before, weight * spacing) - moment[:, None]
        grad_weight = tl.sum(grad_light[:, None, :] * colour, 2) + grad_spread * spread
        grad_density = thickness * (passing * grad_weight - behind[:, None] + tl.cumsum(weight * grad_weight, 1))
        grad_colour = grad_light[:, None, :] * colour * (1 - colour) * weight[:, :, None]
        nearness = tl.minimum(tl.load(distances + sample, present, 0.0) * inverse_distance, 1.0)
        gradient = (
            tl.where(tl.arange(0, 4) < 3, grad_colour, grad_density[:, :, None]) * (nearness * nearness)[:, :, None]
        )
        if costs is not None:
            cost = tl.load(costs + sample, present, 0.0)
            grad_cost = thickness * (passing * cost - cost_behind[:, None] + tl.cumsum(weight * cost, 1)) / rays
            gradient += tl.where(tl.arange(0, 4) < 3, 0.0, grad_cost[:, :, None])
            cost_behind -= tl.sum(weight * cost, 1)
        counted = present & sound[:, None]
        tl.store(gradients + sample[:, :, None] * 4 + tl.arange(0, 4), gradient, counted[:, :, None])
        tl.store(norms + sample, tl.sqrt(tl.sum(gradient * gradient, 2)), counted)
        tl.store(weights + sample, weight, counted)
        behind -= tl.sum(weight * grad_weight, 1)
        weight_before += tl.sum(weight, 1)
        moment_before += tl.sum(weight * spacing, 1)
