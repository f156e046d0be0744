// What every page does: it gets a WebGL2 context, wires the buttons, and paints whenever the view changes.
// Each kind of page defines load(), which gives its rig and a function that makes its painter.
/* global report, load, Controls */
/* exported canvas, textOf, runPage, fail, showSharp, controls */

const canvas = document.querySelector("canvas");
const textOf = (part) => document.querySelector(`script[data-part=${part}]`).textContent;
let controls;

// The poster stands in whenever the canvas has nothing better.
const showCanvas = (shown) => document.body.toggleAttribute("data-live", shown);

function showSharp() {
  report("sharp");
  showCanvas(true);
}

function fail(error) {
  showCanvas(false);
  report("failed", `This browser can't show this in 3D: ${error.message}. Try a recent Chrome, Edge, Firefox or Safari.`);
}

function showHelp(shown = document.getElementById("help").hidden) {
  document.getElementById("help").hidden = !shown;
  document.getElementById("ask").setAttribute("aria-expanded", shown);
}

function runOn(gl, { rig, painterOn }) {
  let painter = null;
  let moved = false;

  function repaint() {
    if (!painter) return;
    report("draft");
    painter.repaint(rig.view).catch((error) => gl.isContextLost() || fail(error));
  }
  function startPainter() {
    try {
      painter = painterOn(gl);
      repaint();
    } catch (error) {
      if (!gl.isContextLost()) fail(error);
    }
  }
  function reset() {
    document.querySelector("form")?.reset();
    rig.reset();
    repaint();
  }
  function onMove() {
    if (!moved) showHelp(false);
    moved = true;
    if (painter) showCanvas(true);
    repaint();
  }

  controls = new Controls(canvas, rig, onMove, { r: reset, Home: reset, h: showHelp, "?": showHelp });
  document.getElementById("reset").addEventListener("click", reset);
  document.getElementById("ask").addEventListener("click", () => showHelp());
  document.querySelector("form")?.addEventListener("input", repaint);
  canvas.addEventListener("webglcontextlost", () => {
    if (painter) painter.stopped = true;
    painter = null;
  });
  canvas.addEventListener("webglcontextrestored", startPainter);
  new ResizeObserver(repaint).observe(canvas);
  startPainter();
}

async function runPage() {
  try {
    const gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false, preserveDrawingBuffer: true });
    if (!gl) throw new Error("it has no WebGL2, or that is switched off");
    canvas.addEventListener("webglcontextlost", (event) => {
      event.preventDefault(); // Or the browser never gives it back.
      showCanvas(false);
      report("lost", "The graphics were reset. Reload the page if the picture doesn't come back.");
    });
    runOn(gl, await load());
  } catch (error) {
    fail(error);
  }
}
