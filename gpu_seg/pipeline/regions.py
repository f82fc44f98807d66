"""What `regions` changes in a run: the sample, the tiles that are read, and the rows kept."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.columns import Categorical, Columns
from gpu_seg.core.geometry import Box, spread_windows
from gpu_seg.core.images import Image, slice_window
from gpu_seg.core.sources import ArraySource, ImageSource
from gpu_seg.io.region_maps import OUTSIDE, RegionMap
from gpu_seg.methods.sampling import MAX_COMPLETE_PIXELS
from gpu_seg.pipeline.tile_results import TileResults
from gpu_seg.pipeline.workflows.base import Objects
from gpu_seg.tiling.grid import Boxes, Grid

MARGIN_HALOS = 3  # a detected nucleus ends within this many halos of its centroid


@dataclass(frozen=True)
class RegionSelection:
    """The regions of a field that shows `box`. Arguments are in the field's coordinates."""

    region_map: RegionMap
    box: Box
    margin: int
    """How far a nucleus may extend from its centroid, in pixels."""
    thumbnail_layers: int
    thumbnail_stride: int

    def get_tile_mask(self, grid: Grid) -> NDArray[np.bool_]:
        """Return, by tile row and column, whether a nucleus of a region can extend into a tile."""
        boxes = grid.get_interiors(grid.tiles) + np.array([-1, -1, 1, 1]) * self.margin
        return _find_touched(self.region_map, self.box, boxes).reshape(grid.tiles.shape)

    def create_empty_results(self, grid: Grid, tiles: Box) -> TileResults:
        """Return the results of `tiles` that are not read. They have no columns."""
        shape = grid.get_interior_box(tiles).downsample(self.thumbnail_stride).shape
        thumbnail = np.zeros((self.thumbnail_layers, *shape), np.uint8)
        return TileResults(np.zeros((tiles.area + 1, 3), np.int64), thumbnail=thumbnail)

    def locate(self, y: NDArray[Any], x: NDArray[Any]) -> NDArray[np.int32]:
        """Return the index of the region at each point, or `OUTSIDE`."""
        return self.region_map.locate(y + self.box.top, x + self.box.left)


@dataclass(frozen=True)
class _WindowColumn:
    """Windows of `image` that have one shape, stacked along y into one lazy image."""

    image: Image
    windows: Sequence[Box]

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self.windows[0].shape
        return height * len(self.windows), width

    def __getitem__(self, slices: tuple[slice, slice]) -> NDArray[Any]:
        box, (height, width) = Box.from_slices(slices), self.windows[0].shape
        parts = []
        for index in range(box.top // height, -(-box.bottom // height)):
            part = box.translate(-index * height, 0).intersect(Box(0, 0, height, width))
            parts.append(slice_window(self.image, part.translate(*self.windows[index][:2])))
        return np.concatenate(parts)


def restrict_sample(
    source: ImageSource, channels: Sequence[int], region_map: RegionMap, box: Box
) -> ImageSource:
    """Return the sample windows of `source` that touch a region, as a source to estimate from."""
    if box.area <= MAX_COMPLETE_PIXELS:
        return source
    windows = np.array(sorted(spread_windows(*source.shape, sys.maxsize)))
    is_touched = _find_touched(region_map, box, windows)
    if is_touched.all():
        return source
    boxes = [Box(*window) for window in windows[is_touched].tolist()]
    return ArraySource({c: _WindowColumn(source.get_channel(c), boxes) for c in channels})


def split_by_mask(tiles: Box, tile_mask: NDArray[np.bool_]) -> tuple[list[Box], int]:
    """Split `tiles` into whole rows, or a single row where `tile_mask` changes.

    Returns the parts in raster order, and the axis along which they lie.
    """
    (top, left, bottom, right), mask = tiles, tile_mask[tiles.slices]
    if len(mask) == 1:
        edges = [left, *(left + 1 + np.flatnonzero(np.diff(mask[0]))).tolist(), right]
        return [Box(top, start, bottom, stop) for start, stop in pairwise(edges)], 1
    # Rows stay together only if all their tiles are alike.
    is_cut = (mask[1:] != mask[:-1, :1]).any(axis=1) | (mask[:-1] != mask[:-1, :1]).any(axis=1)
    edges = [top, *(top + 1 + np.flatnonzero(is_cut)).tolist(), bottom]
    return [Box(start, left, stop, right) for start, stop in pairwise(edges)], 0


def attach_regions(results: TileResults, regions: NDArray[np.int32]) -> TileResults:
    """Add the column `region` to the fragments, and to the points that of their fragment."""
    rows = np.maximum(results.points["fragment"] - (results.first_label - 1), 0)
    return replace(
        results,
        fragments=results.fragments | {"region": regions},
        points=results.points | {"region": np.append(np.int32(OUTSIDE), regions)[rows]},
    )


def add_region_columns(
    region_map: RegionMap, objects: Objects, nuclei: Columns, probes: Columns
) -> tuple[Columns, Columns]:
    """Return both tables with `region`, and without the probes that are in none.

    A probe has its nucleus's region, or else the one at its own position.
    """
    names, located = (
        tuple(region.name for region in region_map.regions),
        objects.points["region"].copy(),
    )
    unowned = located == OUTSIDE
    located[unowned] = region_map.locate(probes["y"][unowned], probes["x"][unowned])
    rows = np.flatnonzero(located != OUTSIDE)
    probes = {
        name: column._replace(codes=column.codes[rows])
        if isinstance(column, Categorical)
        else column[rows]
        for name, column in probes.items()
    }
    return (
        nuclei | {"region": Categorical(objects.columns["region"], names)},
        probes | {"region": Categorical(located[rows], names)},
    )


def count_by_region(nuclei: Columns, probes: Columns) -> dict[str, float]:
    """Return the counts that `summarize_regions` needs, from the tables of `add_region_columns`."""
    codes = nuclei["region"].codes
    counted = {"nuclei": codes, "usable": codes[nuclei["usable"]], "probes": probes["region"].codes}
    return {
        f"region {index} {kind}": count
        for kind, indices in counted.items()
        for index, count in zip(*(a.tolist() for a in np.unique_counts(indices)), strict=True)
    }


def summarize_regions(
    region_map: RegionMap | None, totals: dict[str, float], pixel_size: tuple[float, float] | None
) -> list[dict[str, Any]]:
    """Return `regions` for `run.json`. The entries of `count_by_region` leave `totals`."""
    summaries = []
    for index, (name, class_name, area) in enumerate(region_map.regions if region_map else ()):
        kinds = "nuclei", "usable", "probes"
        counts = {kind: totals.pop(f"region {index} {kind}", 0) for kind in kinds}
        summary: dict[str, Any] = {"name": name, "class": class_name, "area": area, **counts}
        summary["nuclei_per_mpx"] = counts["nuclei"] / area * 1e6
        if pixel_size:
            summary["area_um2"] = area * pixel_size[0] * pixel_size[1]
            summary["nuclei_per_mm2"] = counts["nuclei"] / summary["area_um2"] * 1e6
        summaries.append(summary)
    return summaries


def _find_touched(region_map: RegionMap, box: Box, boxes: Boxes) -> NDArray[np.bool_]:
    return region_map.find_touched(boxes + box[:2] * 2)
