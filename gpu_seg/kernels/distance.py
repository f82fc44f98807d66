"""The exact Euclidean distance transform, up to a maximum distance.

The maximum keeps the search along each row short. OpenCV's exact transform has none, and would
take longer than all other stages together.
"""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    clamp_index,
    clamp_stop,
    column_step,
    f32,
    first_column,
    first_image,
    first_row,
    i16,
    i32,
    i64,
    image_step,
    prefetch_row,
    rawkernel,
    row_step,
    sqrt,
    u64,
)

MAX_DISTANCE_PX = 127  # two squares of it must fit in 16 bits
PADDING_PX = 128
PREFETCH_ROWS = 6
SEGMENT_LENGTH_PX = 64  # each segment of a row is searched only as far as its own pixels need


@rawkernel
def _scan_columns(mask: Array, max_distance: int, running: Array, squares: Array) -> None:
    """Write each pixel's squared distance along its column, padded with the squared maximum."""
    width = mask.shape[2]
    limit = i16(max_distance)
    for n in range(first_image(), mask.shape[0], image_step()):
        previous = running[n]
        for x in range(first_column(), width, column_step()):
            previous[x] = limit
        for y in range(mask.shape[1]):
            prefetch_row(mask[n, clamp_index(y + PREFETCH_ROWS, mask.shape[1])])
            inside = mask[n, y]
            row = squares[n, y]
            for x in range(first_column(), width, column_step()):
                nearest = min(i16(previous[x] + 1), limit) if inside[x] > 0 else i16(0)
                previous[x] = nearest
                row[u64(x + PADDING_PX)] = nearest
            for x in range(first_column(), i64(PADDING_PX), column_step()):
                row[x] = i16(limit * limit)
            for x in range(first_column(), i64(PADDING_PX + SEGMENT_LENGTH_PX), column_step()):
                row[u64(x + PADDING_PX + width)] = i16(limit * limit)
        for y in range(mask.shape[1] - 1, i64(-1), -1):
            prefetch_row(squares[n, clamp_index(y - PREFETCH_ROWS, mask.shape[1])])
            row = squares[n, y]
            for x in range(first_column(), width, column_step()):
                nearest = min(i16(previous[x] + 1), row[u64(x + PADDING_PX)])
                previous[x] = nearest
                row[u64(x + PADDING_PX)] = i16(nearest * nearest)


@rawkernel
def _search_rows(mask: Array, squares: Array, scratch: Array, out: Array) -> None:
    """Search to both sides, while a nearer pixel is possible for any pixel of this thread."""
    width = out.shape[2]
    for n in range(first_image(), out.shape[0], image_step()):
        for y in range(first_row(), out.shape[1], row_step()):
            row = squares[n, y]
            prefetch_row(row)
            prefetch_row(mask[n, y])
            nearest = scratch[n, y]
            for left in range(0, width, SEGMENT_LENGTH_PX):
                max_square, segment_length = (
                    i16(0),
                    i16(clamp_stop(left + SEGMENT_LENGTH_PX, width) - left),
                )
                for x in range(first_column(), i64(SEGMENT_LENGTH_PX), column_step()):
                    square = row[u64(x + left + PADDING_PX)]
                    nearest[u64(x + left)] = square
                    max_square = max(max_square, square if i16(x) < segment_length else i16(0))
                step = i32(1)
                while step * step < max_square:
                    for x in range(first_column(), i64(SEGMENT_LENGTH_PX), column_step()):
                        middle = x + left + PADDING_PX
                        column_square = min(row[u64(middle - step)], row[u64(middle + step)])
                        nearest[u64(x + left)] = min(
                            nearest[u64(x + left)], i16(column_square + step * step)
                        )
                    step += i32(1)
                # Within the segment, so that each thread reads only what it wrote itself.
                for x in range(first_column(), i64(segment_length), column_step()):
                    column = u64(x + left)
                    out[n, y, column] = sqrt(f32(nearest[column])) * f32(mask[n, y, column])


def compute_distance_transform(device: Device, mask: Array, max_distance: int) -> Array:
    """Return float32 `mask` times the distance to the nearest pixel <= 0, at most `max_distance`.

    `mask` is an int8 batch, and distances are in px. The image border is not a boundary, so a
    mask of ones gives `max_distance` everywhere.
    """
    if max_distance > MAX_DISTANCE_PX:
        raise ValueError(f"max_distance {max_distance} exceeds the maximum of {MAX_DISTANCE_PX} px")
    image_count, height, width = mask.shape
    running = device.empty((image_count, width), np.int16)
    squares = device.empty(
        (image_count, height, width + 2 * PADDING_PX + SEGMENT_LENGTH_PX), np.int16
    )
    scratch = device.empty((image_count, height, width + SEGMENT_LENGTH_PX), np.int16)
    out = device.empty(mask.shape, np.float32)
    columns = max(width, PADDING_PX + SEGMENT_LENGTH_PX)
    device.launch_per_column(
        _scan_columns, (image_count, 1, columns), mask, max_distance, running, squares
    )
    device.launch_per_column(
        _search_rows, (image_count, height, SEGMENT_LENGTH_PX), mask, squares, scratch, out
    )
    return out
