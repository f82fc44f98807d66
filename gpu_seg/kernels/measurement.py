"""Sums over each object's runs. One thread takes an object, so the order of additions is fixed.

`runs` has int32 rows of y, x, length and label, and `offsets` has each object's first run and
then the run count. An image shows the field from `top` and `left` on.
"""

import numpy as np

from gpu_seg.core.rle import LENGTH, X, Y
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    f64,
    first_item,
    i64,
    item_step,
    rawkernel,
    rawkernel_helper,
    u64,
)

AREA, SUM_Y, SUM_X, TOP, LEFT, BOTTOM, RIGHT = range(7)
"""Columns of `measure_geometry`. `BOTTOM` and `RIGHT` are one past the object's end."""
NEAR_RISE, FAR_RISE, MAXIMUM, MAXIMUM_COUNT = range(4)
"""Columns of `measure_quality`."""


@rawkernel
def _measure_geometry(runs: Array, offsets: Array, table: Array) -> None:
    for index in range(first_item(), table.shape[0], item_step()):
        first, stop = i64(offsets[index]), i64(offsets[index + 1])
        area, sum_y, sum_x = i64(0), i64(0), i64(0)
        left, right = i64(runs[first, X]), i64(0)
        for run in range(first, stop):
            x, length = i64(runs[run, X]), i64(runs[run, LENGTH])
            area += length
            sum_y += length * i64(runs[run, Y])
            sum_x += (2 * x + length - 1) * length >> 1
            left, right = min(left, x), max(right, x + length)
        row = table[index]
        row[AREA] = area
        row[SUM_Y] = sum_y
        row[SUM_X] = sum_x
        row[TOP] = runs[first, Y]
        row[LEFT] = left
        row[BOTTOM] = runs[stop - 1, Y] + 1
        row[RIGHT] = right


def measure_geometry(device: Device, runs: Array, offsets: Array) -> Array:
    """Return an (objects, 7) int64 table. Each object's runs are in raster order."""
    table = device.empty((offsets.shape[0] - 1, RIGHT + 1), np.int64)
    device.launch_per_item(_measure_geometry, table.shape[0], runs, offsets, table)
    return table


@rawkernel_helper
def _measure_rise(row: Array, start: int, stop: int, distance: int) -> float:
    at_start = f64(row[u64(start + distance)]) - f64(row[u64(start - 1 - distance)])
    return at_start + (f64(row[u64(stop - 1 - distance)]) - f64(row[u64(stop + distance)]))


@rawkernel
def _measure_quality(
    image: Array,
    top: int,
    left: int,
    runs: Array,
    offsets: Array,
    limits: Array,
    near: int,
    far: int,
    table: Array,
) -> None:
    for index in range(first_item(), table.shape[0], item_step()):
        near_rise, far_rise, maximum, maximum_count = f64(0.0), f64(0.0), f64(0.0), f64(0.0)
        for run in range(i64(offsets[index]), i64(offsets[index + 1])):
            row, start = image[u64(runs[run, Y] - top)], i64(runs[run, X]) - left
            stop = start + i64(runs[run, LENGTH])
            for x in range(start, stop):
                value = f64(row[u64(x)])
                if value >= maximum:
                    maximum_count = maximum_count * f64(value == maximum) + 1
                    maximum = value
            has_room = (start + left - far > limits[index, 0]) & (
                stop + left + far < limits[index, 1]
            )
            if has_room & (stop - start > 2 * far):
                close = _measure_rise(row, start, stop, near)
                distant = _measure_rise(row, start, stop, far)
                if (close + distant) - (close + distant) == 0:
                    near_rise += close
                    far_rise += distant
        table[index, NEAR_RISE] = near_rise
        table[index, FAR_RISE] = far_rise
        table[index, MAXIMUM] = maximum
        table[index, MAXIMUM_COUNT] = maximum_count


def measure_quality(
    device: Device,
    image: Array,
    top: int,
    left: int,
    runs: Array,
    offsets: Array,
    limits: Array,
    near: int,
    far: int,
) -> Array:
    """Return an (objects, 4) float64 table: two rises, the maximum from 0, and its pixel count.

    A rise is the difference between a pixel inside a run's end and one outside, each `near` or
    `far` pixels beyond those at the end, summed over both ends of every run. Runs are left out
    that are too short, or too close to the object's row of `limits`, its first x and its end.
    """
    table = device.empty((offsets.shape[0] - 1, MAXIMUM_COUNT + 1), np.float64)
    device.launch_per_item(
        _measure_quality, table.shape[0], image, top, left, runs, offsets, limits, near, far, table
    )
    return table


@rawkernel
def _sum_segments(values: Array, offsets: Array, sums: Array) -> None:
    for index in range(first_item(), sums.shape[0], item_step()):
        total = f64(0.0)
        for run in range(i64(offsets[index]), i64(offsets[index + 1])):
            total += values[run]
        sums[index] = total


def sum_segments(device: Device, values: Array, offsets: Array) -> Array:
    """Return each object's sum of `values`, which has a float64 for each run."""
    sums = device.empty(offsets.shape[0] - 1, np.float64)
    device.launch_per_item(_sum_segments, sums.shape[0], values, offsets, sums)
    return sums
