"""The outlines and perimeters of objects, computed from their runs.

Runs here are rows of y, x, length and object, sorted by object and then in raster order.
`offsets` has the index of each object's first run, and then the run count. Run `i` has the left
end `2 i` and the right end `2 i + 1`.
"""

import numpy as np

from gpu_seg.core.rle import LABEL, LENGTH, X, Y
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    f64,
    first_item,
    i64,
    item_step,
    rawkernel,
    rawkernel_helper,
    sqrt,
)

END, RING = range(2)
"""Columns of `trace_outlines`."""
SEGMENT_LENGTH_PX = 56  # with 2 px on either side, a segment of a run fits the bits of an int64


@rawkernel_helper
def _get_sort_key(runs: Array, end: int) -> int:
    """Order ends by x, left ends first, which joins runs that touch at a corner."""
    return 2 * (i64(runs[end >> 1, X]) + (end & 1) * i64(runs[end >> 1, LENGTH])) + (end & 1)


@rawkernel_helper
def _link_rows(
    runs: Array, upper: int, upper_stop: int, lower: int, lower_stop: int, links: Array
) -> None:
    """Link the run ends of two adjacent rows in pairs, in the order of x.

    The outline descends along left ends, and ascends along right ends.
    """
    above = 2 * upper
    below = 2 * lower
    while above < 2 * upper_stop or below < 2 * lower_stop:
        source = i64(0)
        target = i64(0)
        for _ in range(2):
            from_above = below == 2 * lower_stop or (
                above < 2 * upper_stop and _get_sort_key(runs, above) <= _get_sort_key(runs, below)
            )
            end = above if from_above else below
            if from_above == ((end & 1) == 0):
                source = end
            else:
                target = end
            above += i64(from_above)
            below += 1 - i64(from_above)
        links[source] = target


@rawkernel
def _trace_outlines(runs: Array, offsets: Array, links: Array, outlines: Array) -> None:
    for index in range(first_item(), offsets.shape[0] - 1, item_step()):
        first = i64(offsets[index])
        stop = i64(offsets[index + 1])
        upper = first
        lower = first
        while upper < stop:
            row = i64(runs[upper, Y]) + i64(lower > upper)
            next_row_stop = lower
            while next_row_stop < stop and runs[next_row_stop, Y] == row:
                next_row_stop += 1
            _link_rows(runs, upper, lower, lower, next_row_stop, links)
            upper = lower
            lower = next_row_stop
        output_row = 2 * first
        for start in range(2 * first, 2 * stop):
            end = i64(start)
            while links[end] >= 0:
                outlines[output_row, END] = end
                outlines[output_row, RING] = start
                output_row += 1
                next_end = i64(links[end])
                links[end] = -1
                end = next_end


def trace_outlines(device: Device, runs: Array, offsets: Array) -> Array:
    """Return (2 n_runs, 2) int32 rows: each run end in the order of its ring, and that ring.

    An object's rings start at the row `2 * offsets[object]`. A ring is named by its lowest end,
    where it starts: a left end for an outer ring, and a right end for a hole.
    """
    links = device.empty(2 * runs.shape[0], np.int32)
    outlines = device.empty((2 * runs.shape[0], 2), np.int32)
    device.launch_per_item(_trace_outlines, offsets.shape[0] - 1, runs, offsets, links, outlines)
    return outlines


@rawkernel_helper
def _make_bit_mask(start: int, stop: int) -> int:
    low = min(max(start, i64(0)), i64(SEGMENT_LENGTH_PX + 4))
    high = min(max(stop, low), i64(SEGMENT_LENGTH_PX + 4))
    return (i64(1) << high) - (i64(1) << low)


@rawkernel_helper
def _extract_boundary(above: int, row: int, below: int) -> int:
    return row & ~(above & below & (row << 1) & (row >> 1))


@rawkernel_helper
def _count_set_bits(bit: int, a: int, b: int, c: int, d: int) -> int:
    return i64((a & bit) != 0) + i64((b & bit) != 0) + i64((c & bit) != 0) + i64((d & bit) != 0)


@rawkernel_helper
def _sum_boundary_weights(above: int, row: int, below: int, selected: int) -> float:
    """Weight each `selected` boundary pixel by its counts of side and corner neighbours."""
    total = f64(0.0)
    remaining = row & selected
    while remaining != 0:
        bit = remaining & -remaining
        remaining -= bit
        sides = _count_set_bits(bit, above, below, row << 1, row >> 1)
        corners = _count_set_bits(bit, above << 1, above >> 1, below << 1, below >> 1)
        if sides >= 2 and sides <= 3 and corners <= 2:
            total += f64(1.0)
        elif sides <= 1 and corners == sides + 2:
            total += sqrt(f64(2.0))
        elif sides == 1 and corners >= 1 and corners <= 2:
            total += (1 + sqrt(f64(2.0))) / 2
    return total


@rawkernel_helper
def _is_within_two_rows(runs: Array, index: int, other: int) -> bool:
    if other < 0 or other >= runs.shape[0]:
        return False
    rows = runs[other, Y] - runs[index, Y]
    return bool(runs[other, LABEL] == runs[index, LABEL] and rows >= -2 and rows <= 2)


@rawkernel
def _measure_perimeters(runs: Array, left: int, right: int, lengths: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        first = i64(index)
        while _is_within_two_rows(runs, index, first - 1):
            first -= 1
        stop = min(i64(runs[index, X]) + i64(runs[index, LENGTH]), right)
        total = f64(0.0)
        for x in range(max(i64(runs[index, X]), left), stop, SEGMENT_LENGTH_PX):
            a, b, c, d, e = i64(0), i64(0), i64(0), i64(0), i64(0)
            other = first
            while _is_within_two_rows(runs, index, other):
                start = i64(runs[other, X]) - x + 2
                bits = _make_bit_mask(start, start + i64(runs[other, LENGTH]))
                dy = runs[other, Y] - runs[index, Y]
                a |= bits * i64(dy == -2)
                b |= bits * i64(dy == -1)
                c |= bits * i64(dy == 0)
                d |= bits * i64(dy == 1)
                e |= bits * i64(dy == 2)
                other += 1
            selected = _make_bit_mask(i64(2), 2 + min(stop - x, i64(SEGMENT_LENGTH_PX)))
            total += _sum_boundary_weights(
                _extract_boundary(a, b, c),
                _extract_boundary(b, c, d),
                _extract_boundary(c, d, e),
                selected,
            )
        lengths[index] = total


def measure_perimeters(device: Device, runs: Array, left: int, right: int) -> Array:
    """Return each run's float64 part of its object's perimeter, in px.

    Only the columns `left` <= x < `right` count. The estimate is Benkrid and Crookes's, as in
    scikit-image.
    """
    lengths = device.empty(runs.shape[0], np.float64)
    device.launch_per_item(_measure_perimeters, runs.shape[0], runs, left, right, lengths)
    return lengths
