"""What each tile of a batch keeps of its labels and its probes: the part in its interior.

A fragment is the part of one label in one interior. `boxes` has an int64 row for each tile, with
the columns below, in the field's coordinates.
"""

import numpy as np

from gpu_seg.core.rle import LABEL, LENGTH, X, Y
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    atomic_min,
    clamp_index,
    f64,
    first_item,
    i32,
    i64,
    item_step,
    rawkernel,
    rawkernel_helper,
    rint,
    u32,
    unravel_index,
)

TOP, LEFT, BOTTOM, RIGHT, WINDOW_TOP, WINDOW_LEFT, WINDOW_BOTTOM, WINDOW_RIGHT = range(8)
"""Columns of `boxes`: the tile's interior, and then its window."""
BORDER_LINES = 8
"""The rows above, first in, last in and below an interior, and then the columns likewise."""
DROPPED = -1
"""The owner of a probe that no tile keeps."""
_NO_RUN = 2**31 - 1
_FRAGMENT = 2**32  # a prefix sum counts runs in its low half, and fragments in its high half


@rawkernel_helper
def _locate_span(labels: Array, span: Array, boxes: Array) -> tuple[int, int, int, int]:
    """Return a span's tile, and its y, first x and end in the field."""
    tile, y, x = unravel_index(labels, span[0])
    start = x + boxes[tile, WINDOW_LEFT]
    return tile, y + boxes[tile, WINDOW_TOP], start, start + i64(span[1])


@rawkernel_helper
def _is_in_interior(labels: Array, span: Array, boxes: Array) -> bool:
    tile, y, start, stop = _locate_span(labels, span, boxes)
    box = boxes[tile]
    return bool((y >= box[TOP]) & (y < box[BOTTOM]) & (start < box[RIGHT]) & (stop > box[LEFT]))


@rawkernel
def _find_first_runs(labels: Array, spans: Array, keys: Array, boxes: Array, firsts: Array) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        if _is_in_interior(labels, spans[index], boxes):
            atomic_min(firsts, u32(keys[index]), i32(index))


