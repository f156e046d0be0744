"""Marches rays in waves: each puts the next few occupied steps of every ray that is not yet opaque on a tape.

A ray has a row of `lines` (float32) and of `cursors` (int32), whose columns are named below.
"""

import triton
import triton.language as tl

from hardmine_nerf.ops import formulas
from hardmine_nerf.ops.gpu.jit import INFINITY, Block, Pointer, density_of, harmonics, kernel, wave_range

# The ray is PIVOT + y * AXIS, at distance PIVOT_DISTANCE + y * REACH, where y is the unwarped spacing.
PIVOT, AXIS, PIVOT_DISTANCE, REACH, FIRST_SPACING, THICKNESS, LINE = map(tl.constexpr, (0, 3, 6, 7, 8, 9, 10))
# WHOLE is 0 once some of the ray's samples found no room.
NEXT_STEP, STEPS, WAVE_FIRST, WAVE_COUNT, KEPT, WHOLE, CURSOR = map(tl.constexpr, range(7))
_LAST_SPACING, _LAST_POSITION = tl.constexpr(formulas.LAST_SPACING), tl.constexpr(formulas.LAST_POSITION)


@triton.jit
def _warp(y: Block) -> Block:
    squeezed = 2 - 1 / tl.maximum(tl.abs(y), 1.0)
    return tl.where(tl.abs(y) <= 1, y, tl.where(y > 0, squeezed, -squeezed))


@triton.jit
def _unwarp(spacing: Block, CONTRACTED: tl.constexpr) -> Block:
    if CONTRACTED:
        size = tl.minimum(tl.abs(spacing), _LAST_SPACING)
        spacing = tl.where(size > 1, tl.where(spacing > 0, 1.0, -1.0) / (2 - size), spacing)
    return spacing


@triton.jit
def _inside(coordinate: Block) -> Block:
    return tl.where(coordinate > 0, tl.minimum(coordinate, _LAST_POSITION), 0.0)


@triton.jit
def _position(line: Pointer, spacing: Block, CONTRACTED: tl.constexpr) -> tuple[Block, Block, Block]:
    along = _unwarp(spacing, CONTRACTED)
    x = tl.load(line + PIVOT) + along * tl.load(line + AXIS)
    y = tl.load(line + PIVOT + 1) + along * tl.load(line + AXIS + 1)
    z = tl.load(line + PIVOT + 2) + along * tl.load(line + AXIS + 2)
    factor = 0.5
    if CONTRACTED:
        inverse = 1 / tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), tl.maximum(tl.abs(z), 1.0))
        factor = (0.5 - 0.25 * inverse) * inverse
    return _inside(x * factor + 0.5), _inside(y * factor + 0.5), _inside(z * factor + 0.5)


@triton.jit
def _delta(line: Pointer, spacing: Block, step_size: Block, CONTRACTED: tl.constexpr) -> Block:
    delta = tl.zeros_like(spacing) + step_size
    if CONTRACTED:
        x, y, z = _position(line, spacing - step_size / 2, CONTRACTED)
        u, v, w = _position(line, spacing + step_size / 2, CONTRACTED)
        delta = 4 * tl.sqrt((u - x) * (u - x) + (v - y) * (v - y) + (w - z) * (w - z))
    return delta


