"""The scores of merged basins as nuclei."""

import numpy as np
from scipy.special import expit

from cpu_reference import basin_statistics as columns
from cpu_reference.basin_statistics import FIXED_POINT_SCALE
from cpu_reference.intrinsics import Array

SCORE, IMAGE, Y, X, AREA, MEAN, SIGNAL, RIM, RESIDUAL, ELONGATION, VARIATION = range(11)
IS_ON_BORDER, HAZE, BRIGHTNESS, ISOLATION, CROWDING = range(11, 16)
OWN_TERM_COUNT = 12
SUM_SCALE, LOG_OFFSET = 2**20, 16


def compute_selection_terms(features: Array, typical_area: float) -> Array:
    """Return the (region, 16) terms that the weights score. The first 12 are the region's own."""
    f = features.T
    size, border = np.minimum(np.log(f[AREA] / typical_area), 0), f[IS_ON_BORDER]
    brightness = np.clip(f[BRIGHTNESS], -1.5, 0.5)
    terms = (
        np.ones(len(features)),
        size,
        np.maximum(size + 1.2, 0),
        np.minimum(f[SIGNAL], 5),
        np.minimum(f[SIGNAL] - 2.7, 0),
        *f[[RIM, RESIDUAL, ELONGATION, VARIATION]],
        border,
        border * f[ELONGATION],
        border * f[RIM],
        brightness,
        f[ISOLATION],
        f[CROWDING],
        f[CROWDING] * brightness,
    )
    return np.stack(terms, axis=1)


def _describe_regions(table: Array, shapes: Array, noise: Array, haze: Array, cell: int) -> Array:
    """Return the features of each row of `table` that need no neighbourhood."""
    sums = table.astype(np.int64).T
    area, row_ends = np.maximum(sums[columns.AREA], 1), sums[columns.ROW_ENDS]
    n, y, x = sums[columns.IMAGE], sums[columns.SUM_Y] // area, sums[columns.SUM_X] // area
    mean = np.maximum(sums[columns.INTENSITY], 1e-9) / (area * FIXED_POINT_SCALE)
    rim = np.where(row_ends, mean * FIXED_POINT_SCALE * row_ends / (sums[columns.GRADIENT] + 1), 4)
    variance = np.maximum(sums[columns.SQUARES] / (area * 2**24) - mean**2, 0)
    f = np.zeros((16, len(table)))
    f[[IMAGE, Y, X, AREA, MEAN]] = n, y, x, sums[columns.AREA], mean
    f[SIGNAL] = np.log(mean / noise[n, y // cell, x // cell])
    f[RIM] = np.log(np.maximum(rim, 1))
    f[[RESIDUAL, ELONGATION]] = shapes.T
    f[VARIATION] = np.minimum(np.sqrt(variance) / mean, 1)
    f[IS_ON_BORDER] = sums[columns.BORDER] > 0
    f[HAZE] = np.clip(haze[n, y // cell, x // cell] / mean, 0, 1)
    return f.T


def score_regions(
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
    """Return (basin, 16) float64 features, and (n, y, x, 5) uint64 sums over cells of `cell` px."""
    described = _describe_regions(table, shapes, noise, haze, map_cell)
    is_candidate = described[:, AREA] > max(4, 0.012 * typical_area)
    is_candidate &= described[:, SIGNAL] > np.log(3)
    own = described[is_candidate]
    f, (n, y, x) = own.T, own[:, [IMAGE, Y, X]].astype(int).T

    score = (
        compute_selection_terms(own, typical_area)[:, :OWN_TERM_COUNT] @ weights[:OWN_TERM_COUNT]
    )
    vote = expit(score) ** 2 * np.minimum(f[AREA], 2 * typical_area)
    terms = (
        vote,
        vote * (np.log(f[AREA] / typical_area) + LOG_OFFSET),
        vote * np.sqrt(f[MEAN]),
        vote * np.sqrt(f[MEAN]) * (np.log(f[MEAN]) + LOG_OFFSET),
        f[AREA] * np.clip(f[SIGNAL] - 2.5, 0, 1),
    )
    tops, lefts = np.arange(0, shape[1], cell), np.arange(0, shape[2], cell)
    cells = np.zeros((shape[0], len(tops), len(lefts), 5), np.int64)
    np.add.at(cells, (n, y // cell, x // cell), (np.stack(terms, 1) * SUM_SCALE).astype(np.int64))

    along_y, along_x = (
        np.maximum(1 - np.abs(starts + cell / 2 - position[:, None]) / (2.5 * cell), 0)
        for starts, position in ((tops, y), (lefts, x))
    )
    area = (along_y @ np.minimum(shape[1] - tops, cell)) * (
        along_x @ np.minimum(shape[2] - lefts, cell)
    )
    nuclei, _, light_weight, light, distinct = (
        np.einsum("ry,rx,ryxs->sr", along_y, along_x, cells[n]) / SUM_SCALE
    )
    typical_light = light / np.maximum(light_weight, 0.01) - LOG_OFFSET
    f[BRIGHTNESS] = np.where(light_weight > 0.01, np.log(f[MEAN]) - typical_light, 0)
    f[ISOLATION] = np.minimum(np.log((nuclei / area + 1e-5) / 0.011), 0)
    f[CROWDING] = np.clip(distinct / area, 0.2, 0.5) - 0.2
    f[SCORE] = compute_selection_terms(own, typical_area) @ weights

    features = np.zeros(described.shape)
    features[:, SCORE], features[is_candidate] = -100, own
    return features, cells.astype(np.uint64)
