"""Sums over each basin's seed pixels. They are integers, so no order of threads changes them."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    Array,
    atomic_add,
    atomic_max,
    f32,
    f64,
    first_item,
    i32,
    i64,
    item_step,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    sqrt,
    u32,
    u64,
    unravel_index,
)

AREA, SUM_Y, SUM_X, SUM_YY, SUM_XX, SUM_XY = range(6)
INTENSITY, SQUARES, DIPS, ROW_ENDS, GRADIENT, PERIMETER, BORDER, PEAK, IMAGE = range(6, 15)
"""Columns of the table. Those before `PEAK` add up when basins merge.

`INTENSITY` sums the values, `SQUARES` their squares, and `DIPS` how far they are below the blurred
values. `ROW_ENDS` counts where a row enters or leaves the seed pixels, and `GRADIENT` sums the
gradient there. `PERIMETER` counts the pixel sides that face no seed pixel, and `BORDER` the runs
that touch the image's border. `PEAK` is the greatest height above the seed height.
"""
COLUMN_COUNT = 15
FIXED_POINT_SCALE = 65536
MAX_INTENSITY = 30000.0  # larger magnitudes are clipped, so that a value fits in 32 bits
SQUARES_SHIFT = 8  # the sum of squares has a scale of 2 ** 24


@rawkernel_helper
def _to_fixed_point(value: float) -> int:
    return i64(i32(min(max(value, f32(0.0)), f32(MAX_INTENSITY)) * f32(FIXED_POINT_SCALE)))


@rawkernel_helper
def _add_row_end(values: Array, y: int, x: int, sums: Array) -> None:
    if y == 0 or x == 0 or y == values.shape[0] - 1 or x == values.shape[1] - 1:
        return
    dy = f64(values[y + 1, x] - values[y - 1, x])
    dx = f64(values[y, x + 1] - values[y, x - 1])
    atomic_add(sums, ROW_ENDS, u64(1))
    atomic_add(sums, PERIMETER, u64(1))
    atomic_add(sums, GRADIENT, u64(i64(sqrt(dy * dy + dx * dx) * f64(FIXED_POINT_SCALE / 2))))


@rawkernel
def _measure_basins(
    labels: Array,
    spans: Array,
    elevation: Array,
    values: Array,
    blurred: Array,
    seed_height: int,
    table: Array,
) -> None:
    """Sums go a run at a time, which spares most of the atomics."""
    last_row = i64(labels.shape[1]) - 1
    for index in range(first_item(), spans.shape[0], item_step()):
        prefetch_span(labels, spans, index + PREFETCH_SPANS)
        prefetch_span(elevation, spans, index + PREFETCH_SPANS)
        prefetch_span(values, spans, index + PREFETCH_SPANS)
        prefetch_span(blurred, spans, index + PREFETCH_SPANS)
        n, y, first = unravel_index(labels, spans[index, 0])
        stop = first + i64(spans[index, 1])
        heights = elevation[n, y]
        above, below = elevation[n, max(y - 1, i64(0))], elevation[n, min(y + 1, last_row)]
        owners = labels[n, y]
        row, means = values[n, y], blurred[n, y]
        end = first
        while end < stop:
            x = end
            peak = heights[u64(x)]
            if peak < seed_height:
                end += 1
                continue
            label = owners[u64(x)]
            intensity, squares, dips, sides = i64(0), i64(0), i64(0), i64(0)
            while end < stop and heights[u64(end)] >= seed_height and owners[u64(end)] == label:
                end += 1
            for column in range(x, end):  # apart from the search, so that the CPU vectorises it
                here = u64(column)
                value = _to_fixed_point(row[here])
                intensity += value
                squares += (value * value) >> SQUARES_SHIFT
                dips += _to_fixed_point(means[here] - row[here])
                sides += i64(above[here] < seed_height) + i64(below[here] < seed_height)
                peak = max(peak, heights[here])
            sums = table[u32(label)]
            length = end - x
            sum_x = (x + end - 1) * length >> 1
            sum_xx = ((end - 1) * end * (2 * end - 1) - (x - 1) * x * (2 * x - 1)) // 6
            atomic_add(sums, AREA, u64(length))
            atomic_add(sums, SUM_Y, u64(length * y))
            atomic_add(sums, SUM_X, u64(sum_x))
            atomic_add(sums, SUM_YY, u64(length * y * y))
            atomic_add(sums, SUM_XX, u64(sum_xx))
            atomic_add(sums, SUM_XY, u64(sum_x * y))
            atomic_add(sums, INTENSITY, u64(intensity))
            atomic_add(sums, SQUARES, u64(squares))
            atomic_add(sums, DIPS, u64(dips))
            atomic_add(sums, PERIMETER, u64(sides))
            atomic_max(sums, PEAK, u64(peak - seed_height))
            atomic_max(sums, IMAGE, u64(n))
            if y == 0 or x == 0 or y == last_row or end == labels.shape[2]:
                atomic_add(sums, BORDER, u64(1))
            if x == first or heights[u64(x - 1)] < seed_height:
                _add_row_end(values[n], y, x, sums)
            if end == stop or heights[u64(end)] < seed_height:
                _add_row_end(values[n], y, end - 1, sums)


def measure_basins(
    device: Device,
    labels: Array,
    count: int,
    spans: Array,
    elevation: Array,
    values: Array,
    blurred: Array,
    seed_height: int,
) -> Array:
    """Return (count + 1, `COLUMN_COUNT`) uint64 sums of the pixels at or above `seed_height`."""
    table = device.zeros((count + 1, COLUMN_COUNT), np.uint64)
    inputs = labels, spans, elevation, values, blurred, seed_height
    device.launch_per_item(_measure_basins, spans.shape[0], *inputs, table)
    return table
