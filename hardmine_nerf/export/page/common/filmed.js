// The rigs of a captured scene, which keep to what was filmed. navigation.py makes their stage.
/* global Rig, Orbit, dot, mix, scaled, minus, norm, unit, clamp, smoothstep */
/* exported filmedRig, setCutaway */

const DEGREE = Math.PI / 180;
const LONGEST_TURN = 3 * DEGREE;

function nearestOf(points, point) {
  const gaps = points.map((each) => norm(minus(each, point)));
  const gap = Math.min(...gaps);
  return [points[gaps.indexOf(gap)], gap];
}

// The point on the way to `to` that is `gap` from `from`: on a line, and on the unit sphere.
const alongLine = (from, to, gap) => mix(from, 1, unit(minus(to, from)), gap);
const alongArc = (from, to, gap) =>
  mix(from, 1 - gap ** 2 / 2, unit(mix(to, 1, from, -dot(from, to))), gap * Math.sqrt(1 - gap ** 2 / 4));

// Where a move ends. Within `free` of a point nothing resists. Beyond, its outward part dies away over `give`.
function resisted({ points, free, give }, from, to, along = alongLine) {
  const [nearest, gap] = nearestOf(points, to);
  const before = Math.max(nearestOf(points, from)[1], free);
  if (gap <= before) return to;
  return along(nearest, to, before + Math.max(free + give - before, 0) * (1 - Math.exp((before - gap) / give)));
}

// In short steps, so that a quick drag can't jump what was never filmed.
function rotateWithin(rig, azimuth, elevation) {
  const steps = Math.ceil(Math.hypot(azimuth, elevation) / LONGEST_TURN);
  for (let step = 0; step < steps; step++) {
    const from = rig.axes.back;
    rig.rotate(azimuth / steps, elevation / steps);
    rig.face(resisted(rig.stage.directions, from, rig.axes.back, alongArc));
  }
}

// Orbits at the distance from which each direction was filmed, as a wall may stand just behind that.
class FilmedOrbit extends Orbit {
  constructor(stage) {
    super(stage);
    const offsets = stage.cameras.map((position) => minus(position, stage.target));
    this.cameras = offsets.map((offset) => ({ back: unit(offset), distance: norm(offset) }));
    this.openingRatio = this.firstDistance / this.meanDistance(this.opening, 10 * DEGREE);
  }

  // The geometric mean over the cameras within about `width` of a direction, or over the nearest ones.
  meanDistance(back, width) {
    const cosines = this.cameras.map((camera) => dot(camera.back, back));
    const nearest = Math.max(...cosines);
    const weights = cosines.map((cosine) => Math.exp((cosine - nearest) / width ** 2));
    const sum = dot(weights, this.cameras.map((camera) => Math.log(camera.distance)));
    return Math.exp(sum / weights.reduce((total, each) => total + each));
  }

  // The smooth surface that the eye follows. It is bent to pass through the opening view.
  shell(back) {
    const bend = this.openingRatio ** Math.exp((dot(back, this.opening) - 1) / (15 * DEGREE) ** 2);
    return bend * this.meanDistance(back, 10 * DEGREE);
  }

  // A camera shows that its line to the subject is clear, which says less and less of the lines beside it.
  clearDistance(back) {
    const trust = (camera) => Math.exp((dot(camera.back, back) - 1) / (15 * DEGREE) ** 2);
    return Math.max(...this.cameras.map((camera) => camera.distance * trust(camera)));
  }

  get distance() {
    return this.zoomed * this.shell(this.axes.back);
  }

  get view() {
    const [view, { target, up, radius }] = [super.view, this.stage];
    const offset = minus(view.position, target);
    const [back, distance] = [unit(offset), norm(offset)];
    const clear = this.clearDistance(back);
    const shell = Math.max(clear, Math.min(this.shell(back), this.meanDistance(back, 4 * DEGREE)));
    const way = Math.max(distance - Math.min(Math.max(radius, 0.5 * shell), 0.8 * shell), 0);
    // Floaters gather just in front of the cameras. The opening view stays as its poster has it.
    const haze = 0.3 * distance * smoothstep(0, 0.1, norm(minus(view.position, this.stage.position)) / distance);
    const cutaway = {
      axis: scaled(back, -1),
      plane: Math.max(distance - shell, 0),
      cone: clamp(smoothstep(1.02, 1.15, distance / clear) * way, Math.min(haze, way), way),
      coneTan: radius / distance,
      drop: Math.max(0.9 * dot(offset, up), 0.3 * radius),
    };
    return { ...view, cutaway };
  }

  turn(across, down) {
    rotateWithin(this, -across, down);
  }

  pan(across, down) {
    const [from, { target, radius }] = [this.target, this.stage];
    super.pan(across, down);
    this.target = resisted({ points: [target], free: 0.6 * radius, give: 0.4 * radius }, from, this.target);
  }

  // From a tenth of the filmed distance to four times it.
  zoom(factor) {
    const [from, to] = [[Math.log(this.zoomed)], [Math.log(this.zoomed * factor)]];
    this.zoomed = Math.exp(resisted({ points: [[-0.45]], free: 1.25, give: 0.6 }, from, to)[0]);
  }
}

// Looks around and walks, among the places where the cameras were and those that they saw to be empty.
class Walk extends Rig {
  // A drag takes the room along, and an arrow the eye.
  get arrowSign() {
    return -1;
  }

  reset() {
    super.reset();
    this.position = this.stage.position;
  }

  // Whoever backs into a wall still sees the room.
  get view() {
    const [axes, position, { points, free }] = [this.axes, this.position, this.stage.places];
    const [nearest, gap] = nearestOf(points, position);
    const plane = smoothstep(0.5 * free, free, gap) * Math.max(dot(minus(position, nearest), axes.back), 0);
    return { position, ...axes, cutaway: { axis: scaled(axes.back, -1), plane, cone: 0, coneTan: 1, drop: 0 } };
  }

  turn(across, down) {
    rotateWithin(this, across * this.stage.tanHalfFov, -down * this.stage.tanHalfFov);
  }

  // `offset` is in distances to what the opening view shows.
  move(offset) {
    const places = this.stage.places;
    const steps = Math.ceil((2 * norm(offset) * this.firstDistance) / places.free);
    for (let step = 0; step < steps; step++) {
      this.position = resisted(places, this.position, mix(this.position, 1, offset, this.firstDistance / steps));
    }
  }

  pan(across, down) {
    const { right, up } = this.axes;
    this.move(scaled(mix(right, -across, up, down), this.stage.tanHalfFov));
  }

  zoom(factor) {
    this.move(scaled(this.axes.back, 0.5 * Math.log(factor)));
  }

  // Keeps its height.
  walk(rightward, forward) {
    const [{ right, back }, up] = [this.axes, this.stage.up];
    this.move(scaled(mix(right, rightward, unit(mix(back, 1, up, -dot(back, up))), -forward), 0.03));
  }
}

const filmedRig = (stage) => new (stage.places ? Walk : FilmedOrbit)(stage);

// Fills the uniforms of cutaway.glsl.
function setCutaway(gl, program, { axis, plane, cone, coneTan, drop }, up) {
  gl.uniform3fv(gl.getUniformLocation(program, "cutawayAxis"), axis);
  gl.uniform3fv(gl.getUniformLocation(program, "worldUp"), up);
  gl.uniform4f(gl.getUniformLocation(program, "cutaway"), plane, cone, coneTan, drop);
}
