// Shows drafts while the view moves, and sharpens it in tiles at rest. No batch of work takes the GPU long.
/* global canvas, textOf, showSharp, canvasSize, finished, filmedRig, readScene, Renderer, clamp */
/* exported load */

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

class MarchedPainter {
  constructor(renderer) {
    Object.assign(this, { renderer, tiles: [], stale: true, movedAt: 0, painting: false });
    // The pixels that fit a batch. The last tiles are often empty, and say nothing of what a draft costs.
    this.budgets = { draft: FEWEST_PIXELS, tiles: FEWEST_PIXELS };
  }

  async repaint(view) {
    Object.assign(this, { view, stale: true, movedAt: performance.now() });
    if (this.painting) return;
    this.painting = true;
    while ((this.stale || this.tiles.length) && !this.stopped) {
      if (this.stale || performance.now() - this.movedAt > REST_MS) await this.paintBatch();
      else await new Promise(requestAnimationFrame);
    }
    this.painting = false;
    if (!this.stopped) showSharp();
  }

  async paintBatch() {
    const [{ renderer, budgets }, start, kind] = [this, performance.now(), this.stale ? "draft" : "tiles"];
    if (this.stale) {
      this.stale = false;
      const [width, height] = canvasSize(canvas, LONGEST_SIDE, 2);
      if (width !== renderer.width || height !== renderer.height) renderer.resize(width, height);
      this.tiles = tilesOf(width, height);
      renderer.drawDraft(this.view, budgets.draft);
      // Tiles start again in the middle, where they cost the most.
      budgets.tiles = budgets.draft;
    } else {
      const count = Math.ceil(budgets.tiles / (2 * TILE * TILE));
      for (const tile of this.tiles.splice(0, count)) renderer.drawTile(this.view, tile);
    }
    renderer.show();
    await finished(renderer.gl);
    // Slow to grow, as an empty part of the picture says nothing of a full one.
    const change = clamp(BATCH_MS / (performance.now() - start), 0.25, 1.25);
    budgets[kind] = clamp(budgets[kind] * change, FEWEST_PIXELS, MOST_PIXELS);
  }
}

async function load() {
  const scene = await readScene(textOf("scene"), JSON.parse(textOf("settings")));
  return { rig: filmedRig(scene.stage), painterOn: (gl) => new MarchedPainter(new Renderer(gl, scene, textOf("shader"))) };
}