@rawkernel
def _mark_runs(
    labels: Array, spans: Array, keys: Array, boxes: Array, firsts: Array, marks: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        if _is_in_interior(labels, spans[index], boxes):
            marks[index + 1] = 1 + i64(firsts[u32(keys[index])] == index) * _FRAGMENT


@rawkernel
def _write_fragments(
    labels: Array,
    spans: Array,
    keys: Array,
    boxes: Array,
    firsts: Array,
    prefix_sums: Array,
    runs: Array,
    source_labels: Array,
    borders: Array,
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        first = firsts[u32(keys[index])]
        if first == _NO_RUN:
            continue
        fragment = i32(prefix_sums[first + 1] >> 32)
        if first == index:
            source_labels[fragment - 1] = spans[index, 2]
        tile, y, start, stop = _locate_span(labels, spans[index], boxes)
        box = boxes[tile]
        left, right = max(start, box[LEFT]), min(stop, box[RIGHT])
        in_rows = (y >= box[TOP]) & (y < box[BOTTOM])
        if in_rows & (left < right):
            run = runs[u32(prefix_sums[index])]
            run[Y] = y
            run[X] = left
            run[LENGTH] = right - left
            run[LABEL] = fragment
        for line in range(BORDER_LINES // 2):
            if y == box[TOP + (line & 2)] - 1 + (line & 1):
                for x in range(left, right):
                    borders[tile, line, x - box[LEFT]] = fragment
            column = box[LEFT + (line & 2)] - 1 + (line & 1)
            if in_rows & (column >= start) & (column < stop):
                borders[tile, BORDER_LINES // 2 + line, y - box[TOP]] = fragment


@rawkernel_helper
def _find_lower_bound(values: Array, stride: int, target: int) -> int:
    """Return the first row whose first value is at least `target`, in a flat, sorted table."""
    low, high = i64(0), i64(values.shape[0]) // stride
    while low < high:
        middle = (low + high) >> 1
        if i64(values[middle * stride]) < target:
            low = middle + 1
        else:
            high = middle
    return low


@rawkernel
def _find_tile_offsets(spans: Array, tile_size: int, prefix_sums: Array, offsets: Array) -> None:
    for tile in range(first_item(), offsets.shape[0], item_step()):
        prefix_sum = prefix_sums[_find_lower_bound(spans, i64(3), tile * tile_size)]
        offsets[tile, 0] = prefix_sum >> 32
        offsets[tile, 1] = prefix_sum & (_FRAGMENT - 1)


def extract_fragments(
    device: Device,
    labels: Array,
    spans: Array,
    keys: Array,
    max_key: int,
    boxes: Array,
    border_length: int,
) -> tuple[Array, Array, Array, Array]:
    """Number the fragments of a batch from 1, by tile and then by their first pixels.

    `spans` is `encode_runs(labels)`. `keys` has a number up to `max_key` for each span, which is
    equal for the spans of one label in one tile and for no others.

    Returns the fragments' runs in the field, as (n, 4) int32 in raster order within each tile;
    on the host, the (tiles + 1, 2) int64 counts of fragments and runs before each tile; each
    fragment's int32 value in `labels`; and the (tiles, `BORDER_LINES`, `border_length`) int32
    fragments along each interior's border.
    """
    (tile_count, height, width), span_count = labels.shape, spans.shape[0]
    inputs = labels, spans, keys, boxes, device.xp.full(max_key + 1, _NO_RUN, np.int32)
    marks = device.zeros(span_count + 1, np.int64)
    device.launch_per_item(_find_first_runs, span_count, *inputs)
    device.launch_per_item(_mark_runs, span_count, *inputs, marks)
    prefix_sums = device.xp.cumsum(marks)

    runs = device.empty((span_count, 4), np.int32)
    source_labels = device.empty(min(max_key + 1, span_count), np.int32)
    borders = device.zeros((tile_count, BORDER_LINES, border_length), np.int32)
    offsets = device.empty((tile_count + 1, 2), np.int64)
    device.launch_per_item(
        _write_fragments, span_count, *inputs, prefix_sums, runs, source_labels, borders
    )
    device.launch_per_item(
        _find_tile_offsets, tile_count + 1, spans.ravel(), height * width, prefix_sums, offsets
    )
    offsets = device.download(offsets)  # synchronises
    fragment_count, run_count = offsets[-1].tolist()
    return runs[:run_count], offsets, source_labels[:fragment_count], borders


@rawkernel
def _count_by_label(runs: Array, counts: Array, arrivals: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        arrivals[index] = atomic_add(counts, u32(runs[index, LABEL]), i32(1))


@rawkernel
def _scatter_indices(runs: Array, offsets: Array, arrivals: Array, indices: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        indices[offsets[runs[index, LABEL] - 1] + arrivals[index]] = index


@rawkernel
def _rank_runs(runs: Array, offsets: Array, indices: Array, ranks: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        label, rank = runs[index, LABEL], i32(0)
        for other in range(i64(offsets[label - 1]), i64(offsets[label])):
            rank += i32(indices[other] < index)
        ranks[index] = rank


@rawkernel
def _scatter_runs(runs: Array, offsets: Array, ranks: Array, grouped: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        target = grouped[offsets[runs[index, LABEL] - 1] + ranks[index]]
        for column in range(4):
            target[column] = runs[index, column]


def group_runs(device: Device, runs: Array, fragment_count: int) -> tuple[Array, Array]:
    """Sort `runs` stably by their labels, which are from 1 to `fragment_count`, by counting.

    Returns the runs, and the int32 index of each label's first run followed by their count.
    """
    count = runs.shape[0]
    counts, ranks = device.zeros(fragment_count + 1, np.int32), device.empty(count, np.int32)
    device.launch_per_item(_count_by_label, count, runs, counts, ranks)
    offsets = device.xp.cumsum(counts, dtype=np.int32)
    if not device.is_sequential:
        indices = device.empty(count, np.int32)
        device.launch_per_item(_scatter_indices, count, runs, offsets, ranks, indices)
        device.launch_per_item(_rank_runs, count, runs, offsets, indices, ranks)
    grouped = device.empty(runs.shape, np.int32)
    device.launch_per_item(_scatter_runs, count, runs, offsets, ranks, grouped)
    return grouped, offsets


@rawkernel
def _assign_probes(
    positions: Array,
    tiles: Array,
    is_kept: Array,
    boxes: Array,
    labels: Array,
    corners: Array,
    located: Array,
    owners: Array,
) -> None:
    for index in range(first_item(), tiles.shape[0], item_step()):
        tile = i64(tiles[index])
        box = boxes[tile]
        is_inside = is_kept[index]
        for axis in range(2):
            position = max(positions[axis, index], f64(0.0)) + f64(box[WINDOW_TOP + axis])
            position = min(position, f64(box[WINDOW_BOTTOM + axis] - 1))
            nearest = i64(rint(position))
            is_inside = is_inside & (nearest >= box[TOP + axis]) & (nearest < box[BOTTOM + axis])
            located[axis, index] = position
        y = clamp_index(i64(rint(located[0, index])) - corners[tile, 0], labels.shape[1])
        x = clamp_index(i64(rint(located[1, index])) - corners[tile, 1], labels.shape[2])
        owners[index] = max(i64(labels[tile, y, x]), i64(0)) if is_inside else i64(DROPPED)


def assign_probes(
    device: Device,
    positions: Array,
    tiles: Array,
    is_kept: Array,
    boxes: Array,
    labels: Array,
    corners: Array,
) -> tuple[Array, Array]:
    """Move probes into the field's coordinates, and find the label under each one.

    `positions` is (2, n) float64, within the window of each probe's entry in `tiles`. `labels` is
    (tiles, y, x), and `corners` has the y and x in the field of each tile's first label.

    Returns the positions, and each probe's int64 owner: the label under its nearest pixel, or
    `DROPPED` if that pixel is outside the tile's interior or `is_kept` is false.
    """
    count = tiles.shape[0]
    located, owners = device.empty((2, count), np.float64), device.empty(count, np.int64)
    device.launch_per_item(
        _assign_probes, count, positions, tiles, is_kept, boxes, labels, corners, located, owners
    )
    return located, owners
