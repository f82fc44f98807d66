"""Eccentricity, convexity and regularity of objects, from the runs and outlines of `contours`."""

import math

import numpy as np

from gpu_seg.core.rle import LENGTH, X, Y
from gpu_seg.kernels.contours import END, RING
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    cos,
    f64,
    first_item,
    i64,
    item_step,
    rawkernel,
    rawkernel_helper,
    sin,
    sqrt,
)

COLUMN_COUNT = 5
ECCENTRICITY, SOLIDITY, CONCAVITY_DEPTH, CONCAVITIES, FOURIER_RESIDUAL = range(COLUMN_COUNT)
HARMONIC_COUNT = 3
MIN_CONCAVITY_PX = 1.5
MIN_CONCAVITY_RADII = 0.125  # of the disc of equal area


@rawkernel_helper
def _measure_moments(runs: Array, first: int, stop: int, row: Array) -> float:
    """Write the eccentricity to `row`, and return the area. The sums are exact integers."""
    area, sum_y, sum_x = f64(0.0), f64(0.0), f64(0.0)
    sum_yy, sum_xx, sum_xy = f64(0.0), f64(0.0), f64(0.0)
    for index in range(first, stop):
        length = f64(runs[index, LENGTH])
        y = f64(runs[index, Y] - runs[first, Y])
        x = f64(runs[index, X] - runs[first, X]) + (length - 1) / 2
        area += length
        sum_y += length * y
        sum_x += length * x
        sum_yy += length * y * y
        sum_xx += length * x * x + length * (length * length - 1) / 12
        sum_xy += length * x * y
    yy = area * sum_yy - sum_y * sum_y
    xx = area * sum_xx - sum_x * sum_x
    xy = area * sum_xy - sum_x * sum_y
    eigenvalue_gap = sqrt((yy - xx) * (yy - xx) + 4 * xy * xy)
    row[ECCENTRICITY] = sqrt(2 * eigenvalue_gap / max(yy + xx + eigenvalue_gap, f64(1.0)))
    return area


@rawkernel_helper
def _get_extent(runs: Array, index: int, side: int) -> int:
    """Return the x of a run's last pixel for side 1, or minus the x of its first for side 0."""
    x = i64(runs[index, X])
    return x + i64(runs[index, LENGTH]) - 1 if side else -x


@rawkernel_helper
def _is_convex_turn(runs: Array, before: int, index: int, after: int, side: int) -> bool:
    dx = _get_extent(runs, index, side) - _get_extent(runs, before, side)
    chord_dx = _get_extent(runs, after, side) - _get_extent(runs, before, side)
    dy = i64(runs[index, Y] - runs[before, Y])
    return dx * i64(runs[after, Y] - runs[before, Y]) > chord_dx * dy


@rawkernel_helper
def _trace_hull_side(
    runs: Array, first: int, stop: int, side: int, stack: Array, hull_flags: Array
) -> int:
    """Flag one side's hull vertices by Andrew's monotone chain, and sum its extent over all rows.

    As in scikit-image, the hull passes through the midpoints of the pixels' edges.
    """
    top = first
    for index in range(first, stop):
        hull_flags[2 * index + side] = 0
        outer = index + 2 * side - 1
        if outer < first or outer == stop or runs[outer, Y] != runs[index, Y]:
            while top - first >= 2 and not _is_convex_turn(
                runs, i64(stack[top - 2]), i64(stack[top - 1]), index, side
            ):
                top -= 1
            stack[top] = index
            top += 1
    total = i64(0)
    for slot in range(first, top):
        vertex = i64(stack[slot])
        hull_flags[2 * vertex + side] = 1
        total += _get_extent(runs, vertex, side)
        if slot + 1 < top:
            dy = i64(runs[stack[slot + 1], Y] - runs[vertex, Y])
            dx = _get_extent(runs, i64(stack[slot + 1]), side) - _get_extent(runs, vertex, side)
            total += max(dx, -dx) // (2 * dy)
            for step in range(1, dy):
                total += _get_extent(runs, vertex, side) + (2 * dx * step + max(dx, -dx, dy)) // (
                    2 * dy
                )
    return total


@rawkernel_helper
def _find_longest_ring(outlines: Array, first: int, stop: int) -> tuple[int, int]:
    """Return the first row and the length of the longest outer ring."""
    best_start = first
    max_length = i64(0)
    start = first
    for slot in range(first, stop):
        if outlines[slot, END] == outlines[slot, RING]:
            start = slot
        if slot + 1 - start > max_length and (outlines[slot, RING] & 1) == 0:
            best_start = start
            max_length = slot + 1 - start
    return best_start, max_length


@rawkernel_helper
def _write_polygon(runs: Array, outlines: Array, start: int, count: int, points: Array) -> float:
    """Write y, x and edge length for each vertex, relative to the first. Return the perimeter."""
    origin = outlines[start, END] >> 1
    for slot in range(start, start + count):
        end = outlines[slot, END]
        points[slot, 0] = runs[end >> 1, Y] - runs[origin, Y]
        points[slot, 1] = runs[end >> 1, X] - runs[origin, X] + (end & 1) * runs[end >> 1, LENGTH]
    total = f64(0.0)
    for slot in range(start, start + count):
        next_slot = slot + 1 if slot + 1 < start + count else start
        dy = points[next_slot, 0] - points[slot, 0]
        dx = points[next_slot, 1] - points[slot, 1]
        points[slot, 2] = sqrt(dy * dy + dx * dx)
        total += points[slot, 2]
    return total


