"""The tasks of one field. They may run on any worker, and running one twice does no harm."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend, get_backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.core.sources import ImageSource
from gpu_seg.pipeline.checkpoints import BlockStore
from gpu_seg.pipeline.layout import BlockLayout
from gpu_seg.pipeline.objects import Strip, merge_fragments
from gpu_seg.pipeline.regions import attach_regions, split_by_mask
from gpu_seg.pipeline.tile_results import FRAGMENTS, TileResults
from gpu_seg.pipeline.workflows.base import Totals, Workflow
from gpu_seg.tiling.grid import Grid, split_evenly
from gpu_seg.tiling.stitching import Part, Seams, TileIds
from gpu_seg.tiling.tile_batch import Region, TileBatch, describe_memory_error


class BackendHandle(NamedTuple):
    """How a task gets its back end."""

    backend: str | Backend
    """A name, for tasks that go to another process."""
    is_shared: bool
    """Whether other threads use it at the same time."""

    def get(self) -> Backend:
        return get_backend(self.backend)

    def reserve(self) -> AbstractContextManager[Any]:
        """Return the context in which a task calls stages."""
        return self.get().thread_context() if self.is_shared else nullcontext()


class BlockSummary(NamedTuple):
    """The little that a block's task returns. The rest is in the store."""

    seams: Seams
    thumbnail: NDArray[Any]
    is_reused: bool


@dataclass(frozen=True)
class Job:
    """Everything that the tasks of one field share."""

    source: ImageSource
    workflow: Workflow[Any]
    plan: Any
    grid: Grid
    layout: BlockLayout
    store: BlockStore
    handle: BackendHandle
    tile_mask: NDArray[np.bool_] | None = None
    """By tile row and column, whether a tile is read. None if all are."""

    def process_block(self, block: Box) -> BlockSummary:
        """Read `block`, process its tiles and save the results, unless they can be recovered."""
        results = self.store.recover(block)
        is_reused = results is not None
        if results is None:
            results = self._compute_selected(block)
            self.store.save(block, results)
        labels = results.fragments.get("source_label", np.empty(0, np.int32))
        moments = results.fragments.get("moments", np.empty((0, 3), np.int64))
        seams = Seams(
            self.grid.get_indices(block),
            np.diff(results.offsets[:, FRAGMENTS]),
            results.border_runs.copy(),
            labels.copy() if self.workflow.is_joined_by_label(self.plan) else None,
            None if self.tile_mask is None else moments.copy(),
        )
        return BlockSummary(seams, results.thumbnail.copy(), is_reused)

    def _compute_selected(self, tiles: Box) -> TileResults:
        """Compute the rectangles of `tiles` that are in `tile_mask`, and leave the others empty."""
        if self.tile_mask is None or self.tile_mask[tiles.slices].all():
            return self._compute_block(tiles)
        if not self.tile_mask[tiles.slices].any():
            selection = self.workflow.get_selection(self.plan)
            assert selection
            return selection.create_empty_results(self.grid, tiles)
        parts, axis = split_by_mask(tiles, self.tile_mask)
        results = list(map(self._compute_selected, parts))
        return TileResults.concatenate(self.handle.get(), results, axis)

    def _compute_block(self, block: Box) -> TileResults:
        workflow, backend = self.workflow, self.handle.get()
        halo = workflow.get_max_halo(self.plan)
        channels, *other_groups = batched(
            workflow.channels + workflow.extra_channels, self.layout.max_channels
        )
        region = self._read(channels, self.grid.get_window_box(block, halo), halo)
        with self.handle.reserve():
            results = self._process_tiles(backend, region, backend.get_max_batch_pixels(), block)
        for channels in other_groups if results.fragment_count else ():
            region = self._read(channels, self.grid.get_interior_box(block), 0)
            with self.handle.reserve():
                results = workflow.measure_extra_channels(backend, region, results)
        return results

    def _read(self, channels: tuple[int, ...], box: Box, halo: int) -> Region:
        overlap = halo + max(halo, self.grid.halo) + self.grid.alignment if halo else 0
        allocate = self.handle.get().empty_host
        return Region(box, self.source.read_channels(channels, box, allocate, overlap))

    def _process_tiles(
        self, backend: Backend, region: Region, max_pixels: int, tiles: Box
    ) -> TileResults:
        """Process `tiles` in batches of up to `max_pixels`, and in halves if memory runs out."""
        height, width = self.grid.get_window_shape(self.grid.halo)
        max_tiles = max(max_pixels // (height * width), 1)
        if tiles.area <= max_tiles:
            try:
                return self._process_batch(backend, region, tiles)
            except MemoryError as error:
                if tiles.area == 1:
                    raise describe_memory_error(backend, (height, width), error) from None
            max_tiles = tiles.area // 2
        (top, left, bottom, right), axis = tiles, int(tiles.shape[0] == 1)
        if axis == 0:
            edges = split_evenly(top, bottom, max(max_tiles // (right - left), 1))
            parts = [Box(start, left, stop, right) for start, stop in pairwise(edges)]
        else:
            edges = split_evenly(left, right, max_tiles)
            parts = [Box(top, start, bottom, stop) for start, stop in pairwise(edges)]
        process = partial(self._process_tiles, backend, region, max_pixels)
        return TileResults.concatenate(backend, backend.map(process, parts), axis)

    def _process_batch(self, backend: Backend, region: Region, tiles: Box) -> TileResults:
        grid, interiors = self.grid, self.grid.get_interiors(tiles)
        region = region.crop(grid.get_window_box(tiles, self.workflow.get_max_halo(self.plan)))
        windows = grid.get_windows(interiors, grid.halo)
        batch = TileBatch(backend, region.upload(backend), region, interiors, windows)
        return self.workflow.process_batch(self.plan, grid, batch)

    def load_strips(self, tile_ids: TileIds) -> Iterator[Strip]:
        """Yield the stored results of some tiles in their order, each part with its ids."""
        first = 0
        for tiles, results in load_tiles(self.store, self.layout, tile_ids.tiles):
            rows = slice(first, first := first + results.fragment_count)
            if tile_ids.regions is None:
                yield Strip(tiles, results, tile_ids.ids[rows])
            elif results.fragments:
                results = attach_regions(results, tile_ids.regions[rows])
                yield Strip(tiles, results, tile_ids.ids[rows])

    def build_tables(self, part: Part) -> tuple[dict[str, Columns], Totals]:
        """Return the rows of each table for `part`, or no table if none of its tiles was read."""
        own, reached = list(self.load_strips(part.own)), list(self.load_strips(part.reached))
        if not own:
            return {}, {}
        objects = merge_fragments(own, reached, part.ids, self.workflow.accumulators)
        with self.handle.reserve():
            return self.workflow.build_tables(self.handle.get(), self.plan, objects)


def load_tiles(
    store: BlockStore, layout: BlockLayout, tiles: NDArray[np.int64]
) -> Iterator[tuple[Box, TileResults]]:
    """Yield the stored results of the ascending `tiles`, in boxes within one row of one block."""
    load = cache(store.load)
    for block, strip in layout.split_tiles(tiles):
        start = (strip.top - block.top) * block.shape[1] + strip.left - block.left
        yield strip, load(block).select(start, start + strip.area)
