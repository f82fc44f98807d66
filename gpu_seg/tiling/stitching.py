"""Join the fragments that tiles found into objects with ids 1 to N, a band of tiles at a time.

A tile keeps only its interior, so no pixel has two owners and none is left out. It also records
its labels on the lines just inside and just outside the interior. Two fragments are one object
when each tile saw its own fragment extend into the other's. Tiles can disagree about the pixels at
an object's rim, so a sliver that widens beyond the seam joins the fragment there without that.

Ids rise with an object's first fragment, in the raster order of tiles. So a tile's ids are final
once no object that starts in it or before it can extend into a later band.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.rle import LABEL, LENGTH, Runs, X, Y, compute_pixel_keys, create_empty_runs
from gpu_seg.kernels.fragments import BORDER_LINES
from gpu_seg.tiling.grid import Grid

PART_TILES = 64
MAX_SLIVER_PX = 4
_LAST_ROW, _ROW_BELOW = 2, 3  # of the border lines


class Seams(NamedTuple):
    """What stitching needs of some tiles, whose fragments are numbered from 1 in their order."""

    tiles: NDArray[np.int64]
    fragment_counts: NDArray[np.int64]
    border_runs: Runs
    """From `encode_borders`."""
    source_labels: NDArray[np.int32] | None
    """Each fragment's label in an imported image. With these, equal labels are one object."""
    moments: NDArray[np.int64] | None = None
    """Each fragment's area, and its sums of y and of x, for `Stitcher.locate`."""


class TileIds(NamedTuple):
    """The final id of every fragment of some tiles."""

    tiles: NDArray[np.int64]
    """In ascending order."""
    ids: NDArray[np.int32]
    """Of the fragments of each tile in turn. It is 0 if it is dropped, or not final yet."""
    regions: NDArray[np.int32] | None = None
    """Likewise, what `Stitcher.locate` gave for each fragment's object."""


class Part(NamedTuple):
    """The objects that start in some consecutive tiles. Parts follow from the grid alone."""

    ids: range
    own: TileIds
    reached: TileIds
    """The later tiles that the objects extend into."""


def encode_borders(borders: NDArray[np.int32]) -> Runs:
    """Encode the (tile, line, position) borders of `extract_fragments`, with a y for each line.

    The last position of every line must be 0.
    """
    labels = borders.ravel()
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    lines, positions = np.divmod(starts, borders.shape[2])
    runs = np.stack([lines, positions, np.diff(starts, append=labels.size), labels[starts]], 1)
    return runs[runs[:, LABEL] > 0].astype(np.int32)


