/* exported dot, cross, mix, scaled, minus, norm, unit, clamp, smoothstep */

const dot = (a, b) => a.reduce((sum, each, axis) => sum + each * b[axis], 0);
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const mix = (a, share, b, other) => a.map((each, axis) => share * each + other * b[axis]);
const scaled = (vector, factor) => vector.map((each) => each * factor);
const minus = (a, b) => mix(a, 1, b, -1);
const norm = (vector) => Math.sqrt(dot(vector, vector));
const unit = (vector) => scaled(vector, 1 / (norm(vector) || 1));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function smoothstep(low, high, value) {
  const share = clamp((value - low) / (high - low), 0, 1);
  return share * share * (3 - 2 * share);
}
