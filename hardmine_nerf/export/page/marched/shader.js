// Writes the part of the shader that depends on the scene. Levels and layers are written out term by term, with their
// weights as constants: that spares a load for each weight, and lets the compiler keep every array in registers.
/* exported sceneSource, needsTexture */

const MOST_CONSTANTS = 64 * 64;

// A larger matrix would take too long to compile.
const needsTexture = (matrix) => matrix.blocks.length > MOST_CONSTANTS;
const float = (number) => number.toExponential(9);
const each = (count, term, separator = "\n  ") => Array.from({ length: count }, (_, index) => term(index)).join(separator);

// Declares `values${index}`, and sets it to that matrix times `inputs`. `finish` makes a row's value of its sum.
// Some Mali drivers refuse array constructors and array return types, so the shader has neither.
function layerSource(matrices, index, inputs, finish = (sum) => sum) {
  const [rows, columns, name] = [matrices[index].outputs / 4, matrices[index].inputs / 4, `values${index}`];
  if (!needsTexture(matrices[index])) {
    const weights = (block) => Array.from(matrices[index].blocks.subarray(16 * block, 16 * block + 16), float);
    const product = (row, column) => `mat4(${weights(row * columns + column)}) * ${inputs}[${column}]`;
    const sum = (row) => each(columns, (column) => product(row, column), " + ");
    return `highp vec4 ${name}[${rows}];\n  ${each(rows, (row) => `${name}[${row}] = ${finish(sum(row), row)};`)}`;
  }
  const block = each(4, (part) => `texelFetch(matrix${index}, ivec2(4 * column + ${part}, row), 0)`, ", ");
  return `highp vec4 ${name}[${rows}];
  for (int row = 0; row < ${rows}; row++) {
    vec4 sum = vec4(0.0);
    for (int column = 0; column < ${columns}; column++) sum += mat4(${block}) * ${inputs}[column];
    ${name}[row] = ${finish("sum", "row")};
  }`;
}

// The matrices are in the order of scene.js.
function networksSource(matrices, levels) {
  const [hiddenRows, last] = [matrices[0].outputs / 4, matrices.length - 1];
  const relu = (sum) => `max(${sum}, 0.0)`;
  const encoding = (level) => `encode(position, ${float(level.scale)}, ${level.side}u, ${level.rows}u, ${level.first_row}u)`;
  return `void densityNetwork(vec3 position, out highp vec4 geometry[4]) {
  highp vec4 features[${levels.length}];
  ${each(levels.length, (level) => `features[${level}] = ${encoding(levels[level])};`)}
  ${layerSource(matrices, 0, "features", relu)}
  ${layerSource(matrices, 1, "values0")}
  ${each(4, (row) => `geometry[${row}] = values1[${row}];`)}
}
void viewLayer(highp vec4 harmonics[4], out highp vec4 biases[${hiddenRows}]) {
  ${layerSource(matrices, 2, "harmonics")}
  ${each(hiddenRows, (row) => `biases[${row}] = values2[${row}];`)}
}
vec3 colourNetwork(highp vec4 geometry[4], highp vec4 biases[${hiddenRows}]) {
  ${layerSource(matrices, 3, "geometry", (sum, row) => relu(`biases[${row}] + ${sum}`))}
  ${each(last - 4, (layer) => layerSource(matrices, 4 + layer, `values${3 + layer}`, relu))}
  ${layerSource(matrices, last, `values${last - 1}`)}
  return values${last}[0].rgb;
}`;
}

function sceneSource({ header, levels, matrices, minTransmittance, gridSide }) {
  return `#version 300 es
precision highp float;
precision highp int;
const bool CONTRACTED = ${header.contracted};
const int HIDDEN_ROWS = ${matrices[0].outputs / 4};
const float GRID_SIDE = ${float(gridSide)}, NEAR = ${float(header.near)};
const float MIN_DENSITY = ${float(header.min_density)}, MIN_TRANSMITTANCE = ${float(minTransmittance)};
const vec3 BACKGROUND = vec3(${header.background.map(float)});
vec4 encode(vec3 position, float scale, uint side, uint rows, uint firstRow);
${matrices.map((matrix, index) => (needsTexture(matrix) ? `uniform highp sampler2D matrix${index};` : "")).join("")}
${networksSource(matrices, levels)}
`;
}
