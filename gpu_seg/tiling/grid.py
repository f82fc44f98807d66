"""The tile grid. It follows from the image and the detector, never from storage or workers."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box

type Boxes = NDArray[np.int64]
"""Shape (n, 4): the top, left, bottom and right of each box."""

TILE_PX = 1024  # the longest side of an interior


class Tiling(NamedTuple):
    """What a detector asks of the grid."""

    halo: int = 0
    """The context in pixels that lets two tiles decide alike about an object between them."""
    alignment: int = 1
    """Interiors and windows start at multiples of this. The halo is one too."""
    tile_scale: int = 1
    """Multiplies `TILE_PX`, for a detector whose halo is wide."""


@dataclass(frozen=True)
class Grid:
    """Tile interiors that cover an image once, indexed in raster order.

    A window is an interior with its halo. Interiors at the image's edge need no halo on that
    side and are longer by it, so all windows have one shape and can share a launch.
    """

    height: int
    width: int
    tile_height: int
    tile_width: int
    halo: int = 0
    alignment: int = 1

    @classmethod
    def cover(cls, shape: tuple[int, int], tiling: Tiling) -> "Grid":
        """Return the grid with the fewest tiles of even size for an image of `shape`."""
        max_side, halo, alignment = TILE_PX * tiling.tile_scale, tiling.halo, tiling.alignment
        tile_height, tile_width = (
            round_up(
                (size - 2 * halo) / math.ceil(size / max_side) if size > max_side else size,
                alignment,
            )
            for size in shape
        )
        return cls(*shape, tile_height, tile_width, halo, alignment)

    @classmethod
    def cover_aligned(cls, shape: tuple[int, int]) -> "Grid":
        """Return the grid without a halo whose tiles start at multiples of `TILE_PX`."""
        return cls(*shape, TILE_PX, TILE_PX)

    @cached_property
    def bounds(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @cached_property
    def edges(self) -> tuple[list[int], list[int]]:
        """Where the interiors start and end, along y and along x."""
        y_edges, x_edges = (
            [0, *range(self.halo + side, size - self.halo, side), size]
            for size, side in ((self.height, self.tile_height), (self.width, self.tile_width))
        )
        return y_edges, x_edges

    @cached_property
    def tiles(self) -> Box:
        """All tiles, as a box of tile rows and tile columns."""
        return Box(0, 0, len(self.edges[0]) - 1, len(self.edges[1]) - 1)

    def get_indices(self, tiles: Box) -> NDArray[np.int64]:
        """Return the index of each of `tiles`, in raster order."""
        rows, columns = np.arange(tiles.top, tiles.bottom), np.arange(tiles.left, tiles.right)
        return (rows[:, None] * self.tiles.right + columns).ravel()

    def get_interior_box(self, tiles: Box) -> Box:
        """Return the pixels that the interiors of `tiles` cover."""
        y, x = self.edges
        return Box(y[tiles.top], x[tiles.left], y[tiles.bottom], x[tiles.right])

    def get_window_box(self, tiles: Box, halo: int) -> Box:
        """Return the pixels that the windows of `tiles` cover."""
        (y, x), (height, width) = self.edges, self.get_window_shape(halo)
        top, last_top = (
            min(max(y[row] - halo, 0), self.height - height)
            for row in (tiles.top, tiles.bottom - 1)
        )
        left, last_left = (
            min(max(x[column] - halo, 0), self.width - width)
            for column in (tiles.left, tiles.right - 1)
        )
        return Box(top, left, last_top + height, last_left + width)

    def get_interiors(self, tiles: Box) -> Boxes:
        """Return the interior of each of `tiles`, in raster order."""
        y = np.array(self.edges[0][tiles.top : tiles.bottom + 1])[:, None]
        x = np.array(self.edges[1][tiles.left : tiles.right + 1])
        boxes = np.empty((*tiles.shape, 4), np.int64)
        boxes[..., 0], boxes[..., 1], boxes[..., 2], boxes[..., 3] = y[:-1], x[:-1], y[1:], x[1:]
        return boxes.reshape(-1, 4)

    def get_windows(self, interiors: Boxes, halo: int) -> Boxes:
        """Return `interiors` with at least `halo` around each, moved inward at the image's edge."""
        shape = np.array(self.get_window_shape(halo))
        corners = np.minimum(np.maximum(interiors[:, :2] - halo, 0), self.bounds.shape - shape)
        return np.concatenate([corners, corners + shape], axis=1)

    def get_window_shape(self, halo: int) -> tuple[int, int]:
        extra = halo + max(halo, self.halo)
        return (
            min(self.tile_height + extra + self.height % self.alignment, self.height),
            min(self.tile_width + extra + self.width % self.alignment, self.width),
        )

    def find_tiles(self, box: Box) -> Box:
        """Return the tiles whose interiors intersect `box`, which must intersect the image."""
        (y, x), (top, left, bottom, right) = self.edges, box.intersect(self.bounds)
        return Box(
            bisect_right(y, top) - 1,
            bisect_right(x, left) - 1,
            bisect_left(y, bottom),
            bisect_left(x, right),
        )


def round_up(length: float, alignment: int) -> int:
    """Return the lowest multiple of `alignment` that is at least `length`."""
    return math.ceil(length / alignment) * alignment


def split_evenly(start: int, stop: int, max_length: int) -> list[int]:
    """Return the edges of the fewest even parts of `start` to `stop` with at most `max_length`."""
    count = math.ceil((stop - start) / max_length)
    return [start + (stop - start) * index // count for index in range(count + 1)]
