"""The sum, the sum of squares and the maximum of each channel in each object.

One thread takes an object in a channel, so the order of additions is fixed. The arguments `zero`
and `lowest` give the sums their type: int64 for integer pixels, which is faster, and else float64.
"""

from typing import Any

import numpy as np

from gpu_seg.core.rle import LENGTH, X, Y
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    clamp_stop,
    column_step,
    first_column,
    first_item,
    first_span,
    i64,
    item_step,
    prefetch,
    rawkernel,
    rawkernel_helper,
    span_step,
    u32,
    u64,
)

TOTAL, SQUARES, MAXIMUM = range(3)
"""The last axis of the tables."""
_PREFETCH_PX = 256  # the CPU cannot foresee where later rows lie


@rawkernel_helper
def _add_pixel(value: Any, total: Any, squares: Any, maximum: Any) -> tuple[Any, Any, Any]:
    if value - value == 0:
        return total + value, squares + value * value, max(maximum, value)
    return total, squares, maximum


@rawkernel
def _measure_intensities(
    images: Array,
    top: int,
    left: int,
    runs: Array,
    offsets: Array,
    zero: Any,
    lowest: Any,
    table: Array,
) -> None:
    for task in range(first_item(), table.shape[0] * table.shape[1], item_step()):
        channel, index = task // table.shape[0], task % table.shape[0]
        total, squares, maximum = zero, zero, lowest
        for run in range(i64(offsets[index]), i64(offsets[index + 1])):
            row, start = images[channel, u64(runs[run, Y] - top)], i64(runs[run, X]) - left
            for x in range(start, start + i64(runs[run, LENGTH])):
                total, squares, maximum = _add_pixel(zero + row[u64(x)], total, squares, maximum)
        out = table[index, channel]
        out[TOTAL] = total
        out[SQUARES] = squares
        out[MAXIMUM] = maximum


def measure_intensities(
    device: Device, images: Array, top: int, left: int, runs: Array, offsets: Array
) -> Array:
    """Return the (objects, channels, 3) float64 table of the finite pixels of (channels, y, x).

    `runs` has int32 rows of y, x, length and label, and `offsets` has each object's first run and
    then the run count. `images` shows the field from `top` and `left` on. Without a finite pixel,
    the maximum is -inf.
    """
    arguments = images, top, left, runs, offsets
    return _launch(device, _measure_intensities, images, offsets, arguments)


@rawkernel
def _list_pixels(
    runs: Array, starts: Array, top: int, left: int, width: int, indices: Array
) -> None:
    for run in range(first_span(), runs.shape[0], span_step()):
        first = (i64(runs[run, Y]) - top) * width + i64(runs[run, X]) - left
        start = i64(starts[run])
        for step in range(first_column(), i64(runs[run, LENGTH]), column_step()):
            indices[u64(start + step)] = u32(first + step)


def list_pixels(
    device: Device, runs: Array, starts: Array, pixel_count: int, top: int, left: int, width: int
) -> Array:
    """Return the uint32 flat index of each pixel of `runs`, in an image at `top` and `left`.

    `starts` has the sum of the lengths before each run, and `pixel_count` is the sum of all.
    """
    indices = device.empty(pixel_count, np.uint32)
    device.launch_per_span(_list_pixels, runs.shape[0], runs, starts, top, left, width, indices)
    return indices


@rawkernel
def _measure_pixels(
    images: Array, indices: Array, offsets: Array, zero: Any, lowest: Any, table: Array
) -> None:
    last = i64(indices.shape[0]) - 1
    for task in range(first_item(), table.shape[0] * table.shape[1], item_step()):
        channel, index = task // table.shape[0], task % table.shape[0]
        total, squares, maximum, image = zero, zero, lowest, images[channel]
        for pixel in range(i64(offsets[index]), i64(offsets[index + 1])):
            prefetch(image, i64(indices[u64(clamp_stop(pixel + _PREFETCH_PX, last))]))
            value = zero + image[indices[u64(pixel)]]
            total, squares, maximum = _add_pixel(value, total, squares, maximum)
        out = table[index, channel]
        out[TOTAL] = total
        out[SQUARES] = squares
        out[MAXIMUM] = maximum


def measure_pixels(device: Device, images: Array, indices: Array, offsets: Array) -> Array:
    """As `measure_intensities`, for the `indices` of `list_pixels` and each object's first one.

    With no short loops, a CPU takes half the time. That repays the list after a few channels.
    """
    arguments = images.reshape(images.shape[0], -1), indices, offsets
    return _launch(device, _measure_pixels, images, offsets, arguments)


def _launch(
    device: Device, kernel: Any, images: Array, offsets: Array, arguments: tuple[Any, ...]
) -> Array:
    table = device.empty((offsets.shape[0] - 1, images.shape[0], MAXIMUM + 1), np.float64)
    zero, lowest = (0.0, -np.inf) if images.dtype.kind == "f" else (0, -(2**62))
    device.launch_per_item(kernel, table.shape[0] * table.shape[1], *arguments, zero, lowest, table)
    return table