@rawkernel_helper
def _measure_concavities(
    outlines: Array,
    hull_flags: Array,
    points: Array,
    start: int,
    count: int,
    min_depth: float,
    row: Array,
) -> None:
    """Write to `row` the greatest depth inside a hull chord, and the count above `min_depth`."""
    before = start
    for stop in range(start + 1, start + count + 1):
        after = stop if stop < start + count else start
        if after == start or hull_flags[outlines[after, END]] == 1:
            dy = points[after, 0] - points[before, 0]
            dx = points[after, 1] - points[before, 1]
            max_cross = f64(0.0)
            for slot in range(before + 1, stop):
                cross = (points[slot, 1] - points[before, 1]) * dy
                max_cross = max(max_cross, cross - (points[slot, 0] - points[before, 0]) * dx)
            depth = max_cross / max(sqrt(dy * dy + dx * dx), f64(1.0))
            row[CONCAVITY_DEPTH] = max(row[CONCAVITY_DEPTH], depth)
            row[CONCAVITIES] += f64(depth > min_depth)
            before = stop


@rawkernel_helper
def _compute_harmonic_power(
    points: Array, start: int, count: int, perimeter: float, harmonic: int
) -> float:
    """Return the mean square of one elliptic Fourier harmonic (Kuhl and Giardina)."""
    rate = f64(math.tau) * f64(harmonic) / perimeter
    arc_length, cosine, sine = f64(0.0), f64(1.0), f64(0.0)
    a, b, c, d = f64(0.0), f64(0.0), f64(0.0), f64(0.0)
    for slot in range(start, start + count):
        next_slot = slot + 1 if slot + 1 < start + count else start
        dy = (points[next_slot, 0] - points[slot, 0]) / points[slot, 2]
        dx = (points[next_slot, 1] - points[slot, 1]) / points[slot, 2]
        arc_length += points[slot, 2]
        cosine_step = cos(rate * arc_length) - cosine
        sine_step = sin(rate * arc_length) - sine
        a += dy * cosine_step
        b += dy * sine_step
        c += dx * cosine_step
        d += dx * sine_step
        cosine += cosine_step
        sine += sine_step
    scale = perimeter * rate * rate
    return 2 * (a * a + b * b + c * c + d * d) / (scale * scale)


@rawkernel_helper
def _compute_fourier_residual(points: Array, start: int, count: int, perimeter: float) -> float:
    """Return the RMS distance of the polygon from its first harmonics, by Parseval's theorem."""
    variance = f64(0.0)
    for axis in range(2):
        mean = f64(0.0)
        for slot in range(start, start + count):
            a = points[slot, axis]
            b = points[slot + 1 if slot + 1 < start + count else start, axis]
            mean += (a + b) / 2 * points[slot, 2] / perimeter
            variance += (a * a + a * b + b * b) / 3 * points[slot, 2] / perimeter
        variance -= mean * mean
    for harmonic in range(1, HARMONIC_COUNT + 1):
        variance -= _compute_harmonic_power(points, start, count, perimeter, harmonic)
    return sqrt(max(variance, f64(0.0)))


@rawkernel
def _measure_shapes(
    runs: Array,
    offsets: Array,
    outlines: Array,
    stack: Array,
    hull_flags: Array,
    points: Array,
    table: Array,
) -> None:
    for index in range(first_item(), table.shape[0], item_step()):
        first = i64(offsets[index])
        stop = i64(offsets[index + 1])
        row = table[index]
        area = _measure_moments(runs, first, stop, row)
        hull = i64(runs[stop - 1, Y] - runs[first, Y]) + 1
        for side in range(2):
            hull += _trace_hull_side(runs, first, stop, i64(side), stack, hull_flags)
        row[SOLIDITY] = area / f64(hull)
        radius = sqrt(area / f64(math.pi))
        start, count = _find_longest_ring(outlines, 2 * first, 2 * stop)
        perimeter = _write_polygon(runs, outlines, start, count, points)
        min_depth = max(f64(MIN_CONCAVITY_PX), f64(MIN_CONCAVITY_RADII) * radius)
        _measure_concavities(outlines, hull_flags, points, start, count, min_depth, row)
        row[FOURIER_RESIDUAL] = _compute_fourier_residual(points, start, count, perimeter) / radius


def measure_shapes(device: Device, runs: Array, offsets: Array, outlines: Array) -> Array:
    """Return (n_objects, COLUMN_COUNT) float64 measures, as `docs/results.md` defines them.

    `outlines` is the result of `trace_outlines(runs, offsets)`.
    """
    count = runs.shape[0]
    scratch = (
        device.empty(count, np.int32),
        device.empty(2 * count, np.int8),
        device.empty((2 * count, 3), np.float64),
    )
    table = device.zeros((offsets.shape[0] - 1, COLUMN_COUNT), np.float64)
    device.launch_per_item(
        _measure_shapes, table.shape[0], runs, offsets, outlines, *scratch, table
    )
    return table
