"""Basins of an integer relief, by steepest ascent. A position is an index into the flat stack."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    Array,
    atomic_add,
    column_step,
    find_root,
    first_column,
    first_image,
    first_item,
    first_row,
    first_span,
    get_span,
    i32,
    i64,
    image_step,
    item_step,
    join,
    prefetch_row,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    row_step,
    span_step,
    u32,
    u64,
)

# Rises are weighed by the inverse of their length: 7 / 5 stands for the root of two.
SIDE_WEIGHT = 7
DIAGONAL_WEIGHT = 5
_STAY = 15
_PEAKS, _ROOTS = range(2)  # the counts of `label_basins`
MAX_PEAK_THREADS = 2**18


@rawkernel_helper
def _bid(rise: int, weight: int, dy: int, dx: int) -> int:
    """Steepness in the high bits. The low four hold the direction, and favour earlier pixels."""
    return i32(rise * weight * 16 + (1 - dy) * 4 + (1 - dx))


@rawkernel_helper
def _next_position(
    above: Array, row: Array, below: Array, left: int, x: int, right: int, position: int
) -> int:
    """A neighbour past the edge is given as its twin inside, which it can never outbid."""
    here = row[x]
    best = max(
        i32(_STAY),
        _bid(above[left] - here, DIAGONAL_WEIGHT, -1, -1),
        _bid(above[x] - here, SIDE_WEIGHT, -1, 0),
        _bid(above[right] - here, DIAGONAL_WEIGHT, -1, 1),
        _bid(row[left] - here, SIDE_WEIGHT, 0, -1),
        _bid(row[right] - here, SIDE_WEIGHT, 0, 1),
        _bid(below[left] - here, DIAGONAL_WEIGHT, 1, -1),
        _bid(below[x] - here, SIDE_WEIGHT, 1, 0),
        _bid(below[right] - here, DIAGONAL_WEIGHT, 1, 1),
    )
    offset = i32((1 - ((best >> 2) & 3)) * i32(row.shape[0]) + 1 - (best & 3))
    target = i32(position) if best == _STAY else i32(position + offset)
    return target if here > 0 else i32(-1)


@rawkernel
def _climb(relief: Array, uphill: Array) -> None:
    height = relief.shape[1]
    last = relief.shape[2] - 1
    for p in range(first_image(), relief.shape[0], image_step()):
        for y in range(first_row(), height, row_step()):
            above = relief[p, max(y - 1, 0)]
            below = relief[p, min(y + 1, height - 1)]
            row = relief[p, y]
            prefetch_row(row)
            out = uphill[p, y]
            start = (p * height + y) * (last + 1)
            for x in range(first_column(), last - 1, column_step()):
                out[x + 1] = _next_position(above, row, below, x, x + 1, x + 2, start + x + 1)
            if first_column() == 0:
                out[0] = _next_position(above, row, below, 0, 0, min(1, last), start)
                out[last] = _next_position(
                    above, row, below, max(last - 1, 0), last, last, start + last
                )


@rawkernel
def _list_peaks(uphill: Array, spans: Array, counts: Array, peaks: Array) -> None:
    for span in range(first_span(), spans.shape[0], span_step()):
        prefetch_span(uphill, spans, span + PREFETCH_SPANS)
        start, stop = get_span(spans, span)
        for position in range(start + first_column(), stop, column_step()):
            if uphill[position] == position:
                peaks[atomic_add(counts, _PEAKS, i32(1))] = position


@rawkernel
def _join_plateaus(
    peaks: Array, counts: Array, relief: Array, height: int, width: int, uphill: Array
) -> None:
    for index in range(first_item(), i64(counts[_PEAKS]), item_step()):
        position = i64(peaks[index])
        y = position // width % height
        x = position % width
        for earlier in range(4):
            dy = earlier // 3 - 1
            dx = earlier % 3 - 1
            if y + dy >= 0 and x + dx >= 0 and x + dx < width:
                other = position + dy * width + dx
                if relief[other] == relief[position] and relief[uphill[other]] == relief[position]:
                    join(uphill, position, other)


@rawkernel
def _list_roots(
    peaks: Array, counts: Array, relief: Array, lowest: int, uphill: Array, roots: Array
) -> None:
    for index in range(first_item(), i64(counts[_PEAKS]), item_step()):
        position = i64(peaks[index])
        root = find_root(uphill, position)
        uphill[position] = root
        if root == position and relief[position] >= lowest:
            roots[atomic_add(counts, _ROOTS, i32(1)), 0] = position


@rawkernel
def _label_roots(roots: Array, labels: Array) -> None:
    for index in range(first_item(), roots.shape[0], item_step()):
        labels[roots[index, 0]] = index + 1


@rawkernel
def _pass_labels_back(steps: Array, spans: Array, labels: Array) -> None:
    """Each pixel copies its target's label. Last to first, that settles most paths that run on."""
    for span in range(first_span(), spans.shape[0], span_step()):
        prefetch_span(steps, spans, spans.shape[0] - 1 - span - PREFETCH_SPANS)
        prefetch_span(labels, spans, spans.shape[0] - 1 - span - PREFETCH_SPANS)
        start, stop = get_span(spans, spans.shape[0] - 1 - span)
        for back in range(first_column(), stop - start, column_step()):
            position = u64(stop - 1 - back)
            labels[position] = labels[u32(steps[position])]


