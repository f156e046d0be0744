// Turns mouse, touch, trackpad and keys into a rig's moves: turn, pan, zoom and, where it has that, walk.
// Moves are in halves of the canvas's shorter side.
/* global mix, minus, norm, scaled, clamp */
/* exported Controls */

const ARROWS = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] };
const ZOOMS = { "+": 0.9, "=": 0.9, "-": 1 / 0.9 };
// By place on the keyboard, whatever its layout.
const STRIDES = { KeyW: [0, 1], KeyS: [0, -1], KeyA: [-1, 0], KeyD: [1, 0] };

class Controls {
  // `commands` are what further keys do.
  constructor(canvas, rig, onMove, commands) {
    Object.assign(this, { canvas, rig, onMove, commands, pointers: new Map(), pinchScale: 1 });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    });
    for (const name of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(name, (event) => this.pointers.delete(event.pointerId));
    }
    canvas.addEventListener("pointermove", (event) => this.drag(event));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => this.scroll(event), { passive: false });
    for (const name of ["gesturestart", "gesturechange"]) canvas.addEventListener(name, (event) => this.pinch(event));
    addEventListener("keydown", (event) => this.press(event));
  }

  drag(event) {
    const [before, now] = [this.pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (!before) return;
    const perPixel = 2 / Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    const move = mix(now, perPixel, before, -perPixel);
    const other = [...this.pointers.values()].find((each) => each !== before);
    this.pointers.set(event.pointerId, now);
    if (other) {
      const [was, is] = [before, now].map((each) => Math.max(norm(minus(each, other)), 1));
      this.rig.zoom(was / is);
      this.rig.pan(...scaled(move, 0.5));
    } else if (event.buttons & 6 || event.shiftKey) this.rig.pan(...move);
    else this.rig.turn(...move);
    this.onMove();
  }

  // A trackpad's pinch comes as a wheel with Ctrl, whose delta is -100 ln(scale). A mouse's notch is far larger.
  scroll(event) {
    event.preventDefault();
    const delta = event.deltaY * (event.deltaMode ? 30 : 1);
    this.rig.zoom(Math.exp(event.ctrlKey ? clamp(delta, -40, 40) / 100 : clamp(delta, -200, 200) / 800));
    this.onMove();
  }

  // Safari's form of a trackpad's pinch. On a touch screen it sends this beside the pointers.
  pinch(event) {
    event.preventDefault();
    if (event.type === "gesturechange" && !this.pointers.size) {
      this.rig.zoom(this.pinchScale / event.scale);
      this.onMove();
    }
    this.pinchScale = event.scale;
  }

  press(event) {
    const [arrow, factor, stride] = [ARROWS[event.key], ZOOMS[event.key], this.rig.walk && STRIDES[event.code]];
    const command = this.commands[event.key] ?? this.commands[event.key.toLowerCase()];
    if (event.ctrlKey || event.metaKey || event.altKey || (arrow && event.target.matches?.("input"))) return;
    if (arrow) this.rig[event.shiftKey ? "pan" : "turn"](...scaled(arrow, this.rig.arrowSign));
    else if (factor) this.rig.zoom(factor);
    else if (stride) this.rig.walk(...stride);
    else return command?.();
    event.preventDefault();
    this.onMove();
  }
}
