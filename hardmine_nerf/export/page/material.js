// Shows a fitted material on a sphere. The light keeps its place beside the viewer, where the sliders put it.
/* global canvas, textOf, runPage, linkProgram, Controls, mix */

const OPENING = { position: [0, 0, 4], target: [0, 0, 0], up: [0, 1, 0], slope: 0.3 };

const form = document.querySelector("form");

async function uploadLatents(gl, program, encoded, index) {
  const file = new Blob([Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0))]);
  const image = await createImageBitmap(file, { colorSpaceConversion: "none" });
  gl.activeTexture(gl.TEXTURE0 + index);
  gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB8, gl.RGB, gl.UNSIGNED_BYTE, image);
  for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
  gl.uniform1i(gl.getUniformLocation(program, `neural_latents${index}`), index);
  if (gl.getError()) throw new Error("its textures are too large");
}

function draw(gl, program, view) {
  const density = Math.min(devicePixelRatio, 2);
  const size = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.max(Math.round(side * density), 1));
  [canvas.width, canvas.height] = size;
  const [around, above] = ["around", "above"].map((name) => (form.elements[name].valueAsNumber * Math.PI) / 180);
  const level = mix(view.back, Math.cos(around), view.right, Math.sin(around));
  const light = mix(level, Math.cos(above), view.up, Math.sin(above));
  const uniform = (name) => gl.getUniformLocation(program, name);
  for (const [name, vector] of Object.entries({ ...view, light })) gl.uniform3fv(uniform(name), vector);
  gl.uniform2fv(uniform("size"), size);
  gl.uniform1f(uniform("slope"), OPENING.slope);
  gl.viewport(0, 0, ...size);
  gl.drawArrays(gl.TRIANGLES, 0, 3);
  document.body.dataset.state = "sharp";
}

async function start(gl) {
  const program = linkProgram(gl, textOf("shader").trim());
  for (const [index, encoded] of JSON.parse(textOf("textures")).entries()) await uploadLatents(gl, program, encoded, index);
  const repaint = () => draw(gl, program, controls.view);
  const controls = new Controls(canvas, OPENING, repaint);
  form.addEventListener("input", repaint);
  document.querySelector("button").addEventListener("click", () => {
    controls.reset();
    form.reset();
    repaint();
  });
  new ResizeObserver(repaint).observe(canvas);
}

runPage("material", start);