@rawkernel
def _follow_paths(steps: Array, spans: Array, labels: Array) -> None:
    """Threads race only to write the same label: any labelled pixel on a path has its end's.

    A path is labelled all along, unless it is so short that other threads are on it already.
    """
    for span in range(first_span(), spans.shape[0], span_step()):
        prefetch_span(steps, spans, span + PREFETCH_SPANS)
        prefetch_span(labels, spans, span + PREFETCH_SPANS)
        start, stop = get_span(spans, span)
        for position in range(start + first_column(), stop, column_step()):
            end = u32(steps[position])
            label = max(labels[position], labels[end])
            if label == 0:
                length = i32(0)
                while labels[end] == 0 and u32(steps[end]) != end:
                    end = u32(steps[end])
                    length += i32(1)
                label = labels[end]
                step = u32(steps[position])
                while length >= column_step() and step != end:
                    labels[step] = label
                    step = u32(steps[step])
            labels[position] = label


def spread_labels(device: Device, steps: Array, spans: Array, labels: Array) -> None:
    """Give each pixel of `spans` the label at the end of its path of `steps`. Both are flat."""
    device.launch_per_span(_pass_labels_back, spans.shape[0], steps, spans, labels)
    device.launch_per_span(_follow_paths, spans.shape[0], steps, spans, labels)


def label_basins(
    device: Device, relief: Array, spans: Array, lowest: int
) -> tuple[Array, int, Array]:
    """Label each pixel above 0 by the peak that it climbs to. Heights stay below 2 ** 24.

    A pixel climbs to the steepest of its eight neighbours, and a tie goes to the first in
    raster order. Touching pixels with no higher neighbour are one peak. Peaks are numbered in
    raster order, and those below `lowest` get label 0. `spans` covers the pixels above 0.

    Returns the labels, their number, and the position that each pixel climbs to (-1 for none).
    """
    _, height, width = relief.shape
    uphill = device.empty(relief.shape, np.int32)
    labels = device.zeros(relief.shape, np.int32)
    heights, steps = relief.ravel(), uphill.ravel()
    device.launch_per_pixel(_climb, relief.shape, relief, uphill)
    # No two roots touch, so neither buffer can overflow.
    peaks, counts = device.empty(relief.size, np.int32), device.zeros(2, np.int32)
    roots = device.empty((relief.shape[0] * -(-height // 2) * -(-width // 2), 1), np.int32)
    threads = min(spans.shape[0], MAX_PEAK_THREADS)
    device.launch_per_span(_list_peaks, spans.shape[0], steps, spans, counts, peaks)
    device.launch_per_item(_join_plateaus, threads, peaks, counts, heights, height, width, steps)
    device.launch_per_item(_list_roots, threads, peaks, counts, heights, lowest, steps, roots)
    count = int(device.download(counts)[_ROOTS])  # synchronises
    device.launch_per_item(_label_roots, count, device.sort_rows(roots[:count]), labels.ravel())
    spread_labels(device, steps, spans, labels.ravel())
    return labels, count, uphill
