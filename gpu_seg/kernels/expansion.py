"""Expansion of labels into the background, by the exact Euclidean distance.

A pixel's nearest labelled pixel is packed into one uint32 key: the squared distance, then the
offset along y, then the offset along x. So a minimum of keys breaks ties in raster order.
"""

import math

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    column_step,
    first_column,
    first_image,
    first_row,
    i32,
    i64,
    image_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    u32,
    u64,
)

MAX_EXPANSION_PX = 126  # an offset of one more has 8 bits, and the sum of two squares has 16
_BIAS = 128  # added to an offset, so that it is not negative


@rawkernel_helper
def _pack_vertical(offset: int) -> int:
    return u32(i32(offset * offset) * i32(65536) + i32(offset + _BIAS) * i32(256))


@rawkernel
def _scan_columns(labels: Array, reach: int, running: Array, keys: Array) -> None:
    """Write the key of the nearest label in each column, or one beyond `reach`, and pad rows."""
    limit = i32(reach + 1)
    for n in range(first_image(), labels.shape[0], image_step()):
        previous = running[n]
        for x in range(first_column(), labels.shape[2], column_step()):
            previous[x] = limit
        for y in range(labels.shape[1]):
            row, key_row = labels[n, y], keys[n, y]
            for x in range(first_column(), labels.shape[2], column_step()):
                distance = i32(0) if row[x] != 0 else min(i32(previous[x] + 1), limit)
                previous[x] = distance
                key_row[u64(x + reach)] = _pack_vertical(i32(-distance))
            for x in range(first_column(), reach, column_step()):
                key_row[x] = _pack_vertical(i32(-limit))
                key_row[u64(x + reach + labels.shape[2])] = _pack_vertical(i32(-limit))
        for x in range(first_column(), labels.shape[2], column_step()):
            previous[x] = limit
        for y in range(labels.shape[1] - 1, i64(-1), -1):
            row, key_row = labels[n, y], keys[n, y]
            for x in range(first_column(), labels.shape[2], column_step()):
                distance = i32(0) if row[x] != 0 else min(i32(previous[x] + 1), limit)
                previous[x] = distance
                column = u64(x + reach)
                key_row[column] = min(key_row[column], _pack_vertical(distance))


@rawkernel_helper
def _relax_row(row: Array, keys: Array, left: int, to_left: int, right: int, to_right: int) -> None:
    """Lower each key of `row` to those of `keys` from `left` and `right` on, plus their offsets."""
    for x in range(first_column(), row.shape[0], column_step()):
        key = min(u32(keys[u64(x + left)] + to_left), u32(keys[u64(x + right)] + to_right))
        row[u64(x)] = min(row[u64(x)], key)


@rawkernel
def _search_rows(keys: Array, reach: int, nearest: Array) -> None:
    """`keys` has `reach` columns of padding on each side."""
    for n in range(first_image(), nearest.shape[0], image_step()):
        for y in range(first_row(), nearest.shape[1], row_step()):
            key_row, row = keys[n, y], nearest[n, y]
            for x in range(first_column(), nearest.shape[2], column_step()):
                row[x] = u32(key_row[u64(x + reach)] + u32(_BIAS))
            for step in range(i64(1), reach + 1):
                to_left = u32(step * step * 65536 + _BIAS - step)
                to_right = u32(step * step * 65536 + _BIAS + step)
                _relax_row(row, key_row, reach - step, to_left, reach + step, to_right)


@rawkernel
def _copy_nearest(labels: Array, max_square: int, out: Array) -> None:
    """Replace each key in `out` by the label that it points to."""
    for n in range(first_image(), out.shape[0], image_step()):
        image = labels[n]
        for y in range(first_row(), out.shape[1], row_step()):
            row = out[n, y]
            for x in range(first_column(), out.shape[2], column_step()):
                key = i64(row[x])
                label = u32(0)
                if key >> 16 <= max_square:
                    label = image[u64(y + (key >> 8 & 255) - _BIAS), u64(x + (key & 255) - _BIAS)]
                row[x] = label


def expand_labels(device: Device, labels: Array, max_square: int) -> Array:
    """Give each pixel of the (batch, y, x) uint32 `labels` the nearest label that is not 0.

    A pixel stays 0 if the squared distance in px exceeds `max_square`. Of equally near pixels,
    the first in raster order decides.
    """
    reach = math.isqrt(max_square)
    if reach > MAX_EXPANSION_PX:
        raise ValueError(f"distance {reach} exceeds the maximum of {MAX_EXPANSION_PX} px")
    image_count, height, width = labels.shape
    running = device.empty((image_count, width), np.int32)
    keys = device.empty((image_count, height, width + 2 * reach), np.uint32)
    out = device.empty(labels.shape, np.uint32)
    columns = image_count, 1, max(width, reach)
    device.launch_per_column(_scan_columns, columns, labels, reach, running, keys)
    device.launch_per_pixel(_search_rows, labels.shape, keys, reach, out)
    device.launch_per_pixel(_copy_nearest, labels.shape, labels, max_square, out)
    return out
