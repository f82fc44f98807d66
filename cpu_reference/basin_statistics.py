"""Integer sums over the seed pixels of each basin."""

from typing import Any

import numpy as np

from cpu_reference.intrinsics import Array, shift

AREA, SUM_Y, SUM_X, SUM_YY, SUM_XX, SUM_XY = range(6)
INTENSITY, SQUARES, DIPS, ROW_ENDS, GRADIENT, PERIMETER, BORDER, PEAK, IMAGE = range(6, 15)
FIXED_POINT_SCALE = 65536


def to_fixed_point(values: Array) -> Array:
    return (np.clip(values, 0, 30000) * FIXED_POINT_SCALE).astype(np.int64)


def measure_basins(
    labels: Array,
    count: int,
    spans: Array,
    elevation: Array,
    values: Array,
    blurred: Array,
    seed_height: int,
) -> Array:
    """Return (count + 1, 15) uint64 statistics of the pixels at or above `seed_height`."""
    inside: Array = elevation >= seed_height
    _, y, x = np.indices(labels.shape)
    on_border = (y == 0) | (x == 0) | (y == labels.shape[1] - 1) | (x == labels.shape[2] - 1)
    row_ends = ~on_border * np.sum([~shift(inside, 0, dx) for dx in (-1, 1)], axis=0)
    sides = np.sum([~shift(inside, dy, 0, fill=True) for dy in (-1, 1)], axis=0)
    seed_labels = labels * inside
    starts_run = seed_labels != shift(seed_labels, 0, -1, fill=0)
    run = np.cumsum(starts_run).reshape(labels.shape)
    dy = (shift(values, 1, 0) - shift(values, -1, 0)).astype(np.float64)
    dx = (shift(values, 0, 1) - shift(values, 0, -1)).astype(np.float64)
    gradient = np.sqrt(dy * dy + dx * dx) / 2
    terms: list[Any] = [
        inside,
        y,
        x,
        y * y,
        x * x,
        x * y,
        to_fixed_point(values),
        to_fixed_point(values) ** 2 >> 8,
        to_fixed_point(blurred - values),
        row_ends,
        row_ends * np.floor(gradient * FIXED_POINT_SCALE),
        row_ends + sides,
        starts_run & np.isin(run, run[on_border & inside]),
    ]
    table = np.zeros((count + 1, 15), np.int64)
    for column, image in enumerate(terms):
        np.add.at(table[:, column], labels[inside], image[inside].astype(np.int64))
    np.maximum.at(table[:, PEAK], labels[inside], elevation[inside] - seed_height)
    np.maximum.at(table[:, IMAGE], labels[inside], np.nonzero(inside)[0])
    return table.astype(np.uint64)
