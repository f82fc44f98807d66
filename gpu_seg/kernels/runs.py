"""Run-length encoding of batches of labels, and decoding.

A span is an int32 row of flat index in the batch, length and label. Spans are in raster order.
"""

import numpy as np

from gpu_seg.core.rle import LABEL, LENGTH, X, Y
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    WORD_PX,
    Array,
    atomic_add,
    clamp_stop,
    column_step,
    count_trailing_zeros,
    f64,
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
    prefetch_row,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    row_step,
    span_step,
    u32,
    u64,
)

MAX_SPAN_PX = 64


@rawkernel_helper
def _find_changes(row: Array, left: int, count: int) -> tuple[int, int]:
    """Return a bit for each pixel that differs from the next, and the number of runs that start."""
    word, starts = u32(0), i32(0)
    for bit in range(count):
        following = row[u64(left + bit + 1)]
        differs = row[u64(left + bit)] != following
        word = u32(word | u32(u32(differs) << u32(bit)))
        starts = i32(starts + i32(differs & (following != 0)))
    return word, starts


@rawkernel
def _count_runs(labels: Array, words: Array, counts: Array) -> None:
    """Row `n` of the batch counts its runs in `counts[n + 1]`."""
    width = labels.shape[2]
    for image_index in range(first_image(), labels.shape[0], image_step()):
        for y in range(first_row(), labels.shape[1], row_step()):
            row = labels[image_index, y]
            prefetch_row(row)
            starts = i32(first_column() == 0 and row[0] != 0)
            for word in range(first_column(), words.shape[2], column_step()):
                left = word * WORD_PX
                # With a fixed count, the CPU compares a whole word at once.
                if left + WORD_PX < width:
                    changes, start_count = _find_changes(row, left, i64(WORD_PX))
                else:
                    changes, start_count = _find_changes(row, left, width - 1 - left)
                words[image_index, y, word] = changes
                starts = i32(starts + start_count)
            if starts > 0:
                atomic_add(counts, image_index * labels.shape[1] + y + 1, starts)


@rawkernel_helper
def _append_run(runs: Array, index: int, origin: int, row: Array, start: int, stop: int) -> int:
    """Write a run unless its label is 0, and return the index of the next."""
    if row[u64(start)] == 0:
        return index
    run = runs[u64(index)]
    run[0] = origin + start
    run[1] = stop - start
    run[2] = row[u64(start)]
    return index + 1


@rawkernel
def _list_runs(lines: Array, words: Array, offsets: Array, runs: Array) -> None:
    width = lines.shape[1]
    for line in range(first_item(), lines.shape[0], item_step()):
        index, start, row = i64(offsets[line]), i64(0), lines[line]
        for word in range(words.shape[1] if offsets[line + 1] > index else i64(0)):
            changes = i64(words[line, word])
            while changes != 0:
                stop = word * WORD_PX + count_trailing_zeros(changes) + 1
                index = _append_run(runs, index, line * width, row, start, stop)
                start = stop
                changes &= changes - 1
        _append_run(runs, index, line * width, row, start, i64(width))


def encode_runs(device: Device, labels: Array) -> Array:
    """Return the (n, 3) spans of every label but 0 in (batch, y, x). Each lies in one row."""
    shape, count = device.get_word_shape(labels.shape), labels.shape[0] * labels.shape[1]
    words = device.empty(shape, np.min_scalar_type(2**device.word_px - 1))
    counts = device.zeros(count + 1, np.int32)
    device.launch_per_pixel(_count_runs, shape, labels, words, counts)
    offsets = device.xp.cumsum(counts, dtype=np.int32)
    runs = device.empty((int(device.download(offsets[-1:])[0]), 3), np.int32)  # synchronises
    by_line = labels.reshape(count, -1), words.reshape(count, -1)
    device.launch_per_item(_list_runs, count, *by_line, offsets, runs)
    return runs


def stripes(device: Device, mask: Array) -> Array:
    """Label a boolean `mask` in vertical stripes, so that a GPU gets many short spans."""
    columns = 1 + np.arange(mask.shape[2]) // MAX_SPAN_PX % 2
    return mask.view(np.int8) * device.upload(columns.astype(np.int8))


@rawkernel
def _sum_runs(values: Array, runs: Array, sums: Array) -> None:
    for index in range(first_item(), runs.shape[0], item_step()):
        prefetch_span(values, runs, index + PREFETCH_SPANS)
        total = f64(0.0)
        start, stop = get_span(runs, index)
        for flat_index in range(start, stop):
            value = f64(values[flat_index])
            if value - value == 0:
                total += value
        sums[index] = total


def sum_runs(device: Device, values: Array, runs: Array) -> Array:
    """Return the float64 sum of the finite `values` along each span of `runs`."""
    sums = device.empty(runs.shape[0], np.float64)
    device.launch_per_item(_sum_runs, runs.shape[0], values.ravel(), runs, sums)
    return sums


@rawkernel
def _rasterize_runs(
    runs: Array, ids: Array, first_label: int, top: int, left: int, level: int, out: Array
) -> None:
    remainder = (i64(1) << level) - 1
    for index in range(first_span(), runs.shape[0], span_step()):
        run = runs[index]
        y, x = i64(run[Y]) - top, i64(run[X]) - left
        if (y >= 0) & ((y & remainder) == 0) & ((y >> level) < out.shape[0]):
            row, value = out[u64(y >> level)], u32(ids[u64(i64(run[LABEL]) - first_label)])
            start = max((x + remainder) >> level, i64(0))
            stop = clamp_stop((x + i64(run[LENGTH]) + remainder) >> level, out.shape[1])
            for column in range(start + first_column(), stop, column_step()):
                row[u64(column)] = value


def rasterize_runs(
    device: Device,
    runs: Array,
    ids: Array,
    first_label: int,
    top: int,
    left: int,
    level: int,
    out: Array,
) -> Array:
    """Write `runs`, rows of y, x, length and label, into the (y, x) uint32 `out`, and return it.

    A run gets the value `ids[label - first_label]`. `out` shows every `2 ** level`-th pixel from
    `top` and `left` on, and runs are clipped to it.
    """
    device.launch_per_span(
        _rasterize_runs, runs.shape[0], runs, ids, first_label, top, left, level, out
    )
    return out
