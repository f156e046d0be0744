// A unit sphere under three distant lights, with +y up. Its texture goes twice around.
uniform vec3 position, right, up, back, lights[3];
uniform vec2 size;
uniform float tanHalfFov, strengths[3];
out vec4 colour;

const float PI = 3.14159265;
const vec3 BACKDROP = vec3(0.15);

void main() {
  vec2 across = tanHalfFov * (2.0 * gl_FragCoord.xy - size) / min(size.x, size.y);
  vec3 direction = normalize(across.x * right + across.y * up - back);
  vec3 nearest = position - dot(position, direction) * direction;
  float depth = 1.0 - dot(nearest, nearest);
  vec3 normal = normalize(nearest - sqrt(max(depth, 0.0)) * direction);
  vec3 tangent = normalize(vec3(normal.z, 0.0, -normal.x) + vec3(1e-9, 0.0, 0.0));
  mat3 frame = mat3(tangent, cross(normal, tangent), normal);
  vec2 uv = vec2(atan(normal.x, normal.z), -asin(clamp(normal.y, -1.0, 1.0))) / PI + 0.5;
  vec3 radiance = vec3(0.0);
  for (int index = 0; index < 3; index++) {
    radiance += strengths[index] * neural_material(-direction * frame, normalize(lights[index]) * frame, uv);
  }
  bool hit = depth > 0.0 && dot(position, direction) < 0.0;
  colour = vec4(hit ? pow(radiance / (1.0 + radiance), vec3(1.0 / 2.2)) : BACKDROP, 1.0);
}
