// Marches one ray through the field, as hardmine_nerf/ops/reference does.
// In front of this stand the scene's sizes and networks, from shader.js, and cutaway.glsl.

uniform highp sampler2DArray table;
uniform highp usampler3D clearances; // In cells, along the axes. An occupied cell has 0.
uniform vec3 origin;
uniform mat3 axes; // From a pixel's place on the screen to its direction.
uniform float stepSize;
out vec4 pixel;

const float LAST_SPACING = 1.999;
const float LAST_POSITION = 0.999999;

float warp(float y) {
  return abs(y) <= 1.0 ? y : sign(y) * (2.0 - 1.0 / abs(y));
}

vec3 place(vec3 pivot, vec3 axis, float spacing) {
  if (!CONTRACTED) return clamp(0.5 + 0.5 * (pivot + spacing * axis), 0.0, LAST_POSITION);
  float size = min(abs(spacing), LAST_SPACING);
  vec3 point = pivot + (size > 1.0 ? sign(spacing) / (2.0 - size) : spacing) * axis;
  float shrink = 1.0 / max(max(abs(point.x), abs(point.y)), max(abs(point.z), 1.0));
  return clamp(0.5 + point * (0.5 - 0.25 * shrink) * shrink, 0.0, LAST_POSITION);
}

// The next step, from `number` on, that lies in an occupied cell. `stride` is the steps that it takes to cross a cell.
int nextOccupied(vec3 pivot, vec3 axis, float first, float stride, int number, int steps) {
  while (number < steps) {
    uint clearance = texelFetch(clearances, ivec3(place(pivot, axis, first + float(number) * stepSize) * GRID_SIDE), 0).r;
    if (clearance == 0u) break;
    // The point may be all but over its cell's edge, along each of the three axes.
    number += 1 + int(max(float(clearance) - 3.0, 0.0) * stride);
  }
  return number;
}

vec4 corner(uvec3 at, uint side, uint rows, uint firstRow) {
  uint index = at.x + side * (at.y + side * at.z);
  uint hash = at.x ^ at.y * 2654435761u ^ at.z * 805459861u;
  uint row = firstRow + (side > 0u ? index % rows : hash & (rows - 1u));
  return texelFetch(table, ivec3(row & 1023u, row >> 10 & 255u, row >> 18), 0);
}

vec4 edge(uvec3 at, float within, uint side, uint rows, uint firstRow) {
  return mix(corner(at, side, rows, firstRow), corner(at + uvec3(1, 0, 0), side, rows, firstRow), within);
}

vec4 face(uvec3 at, vec2 within, uint side, uint rows, uint firstRow) {
  vec4 lower = edge(at, within.x, side, rows, firstRow);
  return mix(lower, edge(at + uvec3(0, 1, 0), within.x, side, rows, firstRow), within.y);
}

// A hashed level has a side of 0.
vec4 encode(vec3 position, float scale, uint side, uint rows, uint firstRow) {
  vec3 scaled = position * scale + 0.5, within = fract(scaled);
  vec4 lower = face(uvec3(scaled), within.xy, side, rows, firstRow);
  return mix(lower, face(uvec3(scaled) + uvec3(0, 0, 1), within.xy, side, rows, firstRow), within.z);
}

void harmonics(vec3 d, out highp vec4 inputs[4]) {
  float x = d.x, y = d.y, z = d.z, xx = x * x, yy = y * y, zz = z * z;
  inputs[0] = vec4(0.28209479, -0.48860251 * y, 0.48860251 * z, -0.48860251 * x);
  inputs[1] = vec4(1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3.0 * zz - 1.0), -1.09254843 * x * z);
  inputs[2] = vec4(
    0.54627422 * (xx - yy), -0.59004359 * y * (3.0 * xx - yy), 2.89061144 * x * y * z, -0.4570458 * y * (5.0 * zz - 1.0)
  );
  inputs[3] = vec4(
    0.37317633 * z * (5.0 * zz - 3.0), -0.4570458 * x * (5.0 * zz - 1.0),
    1.44530572 * z * (xx - yy), -0.59004359 * x * (xx - 3.0 * yy)
  );
}

void main() {
  vec3 direction = normalize(axes * vec3(gl_FragCoord.xy, 1.0));
  float toPivot = -dot(origin, direction);
  vec3 pivot = origin + toPivot * direction;
  float reach = CONTRACTED ? max(length(pivot), 1.0) : 1.0;
  vec3 axis = reach * direction;
  float near = max(NEAR, hiddenDistance(direction, 0.0));
  float first = warp((near - toPivot) / reach), last = LAST_SPACING;
  if (!CONTRACTED) {
    vec3 slopes = 1.0 / mix(vec3(1e-9), direction, greaterThan(abs(direction), vec3(1e-9)));
    vec3 entries = -origin * slopes - abs(slopes), exits = -origin * slopes + abs(slopes);
    first = max(max(entries.x, entries.y), max(entries.z, near)) - toPivot;
    last = min(min(exits.x, exits.y), exits.z) - toPivot;
  }
  first += 0.5 * stepSize;
  int steps = last > first ? int(min(last - first, 4.0) / stepSize) + 1 : 0;

  // Contraction bends a ray, and changes its pace, so there every step is tested.
  float stride = CONTRACTED ? 0.0 : 2.0 / (GRID_SIDE * stepSize * dot(abs(direction), vec3(1.0)));

  highp vec4 basis[4], biases[HIDDEN_ROWS], geometry[4];
  harmonics(direction, basis);
  viewLayer(basis, biases);
  vec3 light = vec3(0.0);
  float transmittance = 1.0;
  for (int number = 0; number < steps && transmittance >= MIN_TRANSMITTANCE; number++) {
    // A loop of its own, so that neighbouring pixels then run the networks together.
    number = nextOccupied(pivot, axis, first, stride, number, steps);
    if (number >= steps) break;
    float spacing = first + float(number) * stepSize;
    densityNetwork(place(pivot, axis, spacing), geometry);
    float density = exp(min(geometry[0].x, 15.0));
    if (density < MIN_DENSITY) continue;
    float delta = CONTRACTED
      ? 4.0 * distance(place(pivot, axis, spacing - 0.5 * stepSize), place(pivot, axis, spacing + 0.5 * stepSize))
      : stepSize;
    float passed = exp(-density * delta);
    light += transmittance * (1.0 - passed) / (1.0 + exp(-colourNetwork(geometry, biases)));
    transmittance *= passed;
  }
  pixel = vec4(light + transmittance * BACKGROUND, 1.0);
}
