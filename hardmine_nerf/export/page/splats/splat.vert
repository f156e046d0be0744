// Projects a splat to a quad, as hardmine_nerf/ops/splats does: Kerbl et al. 2023, "3D Gaussian Splatting for
// Real-Time Radiance Field Rendering", equation 5. renderer.js puts the sizes and cutaway.glsl in front of this.

uniform highp usampler2D splats; // decode.js has its layout.
uniform highp usampler2D order;
uniform vec3 eye;
uniform mat3 axes; // Its columns are right, up and forward.
uniform vec2 tans; // Of half the field of view.
uniform float focal; // In pixels.
out vec2 place; // In sigmas.
out vec4 colour;

const float BLUR = 0.3;
const mat3 FROM_OPPONENT = mat3(vec3(0.57735027), 0.70710678, 0.0, -0.70710678, -0.40824829, 0.81649658, -0.40824829);

vec4 shorts(uvec2 words) {
  ivec2 pairs = ivec2(words);
  return vec4(pairs.x << 16 >> 16, pairs.x >> 16, pairs.y << 16 >> 16, pairs.y >> 16);
}

// `first` is the first four shorts, and the others lie in the three texels from `at` on.
vec3 shade(vec4 first, ivec2 at, vec3 d) {
  uvec4 one = texelFetch(splats, at, 0), two = texelFetch(splats, at + ivec2(1, 0), 0);
  uvec4 three = texelFetch(splats, at + ivec2(2, 0), 0);
  vec4 a = shorts(one.xy), b = shorts(one.zw), c = shorts(two.xy), e = shorts(two.zw);
  vec4 f = shorts(three.xy), g = shorts(three.zw);
  vec3 higher = 0.48860251 * (d.z * vec3(a.zw, b.x) - d.y * vec3(first.w, a.xy) - d.x * b.yzw)
    + 1.09254843 * (d.x * d.y * c.xyz - d.y * d.z * vec3(c.w, e.xy) - d.x * d.z * f.yzw)
    + 0.31539157 * (3.0 * d.z * d.z - 1.0) * vec3(e.zw, f.x) + 0.54627422 * (d.x * d.x - d.y * d.y) * g.xyz;
  return max(0.5 + FROM_OPPONENT * (0.28209479 * COLOUR_STEP * first.xyz + HARMONICS_STEP * higher), 0.0);
}

void main() {
  int rank = gl_VertexID >> 2;
  int id = int(texelFetch(order, ivec2(rank & ROW_MASK, rank >> ROW_BITS), 0).r);
  ivec2 at = ivec2(TEXELS * (id & ROW_MASK), id >> ROW_BITS);
  vec4 centre = uintBitsToFloat(texelFetch(splats, at, 0));
  vec4 upper = uintBitsToFloat(texelFetch(splats, at + ivec2(1, 0), 0));
  uvec4 rest = texelFetch(splats, at + ivec2(2, 0), 0);
  vec2 lower = uintBitsToFloat(rest.xy);
  mat3 covariance = mat3(upper.xyz, upper.y, upper.w, lower.x, upper.z, lower);

  vec3 offset = centre.xyz - eye, local = offset * axes;
  vec2 projected = local.xy / local.z, limited = clamp(projected, -1.3 * tans, 1.3 * tans);
  vec3 across = focal / local.z * (axes[0] - limited.x * axes[2]);
  vec3 upward = focal / local.z * (axes[1] - limited.y * axes[2]);
  float xx = dot(across, covariance * across) + BLUR, yy = dot(upward, covariance * upward) + BLUR;
  float xy = dot(across, covariance * upward);
  float middle = 0.5 * (xx + yy), apart = length(vec2(0.5 * (xx - yy), xy));
  vec2 sigmas = sqrt(max(vec2(middle + apart, middle - apart), BLUR));
  vec2 major = normalize(xx >= yy ? vec2(0.5 * (xx - yy) + apart + 1e-9, xy) : vec2(xy, 0.5 * (yy - xx) + apart));

  float range = length(offset), hidden = hiddenDistance(offset / range, 2.0 * sigmas.x / focal);
  float opacity = centre.w * (1.0 - smoothstep(1.0, 1.1, hidden / range + 0.05));
  // The quad ends where alpha falls to 1 / 255, so that of a hidden splat has no area.
  place = (vec2(gl_VertexID & 1, gl_VertexID >> 1 & 1) * 2.0 - 1.0) * sqrt(2.0 * log(max(255.0 * opacity, 1.0)));
  vec2 corner = place.x * sigmas.x * major + place.y * sigmas.y * vec2(-major.y, major.x);
  gl_Position = vec4((projected + corner / focal) / tans, 0.0, 1.0);
  colour = vec4(shade(shorts(rest.zw), at + ivec2(3, 0), offset / range), opacity);
}
