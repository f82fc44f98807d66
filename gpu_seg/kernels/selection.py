"""Score merged basins as nuclei, by their own features and by those of their neighbourhood.

The neighbourhood's statistics are integer sums on a grid of square cells, so they depend on no
order of threads.
"""

from typing import NamedTuple

import numpy as np

from gpu_seg.kernels.basin_statistics import AREA as SUM_AREA
from gpu_seg.kernels.basin_statistics import (
    BORDER,
    FIXED_POINT_SCALE,
    GRADIENT,
    INTENSITY,
    ROW_ENDS,
    SQUARES,
    SQUARES_SHIFT,
    SUM_X,
    SUM_Y,
)
from gpu_seg.kernels.basin_statistics import IMAGE as SUM_IMAGE
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    clamp_stop,
    exp,
    f64,
    fabs,
    first_item,
    i64,
    item_step,
    log,
    rawkernel,
    rawkernel_helper,
    sqrt,
    u64,
)
from gpu_seg.kernels.merge import ELONGATION as SHAPE_ELONGATION
from gpu_seg.kernels.merge import RESIDUAL as SHAPE_RESIDUAL


class SelectionWeights(NamedTuple):
    """A region is a nucleus when this weighted sum of its features, a log-odds, is above 0."""

    bias: float
    size: float
    """The logarithm of the area over the typical area, up to 0."""
    large_size: float
    """How far that is above `LARGE_SIZE`."""
    signal: float
    """The logarithm of the mean intensity over the local noise, up to `MAX_SIGNAL`."""
    weak_signal: float
    """How far that is below `WEAK_SIGNAL`, as a negative number."""
    rim: float
    """The logarithm of the outline's width in pixels: the mean intensity over its gradient."""
    residual: float
    elongation: float
    """These two are as in `MergeWeights`."""
    variation: float
    """The coefficient of variation of the intensity, up to 1."""
    border: float
    """1 for a region that the image's border cuts."""
    border_elongation: float
    border_rim: float
    """These two are products with `border`. The rest are of the neighbourhood."""
    brightness: float
    """The logarithm of the mean intensity over the nearby nuclei's, within `BRIGHTNESS_RANGE`."""
    isolation: float
    """The logarithm of the area fraction of likely nuclei over `SPARSE_FRACTION`, up to 0."""
    crowding: float
    """How far the area fraction of all distinct regions is into `CROWDING_RANGE`."""
    crowded_brightness: float
    """The product of `crowding` and `brightness`."""


SCORE, IMAGE, Y, X, AREA, MEAN, SIGNAL, RIM, RESIDUAL, ELONGATION, VARIATION = range(11)
IS_ON_BORDER, HAZE, BRIGHTNESS, ISOLATION, CROWDING = range(11, 16)
"""Columns of the features. `HAZE` is the haze under a region over its `MEAN`, up to 1.

`SIGNAL` and `BRIGHTNESS` are not clipped. The rest are as in `SelectionWeights`.
"""
FEATURE_COUNT = 16

NUCLEUS_AREA, SIZE_SUM, LIGHT_WEIGHT, LIGHT_SUM, DISTINCT_AREA = range(5)
"""Sums of a cell, in units of 1 / `SUM_SCALE` working pixels.

`NUCLEUS_AREA` weighs each region by the square of its probability. `SIZE_SUM` and `LIGHT_SUM`
are weighted sums of logarithms, each raised by `LOG_OFFSET` so that it is positive: of the area
over the typical area, by `NUCLEUS_AREA`, and of the mean intensity, by `LIGHT_WEIGHT`.
"""
SUM_COUNT = 5
SUM_SCALE = 2**20
LOG_OFFSET = 16.0

REJECTED = -100.0  # the score of a merged basin, or of a region below one of these three
MIN_AREA_PX = 4.0
MIN_AREA_FRACTION = 0.012
MIN_SIGMAS = 3.0

