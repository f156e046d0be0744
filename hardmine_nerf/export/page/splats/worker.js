// Runs off the main thread. Its first task is to unpack the splats, and each later one to sort them for a view.
/* global fromBase64, inflate, decodeSplats */

const RADIX_BITS = 11;
const RADIX_MASK = (1 << RADIX_BITS) - 1;
const MOST_SIGMAS = Math.sqrt(2 * Math.log(255));

class Sorter {
  constructor(spheres, near) {
    const [keys, ids, spareKeys, spareIds] = [0, 1, 2, 3].map(() => new Uint32Array(spheres.length / 4));
    Object.assign(this, { spheres, near, keys, ids, spareKeys, spareIds, starts: new Uint32Array(RADIX_MASK + 1) });
  }

  // Lists the splats that can reach the picture. A key is the bits of a depth, which sort as a positive float does.
  cull({ position: [px, py, pz], right: [rx, ry, rz], up: [ux, uy, uz], back: [bx, by, bz] }, [tanX, tanY], focal) {
    const { spheres, near, ids } = this;
    const depths = new Float32Array(this.keys.buffer);
    const [reachX, reachY] = [tanX, tanY].map((tan) => MOST_SIGMAS * Math.hypot(1, 1.3 * tan));
    const [edgeX, edgeY] = [tanX + 2 / focal, tanY + 2 / focal];
    let count = 0;
    for (let at = 0; at < spheres.length; at += 4) {
      const x = spheres[at] - px, y = spheres[at + 1] - py, z = spheres[at + 2] - pz, sigma = spheres[at + 3];
      const depth = -(x * bx + y * by + z * bz);
      if (depth < near || Math.abs(x * rx + y * ry + z * rz) > depth * edgeX + sigma * reachX) continue;
      if (Math.abs(x * ux + y * uy + z * uz) > depth * edgeY + sigma * reachY) continue;
      depths[count] = depth;
      ids[count++] = at >> 2;
    }
    return count;
  }

  // One pass of a radix sort, with the largest first.
  deal(count, shift) {
    const { keys, ids, spareKeys, spareIds, starts } = this;
    starts.fill(0);
    for (let index = 0; index < count; index++) starts[(keys[index] >>> shift) & RADIX_MASK]++;
    for (let digit = RADIX_MASK, start = 0; digit >= 0; digit--) {
      const size = starts[digit];
      starts[digit] = start;
      start += size;
    }
    for (let index = 0; index < count; index++) {
      const place = starts[(keys[index] >>> shift) & RADIX_MASK]++;
      spareKeys[place] = keys[index];
      spareIds[place] = ids[index];
    }
    Object.assign(this, { keys: spareKeys, ids: spareIds, spareKeys: keys, spareIds: ids });
  }

  // The farthest first, in whole rows of the order's texture.
  sort({ view, tans, focal, rowLength }) {
    const count = this.cull(view, tans, focal);
    for (let shift = 0; shift < 32; shift += RADIX_BITS) this.deal(count, shift);
    const order = new Uint32Array(Math.ceil(count / rowLength) * rowLength);
    order.set(this.ids.subarray(0, count));
    return { order, count };
  }
}

async function unpack({ base64, layout, capacity, near }) {
  const { texels, spheres } = decodeSplats(new Uint8Array(await inflate(fromBase64(base64))), layout, capacity);
  const sorter = new Sorter(spheres, near);
  self.onmessage = ({ data }) => {
    const sorted = sorter.sort(data);
    self.postMessage(sorted, [sorted.order.buffer]);
  };
  self.postMessage({ texels }, [texels]);
}

self.onmessage = ({ data }) => unpack(data).catch((error) => self.postMessage({ error: error.message }));
