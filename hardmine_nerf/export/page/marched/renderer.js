// Draws the scene with WebGL2, within the limits that every implementation guarantees.
/* global COVERING_TRIANGLE, linkProgram, bindNewTexture, setCutaway */
/* exported Renderer */

const BLOCK_BYTES = 16384;
const TEXTURE_WIDTH = 1024;
const LAYER_ROWS = 256 * TEXTURE_WIDTH;

const fitsBlock = (matrix) => matrix.blocks.byteLength <= BLOCK_BYTES;
const float = (number) => number.toExponential(9);

// A matrix lies in a uniform block, which is quickest, or in a texture of its own if it is too large for one.
// Some Mali drivers refuse array constructors and array return types, so the shader has neither.
function layerSource(matrix, index, isLast) {
  const [rows, columns] = [matrix.outputs / 4, matrix.inputs / 4];
  const texel = (part) => `texelFetch(matrix${index}, ivec2(4 * column + ${part}, row), 0)`;
  const [store, block] = fitsBlock(matrix)
    ? [`layout(std140) uniform Block${index} { mat4 matrix${index}[${rows * columns}]; };`,
      `matrix${index}[row * ${columns} + column]`]
    : [`uniform highp sampler2D matrix${index};`, `mat4(${[0, 1, 2, 3].map(texel)})`];
  return `${store}
void layer${index}(highp vec4 inputs[${columns}], out highp vec4 outputs[${rows}]) {
  for (int row = 0; row < ${rows}; row++) {
    vec4 sum = vec4(0.0);
    for (int column = 0; column < ${columns}; column++) sum += ${block} * inputs[column];
    outputs[row] = ${isLast ? "sum" : "max(sum, 0.0)"};
  }
}`;
}

// Chains the layers from `first` up to `end`.
function networkSource(name, matrices, first, end) {
  const values = (index) => (index === first ? "inputs" : index === end ? "outputs" : `hidden${index}`);
  const calls = matrices.slice(first, end).map((matrix, number) => {
    const index = first + number;
    const declaration = index + 1 < end ? `highp vec4 ${values(index + 1)}[${matrix.outputs / 4}]; ` : "";
    return `  ${declaration}layer${index}(${values(index)}, ${values(index + 1)});`;
  });
  return `void ${name}(highp vec4 inputs[${matrices[first].inputs / 4}], out highp vec4 outputs[4]) {
${calls.join("\n")}
}`;
}

function sceneSource({ header, levels, matrices, minTransmittance }, gridSide) {
  return `#version 300 es
precision highp float;
precision highp int;
const bool CONTRACTED = ${header.contracted};
const int LEVELS = ${levels.length}, INPUT_ROWS = ${matrices[0].inputs / 4};
const float GRID_SIDE = ${float(gridSide)}, NEAR = ${float(header.near)};
const float MIN_DENSITY = ${float(header.min_density)}, MIN_TRANSMITTANCE = ${float(minTransmittance)};
const vec3 BACKGROUND = vec3(${header.background.map(float)});
${matrices.map((matrix, index) => layerSource(matrix, index, index === 1 || index === matrices.length - 1)).join("\n")}
${networkSource("densityNetwork", matrices, 0, 2)}
${networkSource("colourNetwork", matrices, 2, matrices.length)}
`;
}

class Renderer {
  constructor(gl, scene, marchSource) {
    this.gl = gl;
    this.header = scene.header;
    this.stage = scene.stage;
    this.units = 0;
    const side = Math.round(Math.cbrt(8 * scene.occupied.length));
    this.program = linkProgram(gl, COVERING_TRIANGLE, sceneSource(scene, side) + marchSource);
    gl.uniform1fv(this.uniform("scales"), scene.levels.map((level) => level.scale));
    gl.uniform3uiv(this.uniform("sizes"), scene.levels.flatMap((level) => [level.side, level.rows, level.first_row]));
    this.uploadTable(scene.table);
    this.addTexture("occupied", gl.TEXTURE_3D);
    gl.texImage3D(gl.TEXTURE_3D, 0, gl.R8UI, side / 8, side, side, 0, gl.RED_INTEGER, gl.UNSIGNED_BYTE, scene.occupied);
    scene.matrices.forEach((matrix, index) => this.uploadMatrix(matrix, index));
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
    if (fitsBlock(matrix)) {
      gl.bindBufferBase(gl.UNIFORM_BUFFER, index, gl.createBuffer());
      gl.bufferData(gl.UNIFORM_BUFFER, matrix.blocks, gl.STATIC_DRAW);
      gl.uniformBlockBinding(this.program, gl.getUniformBlockIndex(this.program, `Block${index}`), index);
    } else {
      this.addTexture(`matrix${index}`, gl.TEXTURE_2D);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, matrix.inputs, matrix.outputs / 4, 0, gl.RGBA, gl.FLOAT, matrix.blocks);
    }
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
