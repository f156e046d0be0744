// A rig holds the camera, and gives its view. The horizon stays level.
/* global dot, cross, mix, minus, norm, unit, clamp */
/* exported Rig, Orbit */

const STEEPEST = 1.5;

class Rig {
  // The stage has the opening view: position, target, up, and tanHalfFov across the picture's shorter side.
  constructor(stage) {
    const offset = minus(stage.position, stage.target);
    const east = unit(cross(stage.up, offset));
    Object.assign(this, { stage, east, south: cross(east, stage.up), opening: unit(offset), firstDistance: norm(offset) });
    this.reset();
  }

  reset() {
    this.face(this.opening);
  }

  // `back` points from what is seen to the eye.
  face(back) {
    this.azimuth = Math.atan2(dot(back, this.east), dot(back, this.south));
    this.elevation = clamp(Math.asin(clamp(dot(back, this.stage.up), -1, 1)), -STEEPEST, STEEPEST);
  }

  rotate(azimuth, elevation) {
    this.azimuth += azimuth;
    this.elevation = clamp(this.elevation + elevation, -STEEPEST, STEEPEST);
  }

  get axes() {
    const level = mix(this.south, Math.cos(this.azimuth), this.east, Math.sin(this.azimuth));
    const back = mix(level, Math.cos(this.elevation), this.stage.up, Math.sin(this.elevation));
    const right = cross(this.stage.up, level);
    return { right, up: cross(back, right), back };
  }
}

// Turns freely about a target.
class Orbit extends Rig {
  get arrowSign() {
    return 1;
  }

  reset() {
    super.reset();
    Object.assign(this, { target: this.stage.target, zoomed: 1 });
  }

  get distance() {
    return this.zoomed * this.firstDistance;
  }

  get view() {
    const axes = this.axes;
    return { position: mix(this.target, 1, axes.back, this.distance), ...axes };
  }

  turn(across, down) {
    this.rotate(-across, down);
  }

  pan(across, down) {
    const { right, up } = this.axes;
    this.target = mix(this.target, 1, mix(right, -across, up, down), this.distance * this.stage.tanHalfFov);
  }

  zoom(factor) {
    this.zoomed = clamp(this.zoomed * factor, 1 / 50, 8);
  }
}
