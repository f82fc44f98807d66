"""The regions of a field, from polygons or from a mask. No two regions share a point.

Coordinates are the slide's, in pixels, with pixel centres on integers.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import shapely
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import parallel_map
from gpu_seg.io.annotations import Annotation, is_annotation_file, read_annotations
from gpu_seg.io.fields import Field
from gpu_seg.io.partners import Partner
from gpu_seg.io.sources import Source
from gpu_seg.io.supplied_labels import SuppliedLabels, open_supplied_labels
from gpu_seg.tiling.grid import Boxes

OUTSIDE = -1
"""The region index of a point in no region."""
MAX_REGIONS = 100_000
MAX_CACHED_SCANS = 16  # one for each thread that may be starting a field
MASK_WINDOW_PX = 1024  # a mask is read in squares of this side
COVERAGE_CELL_PX = 128  # divides MASK_WINDOW_PX


class RegionInfo(NamedTuple):
    name: str
    class_name: str
    area: float
    """In pixels, within the field's box, and without the smaller regions that overlap it."""


class RegionMap(Protocol):
    """It pickles, and several threads may use it at once."""

    @property
    def source(self) -> Source: ...

    @property
    def regions(self) -> tuple[RegionInfo, ...]: ...

    def scan(self) -> "RegionMap":
        """Return the map with all that needs a pass over the file. Call it before the rest."""

    def locate(self, y: NDArray[Any], x: NDArray[Any]) -> NDArray[np.int32]:
        """Return the index in `regions` at each point of the field's box, or `OUTSIDE`."""

    def find_touched(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Return whether each of `boxes` may intersect a region."""


@dataclass(frozen=True, eq=False)
class PolygonMap:
    """Where annotations overlap, a point belongs to the smallest."""

    source: Source
    regions: tuple[RegionInfo, ...]
    polygons: tuple[bytes, ...]
    """As WKB, by ascending area. GEOS geometries that are prepared cannot be shared by threads."""
    region_indices: tuple[int, ...]
    bounds: NDArray[np.float64]
    """Shape (polygons, 4): the least x and y, and the greatest."""

    @classmethod
    def from_annotations(cls, source: Source, annotations: list[Annotation], box: Box) -> Self:
        """Annotations of one name are one region. Those outside `box` are left out."""
        frame = shapely.box(box.left, box.top, box.right, box.bottom)
        names = dict.fromkeys(annotation.name for annotation in annotations)
        annotations = sorted(annotations, key=lambda annotation: annotation.geometry.area)
        geometries = np.array([annotation.geometry for annotation in annotations])
        tree = shapely.STRtree(geometries)
        areas: dict[str, float] = defaultdict(float)
        classes: dict[str, set[str]] = defaultdict(set)
        for index, (name, class_name, geometry, _) in enumerate(annotations):
            others = tree.query(geometry)
            own = geometry - shapely.union_all(geometries[others[others < index]])
            areas[name] += (own & frame).area
            classes[name].add(class_name)
        regions = tuple(
            RegionInfo(name, ", ".join(sorted(classes[name] - {""})), areas[name])
            for name in names
            if areas[name] > 0
        )
        _check_region_count(source, len(regions), box)
        indices = {region.name: index for index, region in enumerate(regions)}
        geometries = geometries[[annotation.name in indices for annotation in annotations]]
        geometries = shapely.transform(geometries, lambda corners: corners - 0.5)
        return cls(
            source,
            regions,
            tuple(shapely.to_wkb(geometries)),
            tuple(indices[each.name] for each in annotations if each.name in indices),
            shapely.bounds(geometries),
        )

    def scan(self) -> Self:
        return self

    def locate(self, y: NDArray[Any], x: NDArray[Any]) -> NDArray[np.int32]:
        located = np.full(len(y), OUTSIDE, np.int32)
        order = np.argsort(x)
        starts = np.searchsorted(x[order], self.bounds[:, 0], "left")
        stops = np.searchsorted(x[order], self.bounds[:, 2], "right")
        _, tops, _, bottoms = self.bounds.T
        is_near = (tops <= y.max(initial=-np.inf)) & (bottoms >= y.min(initial=np.inf))
        for index in np.flatnonzero(is_near & (stops > starts)):
            rows = order[starts[index] : stops[index]]
            rows = rows[
                (y[rows] >= tops[index]) & (y[rows] <= bottoms[index]) & (located[rows] == OUTSIDE)
            ]
            if len(rows):
                polygon = shapely.from_wkb(self.polygons[index])
                shapely.prepare(polygon)
                is_inside = shapely.intersects_xy(polygon, x[rows], y[rows])
                located[rows[is_inside]] = self.region_indices[index]
        return located

    def find_touched(self, boxes: Boxes) -> NDArray[np.bool_]:
        top, left, bottom, right = boxes.T - 0.5
        tree = shapely.STRtree(shapely.box(left, top, right, bottom))
        _, touched = tree.query(shapely.from_wkb(self.polygons), "intersects")
        return np.bincount(touched, minlength=len(boxes)) > 0


@dataclass(frozen=True, eq=False)
class MaskMap:
    """Each value but 0 is a region, which is named by it. A point takes its nearest pixel's."""

    mask: SuppliedLabels
    regions: tuple[RegionInfo, ...] = ()
    values: NDArray[Any] | None = None
    """Of each region, in ascending order."""
    coverage: NDArray[np.bool_] | None = None
    """Whether each square of `COVERAGE_CELL_PX` in the field's box has a pixel of a region."""

    @property
    def source(self) -> Source:
        return self.mask.source

    @cached(LRUCache(MAX_CACHED_SCANS), lambda self: self.mask, threading.Lock())
    def scan(self) -> "MaskMap":
        bounds = Box(0, 0, *self.mask.shape)
        coverage = np.zeros(bounds.downsample(COVERAGE_CELL_PX).shape, np.bool_)
        cells = product(*map(range, bounds.downsample(MASK_WINDOW_PX).shape))
        parts = parallel_map(partial(self._scan_window, coverage), cells)
        all_values, counts = map(np.concatenate, zip(*parts, strict=True))
        values, inverse = np.unique(all_values, return_inverse=True)
        _check_region_count(self.source, len(values), self.mask.field.box)
        areas = zip(values.tolist(), np.bincount(inverse, counts).tolist(), strict=True)
        regions = tuple(RegionInfo(str(value), "", int(area)) for value, area in areas)
        return replace(self, regions=regions, values=values, coverage=coverage)

    def _get_window(self, row: int, column: int) -> Box:
        window = Box(row, column, row + 1, column + 1).upsample(MASK_WINDOW_PX)
        return window.intersect(Box(0, 0, *self.mask.shape))

    def _scan_window(
        self, coverage: NDArray[np.bool_], cell: tuple[int, int]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Fill in the window's part of `coverage`, and return its values and their pixel counts."""
        window = self._get_window(*cell)
        pixels = self.mask[window.slices]
        is_covered = pixels != 0
        for axis, size in enumerate(pixels.shape):
            edges = np.arange(0, size, COVERAGE_CELL_PX)
            is_covered = np.logical_or.reduceat(is_covered, edges, axis)
        coverage[window.downsample(COVERAGE_CELL_PX).slices] = is_covered
        flat = pixels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        values, inverse = np.unique(flat[starts], return_inverse=True)
        counts = np.bincount(inverse, np.diff(starts, append=flat.size))
        return values[values != 0], counts[values != 0]

    def locate(self, y: NDArray[Any], x: NDArray[Any]) -> NDArray[np.int32]:
        assert self.values is not None
        values, located = self.values, np.full(len(y), OUTSIDE, np.int32)
        pixels = np.rint(np.stack([y, x], axis=1)).astype(np.int64) - self.mask.field.box[:2]
        cells = pixels // MASK_WINDOW_PX
        keys = cells[:, 0] << 32 | cells[:, 1]
        order = np.argsort(keys, kind="stable")

        def locate_in_window(rows: NDArray[np.int64]) -> None:
            window = self._get_window(*cells[rows[0]].tolist())
            found = self.mask[window.slices][tuple((pixels[rows] - window[:2]).T)]
            located[rows] = np.where(found != 0, np.searchsorted(values, found), OUTSIDE)

        if len(y):
            parallel_map(
                locate_in_window, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
            )
        return located

    def find_touched(self, boxes: Boxes) -> NDArray[np.bool_]:
        assert self.coverage is not None
        sums = np.pad(self.coverage.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        corner, shape = self.mask.field.box[:2], self.coverage.shape
        top, left = np.clip((boxes[:, :2] - corner) // COVERAGE_CELL_PX, 0, shape).T
        bottom, right = np.clip(-((corner - boxes[:, 2:]) // COVERAGE_CELL_PX), 0, shape).T
        return np.asarray(
            sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left] > 0
        )


def open_region_map(partner: Partner, field: Field) -> RegionMap:
    """Return the regions that a GeoJSON file or a mask gives `field`.

    Annotations on one plane apply to every field. Those on several go by the field's z and t.
    """
    if not is_annotation_file(partner.path):
        return MaskMap(open_supplied_labels(partner, field))
    source = Source.from_location(partner.path)
    annotations = _read_cached(source)
    indices = dict(zip(field.axes, field.index, strict=True))
    for axis, letter in enumerate("ZT"):
        if indices.get(letter) is not None and len({a.plane[axis] for a in annotations}) > 1:
            annotations = [each for each in annotations if each.plane[axis] == indices[letter]]
    _check_region_count(source, min(len(annotations), 1), field.box)
    return PolygonMap.from_annotations(source, annotations, field.box)


@lru_cache(maxsize=1)
def _read_cached(source: Source) -> list[Annotation]:
    return read_annotations(Path(source.location))


def _check_region_count(source: Source, count: int, box: Box) -> None:
    if count == 0:
        raise InputError(
            f"{source.redacted_location} has no region in this field, which spans y={box.top} to "
            f"{box.bottom} and x={box.left} to {box.right} px"
        )
    if count > MAX_REGIONS:
        raise InputError(
            f"{source.redacted_location}: region count {count:,} exceeds "
            f"the maximum of {MAX_REGIONS:,}"
        )
