// Reads the .nerf file that the page carries.
/* global fromBase64, inflate */
/* exported readScene */

function halfToFloat(bits) {
  const exponent = (bits >> 10) & 31;
  const size = exponent ? (1024 + (bits & 1023)) * 2 ** (exponent - 25) : (bits & 1023) * 2 ** -24;
  return bits >> 15 ? -size : size;
}

async function readArrays(base64) {
  const body = await inflate(fromBase64(base64).subarray(8));
  const start = 8 + new DataView(body).getUint32(0, true);
  const index = JSON.parse(new TextDecoder().decode(body.slice(8, start)));
  return (name, Type) => new Type(body.slice(...index[name].data_offsets.map((offset) => start + offset)));
}

function readTable(array, levels) {
  const [grades, low, high] = ["grades", "low_nibbles", "high_nibbles"].map((name) => array(name, Uint8Array));
  const steps = array("steps", Float32Array);
  const table = new Float32Array(grades.length * 16);
  let taken = 0;
  levels.forEach((level, number) => {
    for (let grade = 1; grade < 4; grade++) {
      const step = steps[3 * number + grade - 1];
      for (let row = level.first_row; row < level.first_row + level.rows; row++) {
        if (((grades[row >> 2] >> (2 * (row & 3))) & 3) !== grade) continue;
        for (let feature = 0; feature < 4; feature++, taken++) {
          const shift = 4 * (taken & 1);
          const folded = ((low[taken >> 1] >> shift) & 15) | (((high[taken >> 1] >> shift) & 15) << 4);
          table[4 * row + feature] = step * ((folded >> 1) ^ -(folded & 1));
        }
      }
    }
  });
  return table;
}

// Its first rows, and some of its columns, as 4 x 4 blocks: row of blocks after row, each in GLSL's column order.
function blocksOf({ params, width }, outputs, firstColumn, inputs) {
  const blocks = new Float32Array(outputs * inputs);
  for (let row = 0; row < outputs; row++) {
    for (let column = 0; column < inputs; column++) {
      blocks[(row >> 2) * 4 * inputs + 4 * column + (row & 3)] = halfToFloat(params[row * width + firstColumn + column]);
    }
  }
  return { outputs, inputs, blocks };
}

// Without what only pads them. The first colour layer comes in two halves, as that of the direction is the same all
// along a ray.
function readMatrices(array, shapes, levels) {
  const params = array("mlp_params", Uint16Array);
  let end = 0;
  const [first, geometry, colour, ...hidden] = shapes.map(([height, width]) => (
    { params: params.subarray(end, (end += height * width)), width }
  ));
  const [last, width] = [hidden.pop(), geometry.width];
  return [
    blocksOf(first, width, 0, 4 * levels.length),
    blocksOf(geometry, 16, 0, width),
    blocksOf(colour, width, 16, 16),
    blocksOf(colour, width, 0, 16),
    ...hidden.map((matrix) => blocksOf(matrix, width, 0, width)),
    blocksOf(last, 4, 0, width),
  ];
}

// Each cell's city-block distance to the nearest occupied one, up to 255.
function clearancesOf(occupied, side) {
  const cells = new Uint8Array(side ** 3);
  for (let cell = 0; cell < cells.length; cell++) cells[cell] = (occupied[cell >> 3] >> (cell & 7)) & 1 ? 0 : 255;
  for (const stride of [1, side, side * side]) {
    for (let first = 0; first < cells.length; first += stride * side) {
      const end = first + stride * side;
      for (let cell = first + stride; cell < end; cell++) cells[cell] = Math.min(cells[cell], cells[cell - stride] + 1);
      for (let cell = end - stride - 1; cell >= first; cell--) cells[cell] = Math.min(cells[cell], cells[cell + stride] + 1);
    }
  }
  return cells;
}

async function readScene(base64, field) {
  const array = await readArrays(base64);
  const occupied = array("occupied", Uint8Array);
  const gridSide = Math.round(Math.cbrt(8 * occupied.length));
  return {
    ...field,
    header: JSON.parse(new TextDecoder().decode(array("header", Uint8Array))),
    table: readTable(array, field.levels),
    matrices: readMatrices(array, field.matrices, field.levels),
    gridSide,
    clearances: clearancesOf(occupied, gridSide),
  };
}
