"""The sum, the sum of squares and the maximum of each channel in each object."""

from itertools import pairwise

import numpy as np

from cpu_reference.intrinsics import Array


def measure_intensities(images: Array, top: int, left: int, runs: Array, offsets: Array) -> Array:
    """Apply `measure_pixels` to the objects whose `runs` start at `offsets`."""
    starts = np.append(0, np.cumsum(runs[:, 2]))
    indices = list_pixels(runs, starts[:-1], starts[-1], top, left, images.shape[2])
    return measure_pixels(images, indices, starts[offsets])


def list_pixels(
    runs: Array, starts: Array, pixel_count: int, top: int, left: int, width: int
) -> Array:
    """Return the flat index of each pixel of `runs`, which are rows of y, x, length and label."""
    indices = np.empty(pixel_count, np.uint32)
    for start, (y, x, length, _) in zip(starts, runs, strict=True):
        indices[start : start + length] = (y - top) * width + x - left + np.arange(length)
    return indices


def measure_pixels(images: Array, indices: Array, offsets: Array) -> Array:
    """Return the sum, sum of squares and maximum of each object's finite pixels in each channel."""
    table = np.empty((len(offsets) - 1, len(images), 3))
    for row, (start, stop) in zip(table, pairwise(offsets), strict=True):
        pixels = images.reshape(len(images), -1)[:, indices[start:stop]].astype(np.float64)
        is_finite = np.isfinite(pixels)
        row[:, 0] = pixels.sum(axis=1, where=is_finite)
        row[:, 1] = (pixels**2).sum(axis=1, where=is_finite)
        row[:, 2] = pixels.max(axis=1, where=is_finite, initial=-np.inf)
    return table
