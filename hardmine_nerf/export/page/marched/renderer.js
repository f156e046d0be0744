// Draws the scene with WebGL2, within the limits that every implementation guarantees.
/* global COVERING_TRIANGLE, linkProgram, bindNewTexture, setCutaway, sceneSource, needsTexture */
/* exported Renderer */

const TEXTURE_WIDTH = 1024;
const LAYER_ROWS = 256 * TEXTURE_WIDTH;

class Renderer {
  constructor(gl, scene, marchSource) {
    this.gl = gl;
    this.header = scene.header;
    this.stage = scene.stage;
    this.units = 0;
    this.program = linkProgram(gl, COVERING_TRIANGLE, sceneSource(scene) + marchSource);
    this.uploadTable(scene.table);
    this.addTexture("clearances", gl.TEXTURE_3D);
    const side = scene.gridSide;
    gl.texImage3D(gl.TEXTURE_3D, 0, gl.R8UI, side, side, side, 0, gl.RED_INTEGER, gl.UNSIGNED_BYTE, scene.clearances);
    scene.matrices.forEach((matrix, index) => needsTexture(matrix) && this.uploadMatrix(matrix, index));
    [this.draft, this.picture] = [0, 1].map(() => ({ frame: gl.createFramebuffer(), store: gl.createRenderbuffer() }));
    if (gl.getError()) throw new Error("there is too little graphics memory");
  }

  uniform(name) {
    return this.gl.getUniformLocation(this.program, name);
  }

  addTexture(name, kind) {
    bindNewTexture(this.gl, this.program, name, this.units++, kind);
  }

  uploadTable(table) {
    const gl = this.gl;
    const [kind, layers] = [gl.TEXTURE_2D_ARRAY, Math.ceil(table.length / 4 / LAYER_ROWS)];
    const [layer, height] = [new Float32Array(4 * LAYER_ROWS), LAYER_ROWS / TEXTURE_WIDTH];
    this.addTexture("table", kind);
    gl.texStorage3D(kind, 1, gl.RGBA16F, TEXTURE_WIDTH, height, layers);
    for (let index = 0; index < layers; index++) {
      layer.set(table.subarray(index * layer.length, (index + 1) * layer.length));
      gl.texSubImage3D(kind, 0, 0, 0, index, TEXTURE_WIDTH, height, 1, gl.RGBA, gl.FLOAT, layer);
    }
  }

  uploadMatrix(matrix, index) {
    const gl = this.gl;
    this.addTexture(`matrix${index}`, gl.TEXTURE_2D);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, matrix.inputs, matrix.outputs / 4, 0, gl.RGBA, gl.FLOAT, matrix.blocks);
  }

  resize(width, height) {
    const gl = this.gl;
    [gl.canvas.width, gl.canvas.height] = [this.width, this.height] = [width, height];
    for (const { frame, store } of [this.draft, this.picture]) {
      gl.bindRenderbuffer(gl.RENDERBUFFER, store);
      gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGBA8, width, height);
      gl.bindFramebuffer(gl.FRAMEBUFFER, frame);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, store);
    }
  }

  // Draws one box of a picture of the given size, which covers the whole canvas.
  march(target, view, [width, height], box, stepSize) {
    const gl = this.gl;
    const perPixel = this.stage.tanHalfFov / Math.min(this.width, this.height);
    const [across, down] = [perPixel * this.width, perPixel * this.height];
    gl.bindFramebuffer(gl.FRAMEBUFFER, target.frame);
    gl.viewport(...box);
    gl.uniform3fv(this.uniform("origin"), view.position);
    gl.uniform1f(this.uniform("stepSize"), stepSize);
    setCutaway(gl, this.program, view.cutaway, this.stage.up);
    gl.uniformMatrix3fv(this.uniform("axes"), false, [
      ...view.right.map((each) => (2 * across * each) / width),
      ...view.up.map((each) => (2 * down * each) / height),
      ...view.back.map((each, axis) => -each - across * view.right[axis] - down * view.up[axis]),
    ]);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  // The whole view in about that many pixels, with the longer steps that it was trained with.
  drawDraft(view, pixels) {
    const shrink = Math.min(Math.sqrt(pixels / (this.width * this.height)), 1);
    const size = [this.width, this.height].map((side) => Math.ceil(side * shrink));
    this.march(this.draft, view, size, [0, 0, ...size], 2 * this.header.step_size);
    this.copy(this.draft.frame, size, this.picture.frame);
  }

  drawTile(view, box) {
    this.march(this.picture, view, [this.width, this.height], box, this.header.step_size);
  }

  show() {
    this.copy(this.picture.frame, [this.width, this.height], null);
  }

  copy(source, size, target) {
    const gl = this.gl;
    gl.bindFramebuffer(gl.READ_FRAMEBUFFER, source);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, target);
    gl.blitFramebuffer(0, 0, ...size, 0, 0, this.width, this.height, gl.COLOR_BUFFER_BIT, gl.LINEAR);
  }
}