LARGE_SIZE = -1.2
MAX_SIGNAL = 5.0
WEAK_SIGNAL = 2.7
DISTINCT_SIGNAL = 2.5  # a region counts toward `crowding` from here, and in full from 1 higher
DEFAULT_RIM_PX = 4.0  # for a region that has no outline of its own
MAX_VOTE_AREAS = 2.0  # typical areas
MIN_BRIGHTNESS, MAX_BRIGHTNESS = BRIGHTNESS_RANGE = (-1.5, 0.5)
MIN_CROWDING, MAX_CROWDING = CROWDING_RANGE = (0.2, 0.5)
SPARSE_FRACTION = 0.011
MIN_FRACTION = 1e-5
MIN_LIGHT_WEIGHT = 0.01  # below it, no nucleus is near enough to compare with
NEIGHBORHOOD_CELLS = 2  # to each side


@rawkernel_helper
def _score_own_features(features: Array, size: float, w: Array) -> float:
    """`w` is a `SelectionWeights`, whose fields the terms follow."""
    border = w[9] + w[10] * features[ELONGATION] + w[11] * features[RIM]
    return f64(
        w[0]
        + w[1] * min(size, f64(0.0))
        + w[2] * max(min(size, f64(0.0)) - f64(LARGE_SIZE), f64(0.0))
        + w[3] * min(features[SIGNAL], f64(MAX_SIGNAL))
        + w[4] * min(features[SIGNAL] - f64(WEAK_SIGNAL), f64(0.0))
        + w[5] * features[RIM]
        + w[6] * features[RESIDUAL]
        + w[7] * features[ELONGATION]
        + w[8] * features[VARIATION]
        + features[IS_ON_BORDER] * border
    )


@rawkernel_helper
def _add_sum(cell: Array, column: int, value: float) -> None:
    atomic_add(cell, column, u64(i64(value * f64(SUM_SCALE))))


