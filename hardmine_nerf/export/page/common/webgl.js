// What the painters share of WebGL2.
/* exported COVERING_TRIANGLE, linkProgram, bindNewTexture, canvasSize, finished */

const COVERING_TRIANGLE = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID >> 1, 0.25, 0.25) * 4.0 - vec4(1, 1, 1, 0); }`;

// It becomes the current program.
function linkProgram(gl, vertexSource, fragmentSource) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, vertexSource], [gl.FRAGMENT_SHADER, fragmentSource]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
  return program;
}

// An unfiltered texture for a sampler of the current program.
function bindNewTexture(gl, program, sampler, unit, kind = gl.TEXTURE_2D) {
  const texture = gl.createTexture();
  gl.uniform1i(gl.getUniformLocation(program, sampler), unit);
  gl.activeTexture(gl.TEXTURE0 + unit);
  gl.bindTexture(kind, texture);
  for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(kind, filter, gl.NEAREST);
  return texture;
}

// In the screen's own pixels, within the limits.
function canvasSize(canvas, longestSide, mostDensity = Infinity) {
  const sides = [canvas.clientWidth, canvas.clientHeight];
  const density = Math.min(devicePixelRatio, mostDensity, longestSide / Math.max(...sides));
  return sides.map((side) => Math.max(Math.round(side * density), 1));
}

// Resolves when the GPU has done all that was asked of it.
async function finished(gl) {
  const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
  gl.flush();
  do await new Promise(requestAnimationFrame);
  while (fence && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED);
  gl.deleteSync(fence);
}
