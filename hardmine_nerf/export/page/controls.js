// Orbits, pans and zooms about a target, by mouse, touch and keys. The horizon stays level.
/* exported Controls */

const STEEPEST = 1.5;
const dot = (a, b) => a.reduce((sum, each, axis) => sum + each * b[axis], 0);
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const mix = (a, share, b, other) => a.map((each, axis) => share * each + other * b[axis]);
const unit = (vector) => vector.map((each) => each / Math.hypot(...vector));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class Controls {
  constructor(canvas, header, onChange) {
    Object.assign(this, { canvas, header, onChange, pointers: new Map() });
    this.reset();
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    });
    for (const name of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(name, (event) => this.pointers.delete(event.pointerId));
    }
    canvas.addEventListener("pointermove", (event) => this.drag(event));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("keydown", (event) => this.press(event));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(clamp(event.deltaY * (event.deltaMode ? 30 : 1), -200, 200) / 800));
    }, { passive: false });
  }

  reset() {
    const { position, target, up } = this.header;
    const offset = mix(position, 1, target, -1);
    this.target = target;
    this.distance = this.firstDistance = Math.hypot(...offset);
    this.east = unit(cross(up, offset));
    this.south = cross(this.east, up);
    this.azimuth = 0;
    this.elevation = Math.asin(dot(unit(offset), up));
  }

  get view() {
    const level = mix(this.south, Math.cos(this.azimuth), this.east, Math.sin(this.azimuth));
    const back = mix(level, Math.cos(this.elevation), this.header.up, Math.sin(this.elevation));
    const right = cross(this.header.up, level);
    return { position: mix(this.target, 1, back, this.distance), right, up: cross(back, right), back };
  }

  // Moves are in halves of the canvas's shorter side.
  turn(across, down) {
    this.azimuth -= across;
    this.elevation = clamp(this.elevation + down, -STEEPEST, STEEPEST);
    this.onChange();
  }

  pan(across, down) {
    const { right, up } = this.view;
    this.target = mix(this.target, 1, mix(right, -across, up, down), this.distance * this.header.slope);
    this.onChange();
  }

  zoom(factor) {
    this.distance = clamp(this.distance * factor, this.firstDistance / 50, this.firstDistance * 8);
    this.onChange();
  }

  drag(event) {
    const [before, now] = [this.pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (!before) return;
    const perPixel = 2 / Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    const move = mix(now, perPixel, before, -perPixel);
    const other = [...this.pointers.values()].find((each) => each !== before);
    this.pointers.set(event.pointerId, now);
    if (other) {
      const [was, is] = [before, now].map((each) => Math.max(Math.hypot(...mix(each, 1, other, -1)), 1));
      this.zoom(was / is);
      this.pan(move[0] / 2, move[1] / 2);
    } else if (event.buttons & 6 || event.shiftKey) this.pan(...move);
    else this.turn(...move);
  }

  press(event) {
    const move = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
    const factor = { "+": 0.9, "=": 0.9, "-": 1 / 0.9 }[event.key];
    if (move && event.shiftKey) this.pan(...move);
    else if (move) this.turn(...move);
    else if (factor && !event.ctrlKey && !event.metaKey) this.zoom(factor);
  }
}
