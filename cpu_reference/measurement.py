"""Sums over each object's runs, which are rows of y, x, length and label."""

from itertools import pairwise

import numpy as np

from cpu_reference.intrinsics import Array


def _list_pixels(runs: Array, offsets: Array) -> list[tuple[Array, Array]]:
    """Return the y and x of every pixel of each object."""
    return [
        (
            np.repeat(runs[start:stop, 0], runs[start:stop, 2]),
            np.concatenate([np.arange(x, x + length) for _, x, length, _ in runs[start:stop]]),
        )
        for start, stop in pairwise(offsets)
    ]


def measure_geometry(runs: Array, offsets: Array) -> Array:
    """Return each object's area, sums of y and x, and bounding box."""
    rows = [
        (len(y), y.sum(), x.sum(), y.min(), x.min(), y.max() + 1, x.max() + 1)
        for y, x in _list_pixels(runs, offsets)
    ]
    return np.array(rows, np.int64).reshape(-1, 7)


def measure_quality(
    image: Array,
    top: int,
    left: int,
    runs: Array,
    offsets: Array,
    limits: Array,
    near: int,
    far: int,
) -> Array:
    """Return each object's near and far rise, its maximum from 0, and that one's pixel count."""
    image, table, distances = (
        image.astype(np.float64),
        np.zeros((len(limits), 4)),
        np.array([near, far]),
    )
    for row, (y, x) in zip(table, _list_pixels(runs, offsets), strict=True):
        pixels = image[y - top, x - left]
        maximum = np.fmax.reduce(pixels, initial=0)
        row[2:] = maximum, np.count_nonzero(pixels == maximum)
    objects = np.repeat(np.arange(len(limits)), np.diff(offsets))
    for index, (y, x, length, _) in zip(objects, runs, strict=True):
        if length > 2 * far and limits[index, 0] < x - far and x + length + far < limits[index, 1]:
            line, first, last = image[y - top], x - left, x - left + length - 1
            inside = line[[first + distances, last - distances]]
            outside = line[[first - 1 - distances, last + 1 + distances]]
            if np.isfinite([inside, outside]).all():
                table[index, :2] += (inside - outside).sum(axis=0)
    return table


def sum_segments(values: Array, offsets: Array) -> Array:
    """Return the sum of `values` between each pair of `offsets`."""
    return np.array([values[start:stop].sum() for start, stop in pairwise(offsets)], np.float64)
