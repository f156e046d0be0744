// Marches one ray through the field, as hardmine_nerf/ops/reference does.
// renderer.js puts the scene's sizes, its networks and cutaway.glsl in front of this.

uniform highp sampler2DArray table;
uniform highp usampler3D occupied;
uniform vec3 origin;
uniform mat3 axes; // From a pixel's place on the screen to its direction.
uniform float stepSize;
uniform float scales[LEVELS];
uniform uvec3 sizes[LEVELS];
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

bool isOccupied(vec3 position) {
  ivec3 cell = ivec3(position * GRID_SIDE);
  return (texelFetch(occupied, ivec3(cell.x >> 3, cell.yz), 0).r >> (cell.x & 7) & 1u) == 1u;
}

// A level is its side (0 if it is hashed), its rows and its first row.
vec4 encode(vec3 position, float scale, uvec3 level) {
  vec3 scaled = position * scale + 0.5;
  vec3 within = fract(scaled);
  vec4 features = vec4(0.0);
  for (uint corner = 0u; corner < 8u; corner++) {
    uvec3 offset = uvec3(corner, corner >> 1, corner >> 2) & 1u;
    uvec3 at = uvec3(scaled) + offset;
    uint row = level.z + (level.x > 0u
      ? (at.x + level.x * (at.y + level.x * at.z)) % level.y
      : (at.x ^ at.y * 2654435761u ^ at.z * 805459861u) & (level.y - 1u));
    vec3 shares = mix(1.0 - within, within, vec3(offset));
    features += shares.x * shares.y * shares.z * texelFetch(table, ivec3(row & 1023u, row >> 10 & 255u, row >> 18), 0);
  }
  return features;
}

void harmonics(vec3 d, inout highp vec4 inputs[8]) {
  float x = d.x, y = d.y, z = d.z, xx = x * x, yy = y * y, zz = z * z;
  inputs[4] = vec4(0.28209479, -0.48860251 * y, 0.48860251 * z, -0.48860251 * x);
  inputs[5] = vec4(1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3.0 * zz - 1.0), -1.09254843 * x * z);
  inputs[6] = vec4(
    0.54627422 * (xx - yy), -0.59004359 * y * (3.0 * xx - yy), 2.89061144 * x * y * z, -0.4570458 * y * (5.0 * zz - 1.0)
  );
  inputs[7] = vec4(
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

  highp vec4 colourInputs[8];
  harmonics(direction, colourInputs);
  vec3 light = vec3(0.0);
  float transmittance = 1.0;
  for (int number = 0; number < steps && transmittance >= MIN_TRANSMITTANCE; number++) {
    // A loop of its own, so that neighbouring pixels then run the networks together.
    while (number < steps && !isOccupied(place(pivot, axis, first + float(number) * stepSize))) number++;
    if (number == steps) break;
    float spacing = first + float(number) * stepSize;
    vec3 position = place(pivot, axis, spacing);
    highp vec4 features[INPUT_ROWS], geometry[4], logits[4];
    for (int level = 0; level < INPUT_ROWS; level++) features[level] = vec4(0.0);
    for (int level = 0; level < LEVELS; level++) features[level] = encode(position, scales[level], sizes[level]);
    densityNetwork(features, geometry);
    float density = exp(min(geometry[0].x, 15.0));
    if (density < MIN_DENSITY) continue;
    float delta = CONTRACTED
      ? 4.0 * distance(place(pivot, axis, spacing - 0.5 * stepSize), place(pivot, axis, spacing + 0.5 * stepSize))
      : stepSize;
    float passed = exp(-density * delta);
    for (int row = 0; row < 4; row++) colourInputs[row] = geometry[row];
    colourNetwork(colourInputs, logits);
    light += transmittance * (1.0 - passed) / (1.0 + exp(-logits[0].rgb));
    transmittance *= passed;
  }
  pixel = vec4(light + transmittance * BACKGROUND, 1.0);
}
