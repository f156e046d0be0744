// Shows a fitted material on a sphere. The lights keep their places beside the viewer, and the sliders move the first.
/* global canvas, textOf, showSharp, COVERING_TRIANGLE, linkProgram, bindNewTexture, canvasSize, fromBase64, Orbit, mix */
/* exported load */

class MaterialPainter {
  constructor(gl, stage, lights, latents) {
    Object.assign(this, { gl, stage, lights, program: linkProgram(gl, COVERING_TRIANGLE, textOf("shader")) });
    latents.forEach((image, index) => {
      bindNewTexture(gl, this.program, `neural_latents${index}`, index);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB8, gl.RGB, gl.UNSIGNED_BYTE, image);
    });
    if (gl.getError()) throw new Error("its textures are too large");
  }

  async repaint(view) {
    const [gl, sliders, size] = [this.gl, document.querySelector("form").elements, canvasSize(canvas, Infinity, 2)];
    [canvas.width, canvas.height] = size;
    const [around, above] = ["around", "above"].map((name) => (sliders[name].valueAsNumber * Math.PI) / 180);
    const key = [Math.sin(around) * Math.cos(above), Math.sin(above), Math.cos(around) * Math.cos(above)];
    const directions = [key, ...this.lights.slice(1).map((light) => light.direction)];
    const inWorld = ([x, y, z]) => mix(mix(view.right, x, view.up, y), 1, view.back, z);
    const uniform = (name) => gl.getUniformLocation(this.program, name);
    for (const [name, vector] of Object.entries(view)) gl.uniform3fv(uniform(name), vector);
    gl.uniform3fv(uniform("lights"), directions.flatMap(inWorld));
    gl.uniform1fv(uniform("strengths"), this.lights.map((light) => light.strength));
    gl.uniform2fv(uniform("size"), size);
    gl.uniform1f(uniform("tanHalfFov"), this.stage.tanHalfFov);
    gl.viewport(0, 0, ...size);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    showSharp();
  }
}

async function load() {
  const { stage, lights, textures } = JSON.parse(textOf("settings"));
  const decode = (base64) => createImageBitmap(new Blob([fromBase64(base64)]), { colorSpaceConversion: "none" });
  const latents = await Promise.all(textures.map(decode));
  return { rig: new Orbit(stage), painterOn: (gl) => new MaterialPainter(gl, stage, lights, latents) };
}
