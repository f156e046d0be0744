// Reads what packed_splats.py wrote into the texels that splat.vert draws.
/* exported decodeSplats */

// A splat's centre and opacity, its covariance, and then 28 shorts that hold up to 27 harmonics.
const TEXELS = 6;
const MAX_OPACITY = 0.999;

// Each column is stored as planes of bytes, the lowest first, with 0, -1, 1, -2 from its offset as 0, 1, 2, 3.
function readColumns(bytes, { count, widths, offsets }) {
  let first = 0;
  return widths.map((width, number) => {
    const column = new Int32Array(count);
    for (let shift = 0; shift < 8 * width; shift += 8, first += count) {
      for (let index = 0; index < count; index++) column[index] |= bytes[first + index] << shift;
    }
    return column.map((folded) => offsets[number] + ((folded >>> 1) ^ -(folded & 1)));
  });
}

// R S S R', of modified Rodrigues parameters and sigmas, as xx, xy, xz, yy, yz and zz.
function writeCovariance(floats, at, px, py, pz, a, b, c) {
  const factor = 2 / (1 + px * px + py * py + pz * pz);
  const w = factor - 1, x = factor * px, y = factor * py, z = factor * pz;
  const xa = a * (1 - 2 * (y * y + z * z)), xb = b * 2 * (x * y - w * z), xc = c * 2 * (x * z + w * y);
  const ya = a * 2 * (x * y + w * z), yb = b * (1 - 2 * (x * x + z * z)), yc = c * 2 * (y * z - w * x);
  const za = a * 2 * (x * z - w * y), zb = b * 2 * (y * z + w * x), zc = c * (1 - 2 * (x * x + y * y));
  floats[at] = xa * xa + xb * xb + xc * xc;
  floats[at + 1] = xa * ya + xb * yb + xc * yc;
  floats[at + 2] = xa * za + xb * zb + xc * zc;
  floats[at + 3] = ya * ya + yb * yb + yc * yc;
  floats[at + 4] = ya * za + yb * zb + yc * zc;
  floats[at + 5] = za * za + zb * zb + zc * zc;
}

// Gives texels for `capacity` splats, and each splat's centre and largest sigma.
function decodeSplats(bytes, layout, capacity) {
  const { count, steps } = layout;
  const columns = readColumns(bytes, layout);
  const [[exponents], moves, scales, rotations, [opacities], harmonics] = [[0, 1], [1, 4], [4, 7], [7, 10], [10, 11], [11]]
    .map((range) => columns.slice(...range));
  const texels = new ArrayBuffer(16 * TEXELS * capacity);
  const [floats, shorts, spheres] = [new Float32Array(texels), new Int16Array(texels), new Float32Array(4 * count)];
  const [centre, sigmas, rotation] = [0, 1, 2].map(() => new Float64Array(3));
  for (let index = 0, at = 0; index < count; index++, at += 4 * TEXELS) {
    const cell = 2 ** exponents[index];
    for (let axis = 0; axis < 3; axis++) {
      centre[axis] = (Math.floor(centre[axis] / cell) + moves[axis][index]) * cell;
      floats[at + axis] = spheres[4 * index + axis] = centre[axis];
      sigmas[axis] = cell * Math.exp(steps.scale * scales[axis][index]);
      rotation[axis] = steps.rotation * rotations[axis][index];
    }
    floats[at + 3] = Math.min((steps.opacity * opacities[index]) ** 2, MAX_OPACITY);
    spheres[4 * index + 3] = Math.max(sigmas[0], sigmas[1], sigmas[2]);
    writeCovariance(floats, at + 4, rotation[0], rotation[1], rotation[2], sigmas[0], sigmas[1], sigmas[2]);
    for (let number = 0; number < harmonics.length; number++) shorts[2 * at + 20 + number] = harmonics[number][index];
  }
  return { texels, spheres };
}
