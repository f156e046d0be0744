// What every page starts with: its elements, a WebGL2 context, and a message if that fails.
/* exported canvas, textOf, runPage */

const canvas = document.querySelector("canvas");
const textOf = (id) => document.getElementById(id).textContent;

async function runPage(subject, start) {
  const message = document.getElementById("message");
  function fail(cause) {
    document.body.dataset.state = "failed";
    message.textContent = `This browser can't show the ${subject}: ${cause}. Try a recent Chrome, Edge, Firefox or Safari.`;
  }
  try {
    const gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false, preserveDrawingBuffer: true });
    if (!gl) throw new Error("it has no WebGL2, or that is switched off");
    canvas.addEventListener("webglcontextlost", () => fail("its graphics were reset, and the page needs reloading"));
    await start(gl);
    message.textContent = "";
  } catch (error) {
    fail(error.message);
  }
}