@dataclass
class Stitcher:
    """Takes whole rows of tiles from the top down. Fragments are indexed over the field from 0."""

    grid: Grid
    locate: Callable[[NDArray[Any], NDArray[Any]], NDArray[np.int32]] | None = None
    """Takes the y and x of centroids. It returns their regions, or a negative one to drop them."""
    part_tiles: int = PART_TILES
    resolved_tiles: int = 0
    """The tiles before this one have their final ids."""

    def __post_init__(self) -> None:
        self._offsets = np.zeros(1, np.int64)  # each tile's first fragment, and then their count
        self._roots = np.empty(0, np.int32)  # the first fragment of each fragment's object
        self._ids = np.empty(0, np.int32)
        self._object_count = self._popped_tiles = 0
        self._bottom_runs = create_empty_runs()
        self._source_labels: list[NDArray[np.int32]] = []
        self._moments = np.empty((0, 3), np.int64)  # of the fragments in unresolved tiles
        self._regions = np.empty(0, np.int32)

    def add_band(self, parts: Sequence[Seams]) -> None:
        """Add the next rows of tiles, which `parts` cover together."""
        tiles = np.concatenate([part.tiles for part in parts])
        counts = np.concatenate([part.fragment_counts for part in parts])[np.argsort(tiles)]
        first = len(self._roots)
        self._offsets = np.append(self._offsets, first + np.cumsum(counts))
        self._roots = np.append(self._roots, np.arange(first, self._offsets[-1], dtype=np.int32))
        self._ids = np.append(self._ids, np.zeros(len(self._roots) - first, np.int32))
        tile_count = len(self._offsets) - 1
        is_last = tile_count == self.grid.tiles.area
        if self.locate:
            self._add_moments(parts, first)
        if parts[0].source_labels is not None:
            self._join_by_label(parts, first, is_last)
            return

        runs = np.concatenate([self._bottom_runs, *map(self._to_field_runs, parts)])
        if tile_count > 1:
            self._join(_find_links(runs, self.grid.tiles.right))
        tile, line = np.divmod(runs[:, Y], BORDER_LINES)
        in_last_row = (tile >= tile_count - self.grid.tiles.right) & (not is_last)
        self._bottom_runs = runs[in_last_row & ((line == _LAST_ROW) | (line == _ROW_BELOW))]
        open_roots = self._roots[runs[in_last_row & (line == _ROW_BELOW), LABEL]]
        first_open = open_roots.min(initial=len(self._roots))
        self._resolve(int(np.searchsorted(self._offsets, first_open, "right")) - 1)

    def get_tile_ids(self, tiles: NDArray[np.int64]) -> TileIds:
        """Return the ids in `tiles`, which are in ascending order."""
        fragments = self._get_fragments(tiles)
        regions = self._regions[fragments] if self.locate else None
        return TileIds(tiles, self._ids[fragments], regions)

    def pop_parts(self) -> Iterator[Part]:
        """Yield the parts whose tiles have been resolved since the last call."""
        while self._popped_tiles < self.grid.tiles.area:
            stop = min(self._popped_tiles + self.part_tiles, self.grid.tiles.area)
            if stop > self.resolved_tiles:
                return
            tiles, self._popped_tiles = range(self._popped_tiles, stop), stop
            yield self._get_part(tiles)

    def _get_part(self, tiles: range) -> Part:
        start, stop = self._offsets[[tiles.start, tiles.stop]]
        roots = np.flatnonzero(self._roots[start:stop] == np.arange(start, stop))
        roots = roots[self._ids[start + roots] > 0]
        first = int(self._ids[start + roots[0]]) if len(roots) else 1
        later = stop + np.flatnonzero((self._roots[stop:] >= start) & (self._roots[stop:] < stop))
        reached = np.unique(np.searchsorted(self._offsets, later, "right") - 1)
        ids = range(first, first + len(roots))
        return Part(ids, self.get_tile_ids(np.array(tiles)), self.get_tile_ids(reached))

    def _get_fragments(self, tiles: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the index of each fragment of `tiles`."""
        counts = self._offsets[tiles + 1] - self._offsets[tiles]
        shifts = self._offsets[tiles + 1] - np.cumsum(counts)
        return np.repeat(shifts, counts) + np.arange(counts.sum())

    def _to_field_runs(self, part: Seams) -> Runs:
        runs = part.border_runs.copy()
        tile, line = np.divmod(runs[:, Y], BORDER_LINES)
        runs[:, Y] = part.tiles[tile] * BORDER_LINES + line
        runs[:, LABEL] = self._get_fragments(part.tiles)[runs[:, LABEL] - 1]
        return runs

    def _add_moments(self, parts: Sequence[Seams], first: int) -> None:
        moments = np.empty((len(self._roots) - first, 3), np.int64)
        for part in parts:
            moments[self._get_fragments(part.tiles) - first] = np.asarray(part.moments)
        self._moments = np.concatenate([self._moments, moments])
        self._regions = np.append(self._regions, np.full(len(moments), -1, np.int32))

    def _select_roots(self, roots: NDArray[np.int64], start: int, stop: int) -> NDArray[np.int64]:
        """Locate the objects at `roots`, which start in that range, and return those to keep."""
        assert self.locate
        rows = self._roots[start:] - start
        area, sum_y, sum_x = (
            np.bincount(rows[rows >= 0], column[rows >= 0])[roots - start]
            for column in self._moments.T
        )
        self._regions[roots] = self.locate(sum_y / area, sum_x / area)
        self._regions[start:] = self._regions[self._roots[start:]]
        self._moments = self._moments[stop - start :]
        return roots[self._regions[roots] >= 0]

    def _join_by_label(self, parts: Sequence[Seams], first: int, is_last: bool) -> None:
        """Any later tile may hold a label again, so no id is final before the last band."""
        labels = np.empty(len(self._roots) - first, np.int32)
        for part in parts:
            labels[self._get_fragments(part.tiles) - first] = np.asarray(part.source_labels)
        self._source_labels.append(labels)
        if is_last:
            labels = np.concatenate(self._source_labels)
            _, roots, inverse = np.unique(labels, return_index=True, return_inverse=True)
            self._roots[:] = roots[inverse]
            self._resolve(self.grid.tiles.area)

    def _join(self, links: NDArray[Any]) -> None:
        """Give the objects that the (2, n) `links` connect the earliest of their roots."""
        if not links.size:
            return
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        roots, edges = np.unique(self._roots[links], return_inverse=True)
        graph = coo_array((np.ones(edges.shape[1], np.bool_), tuple(edges)), (len(roots),) * 2)
        _, components = connected_components(graph, directed=False)
        earliest = roots[np.unique(components, return_index=True)[1]]
        self._roots[roots] = earliest[components]
        pending = self._roots[roots[0] :]
        pending[:] = self._roots[pending]

    def _resolve(self, tile_count: int) -> None:
        start, stop = self._offsets[[self.resolved_tiles, tile_count]]
        roots = start + np.flatnonzero(self._roots[start:stop] == np.arange(start, stop))
        roots = self._select_roots(roots, start, stop) if self.locate else roots
        self._ids[roots] = self._object_count + 1 + np.arange(len(roots))
        self._ids[start:] = self._ids[self._roots[start:]]
        self._object_count += len(roots)
        self.resolved_tiles = tile_count


def _find_links(runs: Runs, column_count: int) -> NDArray[np.int64]:
    """Return the (2, n) pairs of fragments that share a pixel on both lines of a seam."""
    tile, line = np.divmod(runs[:, Y], BORDER_LINES)
    is_vertical, is_after_seam, seam_line = line >> 2, line & 2 == 0, line & 1
    tile_before = tile - is_after_seam * np.where(is_vertical, 1, column_count)
    starts = compute_pixel_keys(2 * tile_before + is_vertical, runs[:, X])
    order = np.argsort(starts, kind="stable")
    pairs, sliver_pairs = [], []
    # The pixels of each run's fragment on the other line of its seam.
    sides = runs[:, LABEL].astype(np.int64) * BORDER_LINES + line >> 1
    keys = 2 * np.unique(sides, return_inverse=True)[1] + seam_line
    opposite_lengths = np.bincount(keys, runs[:, LENGTH], 2 * len(runs))[keys ^ 1]
    is_sliver = (opposite_lengths <= MAX_SLIVER_PX) & (opposite_lengths < runs[:, LENGTH])
    for index in range(2):
        on_line = order[seam_line[order] == index]
        before, after = on_line[~is_after_seam[on_line]], on_line[is_after_seam[on_line]]
        # Two runs overlap if either starts within the other.
        first = _find_enclosing(starts, runs[:, LENGTH], before, after)
        second = _find_enclosing(starts, runs[:, LENGTH], after, before)[::-1]
        overlapping = np.concatenate([first, second], axis=1)
        fragments = runs[overlapping, LABEL].astype(np.int64)
        pairs.append(fragments[0] << 32 | fragments[1])
        outer = overlapping[1 - index]  # the runs of the tile that has this line in its halo
        lefts, lengths = runs[overlapping, X], runs[overlapping, LENGTH]
        overlaps = (lefts + lengths).min(axis=0) - lefts.max(axis=0)
        sliver_pairs.append(pairs[-1][is_sliver[outer] & (2 * overlaps > runs[outer, LENGTH])])
    links = np.union1d(np.intersect1d(*pairs), np.concatenate(sliver_pairs))
    return np.stack(np.divmod(links, 2**32))


def _find_enclosing(
    starts: NDArray[Any], lengths: NDArray[Any], outer: NDArray[Any], inner: NDArray[Any]
) -> NDArray[Any]:
    """Return the (2, n) pairs of an `outer` run and an `inner` run that starts within it."""
    indices = np.searchsorted(starts[outer], starts[inner], "right") - 1
    outer, inner = outer[indices[indices >= 0]], inner[indices >= 0]
    return np.stack([outer, inner])[:, starts[inner] < starts[outer] + lengths[outer]]
