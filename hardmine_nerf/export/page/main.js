// Shows drafts while the view moves, and sharpens it in tiles at rest. No batch of work takes the GPU long.
/* global canvas, textOf, runPage, readScene, Renderer, Controls, clamp */

const BATCH_MS = 50;
const TILE = 64;
const [FEWEST_PIXELS, MOST_PIXELS] = [32 * 32, 1 << 20];
const REST_MS = 120;
const LONGEST_SIDE = 2048;

// The middle comes first, as the subject is there.
function tilesOf(width, height) {
  const tiles = [];
  for (let y = 0; y < height; y += TILE) {
    for (let x = 0; x < width; x += TILE) tiles.push([x, y, Math.min(TILE, width - x), Math.min(TILE, height - y)]);
  }
  const offset = ([x, y]) => Math.hypot(2 * x + TILE - width, 2 * y + TILE - height);
  return tiles.sort((a, b) => offset(a) - offset(b));
}

class Painter {
  constructor(renderer) {
    Object.assign(this, { renderer, pixels: FEWEST_PIXELS, tiles: [], stale: true, movedAt: 0, painting: false });
  }

  async repaint(view) {
    Object.assign(this, { view, stale: true, movedAt: performance.now() });
    document.body.dataset.state = "draft";
    if (this.painting) return;
    this.painting = true;
    while ((this.stale || this.tiles.length) && !this.renderer.gl.isContextLost()) {
      if (this.stale || performance.now() - this.movedAt > REST_MS) await this.paintBatch();
      else await new Promise(requestAnimationFrame);
    }
    this.painting = false;
    if (!this.renderer.gl.isContextLost()) document.body.dataset.state = "sharp";
  }

  async paintBatch() {
    const [renderer, start] = [this.renderer, performance.now()];
    if (this.stale) {
      this.stale = false;
      this.fitCanvas();
      this.tiles = tilesOf(renderer.width, renderer.height);
      renderer.drawDraft(this.view, this.pixels);
    } else {
      const count = Math.ceil(this.pixels / (2 * TILE * TILE));
      for (const tile of this.tiles.splice(0, count)) renderer.drawTile(this.view, tile);
    }
    renderer.show();
    await renderer.finished();
    // Slow to grow, as an empty part of the picture says nothing of a full one.
    const change = clamp(BATCH_MS / (performance.now() - start), 0.25, 1.25);
    this.pixels = clamp(this.pixels * change, FEWEST_PIXELS, MOST_PIXELS);
  }

  fitCanvas() {
    const sides = [canvas.clientWidth, canvas.clientHeight];
    const density = Math.min(devicePixelRatio, 2, LONGEST_SIDE / Math.max(...sides));
    const [width, height] = sides.map((side) => Math.max(Math.round(side * density), 1));
    if (width !== this.renderer.width || height !== this.renderer.height) this.renderer.resize(width, height);
  }
}

async function start(gl) {
  if (!window.DecompressionStream) throw new Error("it is too old to unpack it");
  const scene = await readScene(textOf("scene"), JSON.parse(textOf("field")));
  const painter = new Painter(new Renderer(gl, scene, textOf("shader")));
  const repaint = () => painter.repaint(controls.view);
  const controls = new Controls(canvas, scene.header, () => {
    document.body.dataset.moved = "";
    repaint();
  });
  document.querySelector("button").addEventListener("click", () => {
    controls.reset();
    repaint();
  });
  new ResizeObserver(repaint).observe(canvas);
}

runPage("scene", start);