@rawkernel
def _describe_regions(
    table: Array,
    shapes: Array,
    noise: Array,
    haze: Array,
    map_cell: int,
    typical_area: float,
    cell: int,
    weights: Array,
    features: Array,
    cells: Array,
) -> None:
    for label in range(first_item(), table.shape[0], item_step()):
        row, out = table[label], features[label]
        out[SCORE] = f64(REJECTED)
        area = f64(row[SUM_AREA])
        if area <= max(f64(MIN_AREA_PX), f64(MIN_AREA_FRACTION) * typical_area):
            continue
        n = i64(row[SUM_IMAGE])
        y, x = i64(row[SUM_Y] // row[SUM_AREA]), i64(row[SUM_X] // row[SUM_AREA])
        mean = f64(row[INTENSITY]) / (area * f64(FIXED_POINT_SCALE))
        sigmas = mean / f64(noise[n, y // map_cell, x // map_cell])
        if sigmas <= f64(MIN_SIGMAS):
            continue
        rim = f64(DEFAULT_RIM_PX)
        if row[ROW_ENDS] > u64(0):
            rim = mean * f64(FIXED_POINT_SCALE) * f64(row[ROW_ENDS]) / (f64(row[GRADIENT]) + 1)
        square = f64(row[SQUARES]) / (area * f64(FIXED_POINT_SCALE**2 >> SQUARES_SHIFT))
        out[IMAGE] = f64(n)
        out[Y] = f64(y)
        out[X] = f64(x)
        out[AREA] = area
        out[MEAN] = mean
        out[SIGNAL] = log(sigmas)
        out[RIM] = log(max(rim, f64(1.0)))
        out[RESIDUAL] = shapes[label, SHAPE_RESIDUAL]
        out[ELONGATION] = shapes[label, SHAPE_ELONGATION]
        out[VARIATION] = min(sqrt(max(square - mean * mean, f64(0.0))) / mean, f64(1.0))
        out[IS_ON_BORDER] = f64(row[BORDER] > u64(0))
        out[HAZE] = min(max(f64(haze[n, y // map_cell, x // map_cell]) / mean, f64(0.0)), f64(1.0))
        size = log(area / typical_area)
        out[SCORE] = _score_own_features(out, size, weights)

        probability = 1 / (1 + exp(-out[SCORE]))
        vote = probability * probability * min(area, f64(MAX_VOTE_AREAS) * typical_area)
        distinct = min(max(out[SIGNAL] - f64(DISTINCT_SIGNAL), f64(0.0)), f64(1.0))
        grid = cells[n]
        target = grid[y // cell, x // cell]
        _add_sum(target, NUCLEUS_AREA, vote)
        _add_sum(target, SIZE_SUM, vote * (size + f64(LOG_OFFSET)))
        _add_sum(target, LIGHT_WEIGHT, vote * sqrt(mean))
        _add_sum(target, LIGHT_SUM, vote * sqrt(mean) * (log(mean) + f64(LOG_OFFSET)))
        _add_sum(target, DISTINCT_AREA, area * distinct)


@rawkernel_helper
def _get_tent_weight(index: int, cell: int, position: float) -> float:
    distance = fabs(f64(index) + f64(0.5) - position / f64(cell))
    return max(1 - distance / f64(NEIGHBORHOOD_CELLS + 0.5), f64(0.0))


@rawkernel
def _score_neighborhoods(
    cells: Array, cell: int, height: int, width: int, w: Array, features: Array
) -> None:
    for label in range(first_item(), features.shape[0], item_step()):
        out = features[label]
        if out[AREA] == 0:
            continue
        grid = cells[i64(out[IMAGE])]
        row, column = i64(out[Y]) // cell, i64(out[X]) // cell
        top, left = max(row - NEIGHBORHOOD_CELLS, i64(0)), max(column - NEIGHBORHOOD_CELLS, i64(0))
        area, nuclei, distinct = f64(0.0), f64(0.0), f64(0.0)
        light_weight, light = f64(0.0), f64(0.0)
        for v in range(top, clamp_stop(row + NEIGHBORHOOD_CELLS + 1, grid.shape[0])):
            for u in range(left, clamp_stop(column + NEIGHBORHOOD_CELLS + 1, grid.shape[1])):
                weight = _get_tent_weight(v, cell, out[Y]) * _get_tent_weight(u, cell, out[X])
                area += weight * f64(min(height - v * cell, cell) * min(width - u * cell, cell))
                nuclei += weight * f64(grid[v, u, NUCLEUS_AREA])
                distinct += weight * f64(grid[v, u, DISTINCT_AREA])
                light_weight += weight * f64(grid[v, u, LIGHT_WEIGHT])
                light += weight * f64(grid[v, u, LIGHT_SUM])
        area *= f64(SUM_SCALE)
        if light_weight > f64(MIN_LIGHT_WEIGHT * SUM_SCALE):
            out[BRIGHTNESS] = log(out[MEAN]) + f64(LOG_OFFSET) - light / light_weight
        fraction = nuclei / area + f64(MIN_FRACTION)
        out[ISOLATION] = min(log(fraction / f64(SPARSE_FRACTION)), f64(0.0))
        crowding = min(max(distinct / area, f64(MIN_CROWDING)), f64(MAX_CROWDING))
        out[CROWDING] = crowding - f64(MIN_CROWDING)
        brightness = min(max(out[BRIGHTNESS], f64(MIN_BRIGHTNESS)), f64(MAX_BRIGHTNESS))
        out[SCORE] += (
            w[12] * brightness
            + w[13] * out[ISOLATION]
            + (w[14] + w[15] * brightness) * out[CROWDING]
        )


def score_regions(
    device: Device,
    table: Array,
    shapes: Array,
    noise: Array,
    haze: Array,
    map_cell: int,
    shape: tuple[int, int, int],
    typical_area: float,
    cell: int,
    weights: Array,
) -> tuple[Array, Array]:
    """Return (basin, `FEATURE_COUNT`) float64 features, and (n, y, x, `SUM_COUNT`) uint64 cells.

    `table` and `shapes` are from `merge_basins` on a batch of `shape`. `noise` and `haze` are
    float32 maps with one value for each square of `map_cell` pixels, and the sums are of squares
    of `cell` pixels. `weights` is a `SelectionWeights` as float64.
    """
    count, (image_count, height, width) = table.shape[0], shape
    features = device.zeros((count, FEATURE_COUNT), np.float64)
    cells = device.zeros((image_count, -(-height // cell), -(-width // cell), SUM_COUNT), np.uint64)
    maps = noise, haze, map_cell
    device.launch_per_item(
        _describe_regions, count, table, shapes, *maps, typical_area, cell, weights, features, cells
    )
    device.launch_per_item(
        _score_neighborhoods, count, cells, cell, height, width, weights, features
    )
    return features, cells
