"""Blocks: the rectangles of tiles that are read, processed and checkpointed together."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends.base import BlockLimits
from gpu_seg.core.geometry import Box
from gpu_seg.tiling.grid import Grid, split_evenly

PREFERRED_BLOCK_COUNT = 8  # enough for reading, computing and writing to overlap


@dataclass(frozen=True)
class BlockLayout:
    """Blocks as boxes of tiles. The layout changes no result."""

    row_edges: tuple[int, ...]
    column_edges: tuple[int, ...]
    max_channels: int
    """How many channels of a block are read at once."""

    @classmethod
    def create(
        cls,
        grid: Grid,
        limits: BlockLimits,
        *,
        itemsize: int,
        channel_count: int,
        extra_channel_count: int,
        is_striped: bool,
    ) -> "BlockLayout":
        """Return blocks within `limits`: square, or as wide as can be for a striped source.

        Blocks shrink by up to half so that the extra channels are read with the others.
        """
        tile_pixels, (row_count, column_count) = (
            grid.tile_height * grid.tile_width,
            grid.tiles.shape,
        )
        pixels = min(
            max(grid.bounds.area // PREFERRED_BLOCK_COUNT, limits.min_pixels),
            limits.max_pixels,
            limits.max_bytes // (itemsize * channel_count),
        )
        for_all = limits.max_bytes // (itemsize * (channel_count + extra_channel_count))
        pixels = min(pixels, for_all) if 2 * for_all >= pixels else pixels
        tiles = max(pixels // tile_pixels, 1)
        rows = max(tiles // column_count, 1 if is_striped else math.isqrt(tiles))
        rows = min(rows, row_count)
        return cls(
            tuple(split_evenly(0, row_count, rows)),
            tuple(split_evenly(0, column_count, tiles // rows)),
            max(limits.max_bytes // (itemsize * max(pixels, tile_pixels)), channel_count),
        )

    @property
    def blocks_per_band(self) -> int:
        return len(self.column_edges) - 1

    def list_blocks(self) -> list[Box]:
        """Return all blocks in raster order."""
        return [
            Box(top, left, bottom, right)
            for top, bottom in pairwise(self.row_edges)
            for left, right in pairwise(self.column_edges)
        ]

    def split_tiles(self, tiles: NDArray[np.int64]) -> Iterator[tuple[Box, Box]]:
        """Split ascending tile indices into boxes within one row of one block.

        Yields each box's block, and the box.
        """
        rows, columns = np.divmod(tiles, self.column_edges[-1])
        starts = np.flatnonzero(
            (np.diff(tiles, prepend=-2) != 1) | np.isin(columns, self.column_edges)
        )
        lengths = np.diff(starts, append=len(tiles))
        for row, column, length in np.stack([rows[starts], columns[starts], lengths], 1).tolist():
            y, x = bisect_right(self.row_edges, row), bisect_right(self.column_edges, column)
            (top, bottom), (left, right) = (
                self.row_edges[y - 1 : y + 1],
                self.column_edges[x - 1 : x + 1],
            )
            yield Box(top, left, bottom, right), Box(row, column, row + 1, column + length)
