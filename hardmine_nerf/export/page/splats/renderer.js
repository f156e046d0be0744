// Blends sorted splats from back to front with WebGL2.
/* global COVERING_TRIANGLE, linkProgram, bindNewTexture, setCutaway, scaled, textOf */
/* exported TEXELS, SplatRenderer */

const TEXELS = 6;
const [SPLATS_UNIT, ORDER_UNIT, SUMS_UNIT] = [0, 1, 2];
const PREAMBLE = "#version 300 es\nprecision highp float;\nprecision highp int;\n";

const SPLAT_FRAGMENT = `${PREAMBLE}
in vec2 place;
in vec4 colour;
out vec4 pixel;
void main() {
  float alpha = colour.a * exp(-0.5 * dot(place, place));
  pixel = vec4(colour.rgb, 1.0) * (alpha < 1.0 / 255.0 ? 0.0 : alpha);
}`;

const COPY_FRAGMENT = `${PREAMBLE}
uniform highp sampler2D sums;
out vec4 pixel;
void main() { pixel = vec4(texelFetch(sums, ivec2(gl_FragCoord.xy), 0).rgb, 1.0); }`;

function vertexSource({ rowBits, layout: { steps } }) {
  return `${PREAMBLE}
const int TEXELS = ${TEXELS}, ROW_BITS = ${rowBits}, ROW_MASK = ${2 ** rowBits - 1};
const float COLOUR_STEP = ${steps.colour.toExponential(9)}, HARMONICS_STEP = ${steps.harmonics.toExponential(9)};
${textOf("shader")}`;
}

// Indices, and not instances: four vertices are too few to fill a GPU's batch.
function quadIndices(count) {
  const [indices, corners] = [new Uint32Array(6 * count), [0, 1, 2, 2, 1, 3]];
  for (let index = 0; index < indices.length; index++) indices[index] = 4 * Math.floor(index / 6) + corners[index % 6];
  return indices;
}

class SplatRenderer {
  constructor(gl, scene) {
    Object.assign(this, { gl, scene, size: [0, 0], frame: gl.createFramebuffer() });
    // Eight bits would round away each faint splat's share, and clip each bright one's.
    this.hasFloats = Boolean(gl.getExtension("EXT_color_buffer_float") ?? gl.getExtension("EXT_color_buffer_half_float"));
    this.copying = linkProgram(gl, COVERING_TRIANGLE, COPY_FRAGMENT);
    this.sums = bindNewTexture(gl, this.copying, "sums", SUMS_UNIT);
    this.program = linkProgram(gl, vertexSource(scene), SPLAT_FRAGMENT);
    const [width, { rows, texels }] = [2 ** scene.rowBits, scene];
    bindNewTexture(gl, this.program, "splats", SPLATS_UNIT);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, TEXELS * width, rows, 0, gl.RGBA_INTEGER, gl.UNSIGNED_INT, texels);
    bindNewTexture(gl, this.program, "order", ORDER_UNIT);
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.R32UI, width, rows);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, quadIndices(scene.layout.count), gl.STATIC_DRAW);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
    gl.clearColor(...scene.background, 1);
    if (gl.getError()) throw new Error("there is too little graphics memory");
  }

  resize(size) {
    const gl = this.gl;
    const [format, type] = this.hasFloats ? [gl.RGBA16F, gl.HALF_FLOAT] : [gl.RGBA8, gl.UNSIGNED_BYTE];
    [gl.canvas.width, gl.canvas.height] = this.size = size;
    gl.activeTexture(gl.TEXTURE0 + SUMS_UNIT);
    gl.texImage2D(gl.TEXTURE_2D, 0, format, ...size, 0, gl.RGBA, type, null);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.frame);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, this.sums, 0);
    gl.viewport(0, 0, ...size);
  }

  draw({ view, size, tans, focal, rowLength }, { order, count }) {
    const { gl, program } = this;
    const uniform = (name) => gl.getUniformLocation(program, name);
    if (size.some((side, axis) => side !== this.size[axis])) this.resize(size);
    gl.activeTexture(gl.TEXTURE0 + ORDER_UNIT);
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, rowLength, order.length / rowLength, gl.RED_INTEGER, gl.UNSIGNED_INT, order);

    gl.useProgram(program);
    gl.uniform3fv(uniform("eye"), view.position);
    gl.uniformMatrix3fv(uniform("axes"), false, [...view.right, ...view.up, ...scaled(view.back, -1)]);
    gl.uniform2fv(uniform("tans"), tans);
    gl.uniform1f(uniform("focal"), focal);
    setCutaway(gl, program, view.cutaway, this.scene.stage.up);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.frame);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.enable(gl.BLEND);
    gl.drawElements(gl.TRIANGLES, 6 * count, gl.UNSIGNED_INT, 0);

    gl.useProgram(this.copying);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.BLEND);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }
}
