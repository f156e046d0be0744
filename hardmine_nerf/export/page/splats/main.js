// Draws each view at the screen's full resolution, in the order that the worker has sorted for that very view.
/* global canvas, textOf, showSharp, canvasSize, finished, filmedRig, TEXELS, SplatRenderer */
/* exported load */

// Gives a function that sends the worker a task, and resolves to its answer.
function startWorker() {
  const worker = new Worker(URL.createObjectURL(new Blob([textOf("worker")], { type: "text/javascript" })));
  const waiting = [];
  worker.onmessage = ({ data }) => waiting.shift()(data);
  worker.onerror = () => waiting.shift()?.({ error: "it doesn't let the page start a worker" });
  return async (task) => {
    const answer = await new Promise((resolve) => {
      waiting.push(resolve);
      worker.postMessage(task);
    });
    if (answer.error) throw new Error(answer.error);
    return answer;
  };
}

class SplatPainter {
  constructor(gl, scene, ask) {
    Object.assign(this, { gl, scene, ask, renderer: new SplatRenderer(gl, scene), wanted: null, painting: false });
    this.longestSide = gl.getParameter(gl.MAX_TEXTURE_SIZE);
    this.inFlight = [];
  }

  cameraFor(view) {
    const size = canvasSize(canvas, this.longestSide);
    const focal = Math.min(...size) / 2 / this.scene.stage.tanHalfFov;
    return { view, size, focal, tans: size.map((side) => side / 2 / focal), rowLength: 2 ** this.scene.rowBits };
  }

  // The next view is sorted while the GPU draws this one. Views that come quicker than that are skipped.
  async repaint(view) {
    this.wanted = view;
    if (this.painting) return;
    this.painting = true;
    while (this.wanted) {
      if (this.inFlight.length > 1) await this.inFlight.shift();
      const camera = this.cameraFor(this.wanted);
      this.wanted = null;
      const sorted = await this.ask(camera);
      if (this.stopped) return;
      this.renderer.draw(camera, sorted);
      this.inFlight.push(finished(this.gl));
    }
    this.painting = false;
    const last = this.inFlight.at(-1);
    await last;
    if (!this.painting && !this.stopped && last === this.inFlight.at(-1)) showSharp();
  }
}

async function load() {
  const [settings, ask] = [JSON.parse(textOf("settings")), startWorker()];
  const { layout, near, stage } = settings;
  // A texture that is about square holds the most.
  const rowBits = Math.max(Math.round(Math.log2(layout.count / TEXELS) / 2), 0);
  const rows = Math.max(Math.ceil(layout.count / 2 ** rowBits), 1);
  const { texels } = await ask({ base64: textOf("splats"), layout, near, capacity: rows * 2 ** rowBits });
  const scene = { ...settings, rowBits, rows, texels: new Uint32Array(texels) };
  return { rig: filmedRig(stage), painterOn: (gl) => new SplatPainter(gl, scene, ask) };
}