@kernel
def start_rays(
    origins: Pointer,
    directions: Pointer,
    nears: Pointer,
    fars: Pointer,
    offsets: Pointer,
    rays: tl.int32,
    step_size: tl.float32,
    lines: Pointer,
    cursors: Pointer,
    ray_harmonics: Pointer,
    CONTRACTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`lines` and `cursors` are zero so far. Lanes beyond the end repeat the last ray."""
    ray, axes = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), rays - 1), tl.arange(0, 4)[None, :]
    origin = tl.load(origins + ray[:, None] * 3 + axes, axes < 3, 0.0)
    direction = tl.load(directions + ray[:, None] * 3 + axes, axes < 3, 0.0)
    near, far = tl.load(nears + ray), tl.load(fars + ray)
    pivot_distance = -tl.sum(origin * direction, 1)
    pivot = origin + pivot_distance[:, None] * direction
    miss = tl.sum(pivot * pivot, 1)
    if CONTRACTED:
        reach = tl.maximum(tl.sqrt(miss), 1.0)
        first = _warp((near - pivot_distance) / reach)
        last = tl.minimum(_warp((far - pivot_distance) / reach), _LAST_SPACING)
    else:
        reach, inverse = tl.zeros_like(miss) + 1, 1 / tl.where(tl.abs(direction) > 1e-9, direction, 1e-9)
        first = tl.maximum(near, tl.max(-origin * inverse - tl.abs(inverse), 1)) - pivot_distance
        last = tl.minimum(far, tl.min(-origin * inverse + tl.abs(inverse), 1)) - pivot_distance
    first += tl.load(offsets + ray) * step_size
    # No ray spans more than 4; the test also turns away rays that are not finite.
    steps = tl.where((last > first) & (last - first <= 4) & (miss < INFINITY), (last - first) / step_size + 1, 0.0)
    line = lines + ray * LINE
    tl.store(line[:, None] + PIVOT + axes, pivot, axes < 3)
    tl.store(line[:, None] + AXIS + axes, direction * reach[:, None], axes < 3)
    tl.store(line + PIVOT_DISTANCE, pivot_distance)
    tl.store(line + REACH, reach)
    tl.store(line + FIRST_SPACING, first)
    tl.store(cursors + ray * CURSOR + STEPS, steps.to(tl.int32))
    tl.store(cursors + ray * CURSOR + WHOLE, 1)
    heading = directions + ray * 3
    basis = harmonics(tl.load(heading), tl.load(heading + 1), tl.load(heading + 2))
    for index in tl.static_range(16):
        tl.store(ray_harmonics + ray * 16 + index, basis[index])


@triton.jit
def _is_occupied(bits: Pointer, side: Block, x: Block, y: Block, z: Block, mask: Block) -> Block:
    cell = ((z * side).to(tl.int32) * side + (y * side).to(tl.int32)) * side + (x * side).to(tl.int32)
    return (tl.load(bits + (cell >> 3), mask, 0).to(tl.int32) >> (cell & 7)) & 1


@kernel
def gather_wave(
    lines: Pointer,
    cursors: Pointer,
    rays: tl.int32,
    bits: Pointer,
    side: tl.int32,
    step_size: tl.float32,
    wave_sizes: Pointer,
    wave: tl.int32,
    most: tl.int32,
    capacity: tl.int32,
    owners: Pointer,
    spacings: Pointer,
    positions: Pointer,
    CONTRACTED: tl.constexpr,
    RAYS: tl.constexpr,
    STRETCH: tl.constexpr,
) -> None:
    """Counts up to `most` steps of each ray, claims that much of the tape, and walks them again to write them."""
    ray, lanes = tl.program_id(0) * RAYS + tl.arange(0, RAYS), tl.arange(0, STRETCH)[None, :]
    real, cursor = ray < rays, cursors + ray * CURSOR
    line = lines + tl.minimum(ray, rays - 1)[:, None] * LINE
    steps, at = tl.load(cursor + STEPS, real, 0), tl.load(cursor + NEXT_STEP, real, 0)
    found, start = tl.zeros_like(at), at
    while tl.max(tl.where(found < most, steps - at, 0)) > 0:
        numbers = at[:, None] + lanes
        x, y, z = _position(line, tl.load(line + FIRST_SPACING) + numbers * step_size, CONTRACTED)
        found += tl.sum(_is_occupied(bits, side, x, y, z, (numbers < steps[:, None]) & (found < most)[:, None]), 1)
        at += STRETCH
        start = tl.where(found == 0, at, start)

    count = tl.minimum(found, most)
    begin = tl.sum(tl.load(wave_sizes + lanes, lanes < wave, 0))
    first = begin + tl.atomic_add(wave_sizes + wave, tl.sum(count), sem="relaxed") + tl.cumsum(count, 0) - count
    written, resume = tl.zeros_like(count), tl.where(found < most, steps, 0)
    while tl.max(count - written) > 0 and tl.max(steps - start) > 0:
        numbers = start[:, None] + lanes
        spacing = tl.load(line + FIRST_SPACING) + numbers * step_size
        x, y, z = _position(line, spacing, CONTRACTED)
        occupied = _is_occupied(bits, side, x, y, z, (numbers < steps[:, None]) & (written < count)[:, None])
        place = written[:, None] + tl.cumsum(occupied, 1) - 1
        taken, entry = (occupied > 0) & (place < count[:, None]), first[:, None] + place
        fits = taken & (entry < capacity)
        tl.store(owners + entry, ray[:, None] + 0 * lanes, fits)
        tl.store(spacings + entry, spacing, fits)
        tl.store(positions + entry * 3, x, fits)
        tl.store(positions + entry * 3 + 1, y, fits)
        tl.store(positions + entry * 3 + 2, z, fits)
        resume = tl.maximum(resume, tl.max(tl.where(taken, numbers + 1, 0), 1))
        written += tl.sum(taken.to(tl.int32), 1)
        start += STRETCH
    tl.debug_barrier()  # Other warps of this program may still have to read what is overwritten here.
    tl.store(cursor + NEXT_STEP, resume, real)
    tl.store(cursor + WAVE_FIRST, first, real)
    tl.store(cursor + WAVE_COUNT, tl.minimum(written, capacity - first), real)
    # Such a ray would never turn opaque, and so ask for all its steps in the later waves.
    overflows = real & (count > 0) & (first + count > capacity)
    tl.store(cursor + WHOLE, 0, overflows)
    tl.store(cursor + STEPS, 0, overflows)


@kernel
def absorb_wave(
    lines: Pointer,
    cursors: Pointer,
    rays: tl.int32,
    step_size: tl.float32,
    min_density: tl.float32,
    min_transmittance: tl.float32,
    spacings: Pointer,
    logits: Pointer,
    places: Pointer,
    CONTRACTED: tl.constexpr,
    RAYS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Gives each sample that is dense and in sight its place along its ray, counted from 1, and ends opaque rays."""
    ray, lanes = tl.program_id(0) * RAYS + tl.arange(0, RAYS), tl.arange(0, CHUNK)[None, :]
    real, cursor, line = ray < rays, cursors + ray * CURSOR, lines + tl.minimum(ray, rays - 1) * LINE
    first, count = tl.load(cursor + WAVE_FIRST, real, 0), tl.load(cursor + WAVE_COUNT, real, 0)
    depth, kept = tl.load(line + THICKNESS), tl.load(cursor + KEPT, real, 0)
    for done in range(0, tl.max(count), CHUNK):
        entry, present = first[:, None] + done + lanes, done + lanes < count[:, None]
        density = density_of(tl.load(logits + entry * 4 + 3, present, 0.0))
        dense = present & ~(density < min_density)
        delta = _delta(line[:, None], tl.load(spacings + entry, present, 0.0), step_size, CONTRACTED)
        # Capped, so that taking a huge thickness back out of the running sum leaves the small ones intact.
        thickness = tl.where(dense, tl.minimum(density * delta, 64.0), 0.0)
        in_front = depth[:, None] + tl.cumsum(thickness, 1) - thickness
        seen = (dense & ~(tl.exp(-in_front) < min_transmittance)).to(tl.int32)
        tl.store(places + entry, (kept[:, None] + tl.cumsum(seen, 1)) * seen, present)
        depth += tl.sum(thickness, 1)
        kept += tl.sum(seen, 1)
    tl.debug_barrier()
    tl.store(line + THICKNESS, depth, real)
    tl.store(cursor + KEPT, kept, real)
    tl.store(cursor + STEPS, 0, real & ~(tl.exp(-depth) >= min_transmittance))


@kernel
def pack(
    lines: Pointer,
    packed_info: Pointer,
    step_size: tl.float32,
    wave_sizes: Pointer,
    last_wave: tl.int32,
    capacity: tl.int32,
    owners: Pointer,
    places: Pointer,
    tape_spacings: Pointer,
    tape_logits: Pointer,
    entries: Pointer,
    ray_indices: Pointer,
    logits: Pointer,
    distances: Pointer,
    spacings: Pointer,
    deltas: Pointer,
    CONTRACTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Lists the tape's kept samples by ray."""
    entry, channels = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 4)[None, :]
    _, end = wave_range(wave_sizes, last_wave, capacity)
    place, ray = tl.load(places + entry, entry < end, 0), tl.load(owners + entry, entry < end, 0)
    kept = (place > 0) & (place <= tl.load(packed_info + ray * 2 + 1))
    sample, line = tl.load(packed_info + ray * 2) + place - 1, lines + ray * LINE
    spacing = tl.load(tape_spacings + entry, kept, 0.0)
    distance = tl.load(line + PIVOT_DISTANCE) + _unwarp(spacing, CONTRACTED) * tl.load(line + REACH)
    tl.store(entries + sample, entry, kept)
    tl.store(ray_indices + sample, ray, kept)
    tl.store(distances + sample, distance, kept)
    tl.store(spacings + sample, spacing, kept)
    tl.store(deltas + sample, _delta(line, spacing, step_size, CONTRACTED), kept)
    values = tl.load(tape_logits + entry[:, None] * 4 + channels, kept[:, None])
    tl.store(logits + sample[:, None] * 4 + channels, values, kept[:, None])
