"""Runs the splat kernels in order, on buffers that outlive a call."""

import numpy as np
import torch

from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.ops.cpu.runtime.threads import run
from hardmine_nerf.ops.cpu.runtime.workspace import Workspace
from hardmine_nerf.ops.splats import passes
from hardmine_nerf.ops.splats.adam import STATE_ROWS, SplatStep, descend
from hardmine_nerf.ops.splats.binning import DIGITS, deal, find_starts
from hardmine_nerf.ops.splats.blending import PAIR, PLANES, TILE, TILES
from hardmine_nerf.ops.splats.blocks import LANES, Viewpoint
from hardmine_nerf.ops.splats.gradients import write_gradients
from hardmine_nerf.ops.splats.interface import PinholeCamera, SplatImage
from hardmine_nerf.ops.splats.loss import TileLoss
from hardmine_nerf.ops.splats.projection import BIN, FOOTPRINT, project

_DRAWN_TRANSMITTANCE, _LEARNED_TRANSMITTANCE = 1e-4, 1e-2
_CHUNKS_PER_THREAD = 24
_MOST_PAIRS = 2**31 - 1


class Rasteriser:
    """For one thread at a time. Splats are given as `blocks.pack` makes them."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self._take = Workspace(self.threads).take

    def draw(self, splats: np.ndarray, camera: PinholeCamera) -> SplatImage:
        size = camera.height, camera.width
        image = SplatImage(torch.empty(*size, 3), torch.empty(size), torch.empty(size))
        bins = self._bin(splats, Viewpoint.of(camera), _DRAWN_TRANSMITTANCE)
        run(self.threads, passes.draw, bins, *(part.numpy() for part in image))
        return image

    def gradients(
        self, splats: np.ndarray, camera: PinholeCamera, by_colours: np.ndarray, by_opacities: np.ndarray
    ) -> np.ndarray:
        """As `gradients.write_gradients` lays them out."""
        view, gradients = Viewpoint.of(camera), np.empty_like(splats)
        bins = self._bin(splats, view, _DRAWN_TRANSMITTANCE)
        run(self.threads, passes.backpropagate, bins, by_colours, by_opacities, self._pairs(bins))
        run(self.threads, write_gradients, *self._way_back(splats, view, bins), gradients)
        return gradients

    def learn(
        self,
        splats: np.ndarray,
        state: np.ndarray,
        camera: PinholeCamera,
        photo: np.ndarray,
        corner: tuple[int, int],
        loss: TileLoss,
        step: SplatStep,
    ) -> tuple[float, float]:
        """One step, in place, on the whole tiles of `photo` from `corner` on. `camera` is that of the whole photo.

        Returns the mean loss and the mean squared error before it.
        """
        if state.shape != (len(splats), STATE_ROWS, LANES) or photo.shape != (camera.height, camera.width):
            raise ValueError(f"the state {state.shape} or the photo {photo.shape} doesn't fit the splats or the camera")
        (left, top), view = corner, Viewpoint.of(camera)
        width, height = (view.width - left) // TILE * TILE, (view.height - top) // TILE * TILE
        view = view._replace(cx=view.cx - left, cy=view.cy - top, width=width, height=height)
        bins = self._bin(splats, view, _LEARNED_TRANSMITTANCE)
        sums = self._take("sums", len(bins.order), 2)
        run(self.threads, passes.learn, bins, photo, corner, loss, self._pairs(bins), sums)
        run(self.threads, descend, *self._way_back(splats, view, bins), state, step)
        mean_loss, squared_error = (sums.sum(0, dtype=np.float64) / max(3 * width * height, 1)).tolist()
        return mean_loss, squared_error

    def _bin(self, splats: np.ndarray, view: Viewpoint, min_transmittance: float) -> passes.Bins:
        take, threads, chunks = self._take, self.threads, _CHUNKS_PER_THREAD * self.threads
        down, across = -(-view.height // BIN), -(-view.width // BIN)
        footprints, visible = take("footprints", len(splats) * LANES, FOOTPRINT), self._visible(splats)
        counts = take("counts", chunks, down, across, dtype=np.int32)
        run(threads, project, splats, view, footprints, visible, counts, take("columns", threads, FOOTPRINT * LANES))
        starts, chunk_starts = np.empty(down * across + 1, np.int64), np.empty(chunks + 1, np.int64)
        longest = find_starts(counts.reshape(chunks, -1), starts, chunk_starts)
        if starts[-1] > _MOST_PAIRS:
            raise MemoryError(f"The splats cover {starts[-1]:,} bins of {BIN} x {BIN} pixels in all")
        entries = take("entries", starts[-1], dtype=np.int64)
        run(threads, deal, footprints.view(np.int32), visible, counts, chunk_starts, entries)
        # Rows are padded so that no two threads write to one cache line.
        spare, masks = (take(name, threads, longest + 8, dtype=np.int64) for name in ("spare", "masks"))
        digits, pixels = take("digits", threads, DIGITS, dtype=np.int32), take("pixels", threads, TILES * PLANES)
        lists = footprints, starts, np.argsort(starts[:-1] - starts[1:]), entries
        return passes.Bins(view.width, view.height, min_transmittance, *lists, spare, masks, digits, pixels)

    def _visible(self, splats: np.ndarray) -> np.ndarray:
        return self._take("visible", len(splats), dtype=np.uint8)

    def _pairs(self, bins: passes.Bins) -> np.ndarray:
        return self._take("pairs", len(bins.entries), PAIR)

    def _way_back(self, splats: np.ndarray, view: Viewpoint, bins: passes.Bins) -> tuple:
        scratches = self._take("scratches", self.threads, 3, 16, LANES)
        return splats, view, bins.footprints.view(np.int32), self._visible(splats), self._pairs(bins), scratches
