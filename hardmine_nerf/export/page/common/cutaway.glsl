// Hides what stands between the eye and the subject, once the eye has left the places that were filmed.
uniform vec3 cutawayAxis; // From the eye to the subject.
uniform vec3 worldUp;
// Along that axis, the depth up to which all is hidden, and that up to which the cone round the subject is.
// Then the tangent of the cone's half angle, and how far under the eye it ends, which spares the floor.
uniform vec4 cutaway;

// How far a ray of unit length is hidden. `spread` widens the cone, for something that is larger than a point.
float hiddenDistance(vec3 direction, float spread) {
  float along = dot(direction, cutawayAxis);
  if (along < 0.05) return 0.0;
  float aside = length(direction / along - cutawayAxis) - spread;
  float cone = cutaway.y / along * (1.0 - smoothstep(cutaway.z, 1.5 * cutaway.z, aside));
  return max(cutaway.x / along, min(cone, cutaway.w / max(-dot(direction, worldUp), 1e-6)));
}
