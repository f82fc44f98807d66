"""Pixels that hold no data: gaps between stitched fields, and areas that were never scanned."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    WORD_PX,
    Array,
    clamp_index,
    clamp_stop,
    column_step,
    f32,
    f64,
    first_column,
    first_image,
    first_row,
    i32,
    i64,
    image_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    u64,
)
from gpu_seg.kernels.pixels import MAX_MAGNITUDE, normalize_intensity

MAX_GAP_PX = 8
FILL_SAMPLES = 4  # along each side of the square that tests for a constant fill


@rawkernel_helper
def _is_valid(raw: Array, y: int, x: int, nodata: float) -> bool:
    if y < 0 or x < 0 or y >= raw.shape[0] or x >= raw.shape[1]:
        return False
    value = f64(raw[y, x])
    return bool(value - value == 0 and value != nodata)


@rawkernel_helper
def _interpolate_gap(raw: Array, values: Array, y: int, x: int, conversion: Array) -> None:
    """Interpolate along x, y or the diagonal: the first with valid pixels at both ends."""
    nodata = conversion[2]
    for direction in range(3):
        dy, dx = i64(direction != 0), i64(direction != 1)
        if _is_valid(raw, y - dy * MAX_GAP_PX, x - dx * MAX_GAP_PX, nodata) and _is_valid(
            raw, y + dy * MAX_GAP_PX, x + dx * MAX_GAP_PX, nodata
        ):
            before, after = i64(1), i64(1)
            while not _is_valid(raw, y - dy * before, x - dx * before, nodata):
                before += 1
            while not _is_valid(raw, y + dy * after, x + dx * after, nodata):
                after += 1
            first = f64(raw[y - dy * before, x - dx * before]) * f64(after)
            second = f64(raw[y + dy * after, x + dx * after]) * f64(before)
            value = f32(((first + second) / f64(before + after) - conversion[0]) * conversion[1])
            values[y, x] = min(max(value, f32(-MAX_MAGNITUDE)), f32(MAX_MAGNITUDE))
            return


@rawkernel_helper
def _is_in_constant_square(raw: Array, y: int, x: int, stride: int) -> bool:
    """Whether the pixel is a corner of a square whose samples, `stride` apart, all equal it."""
    for quadrant in range(4):
        dy, dx = stride * (2 * (quadrant >> 1) - 1), stride * (2 * (quadrant & 1) - 1)
        sample = i64(FILL_SAMPLES * FILL_SAMPLES - 1)
        while sample > 0:
            v = clamp_index(y + dy * (sample // FILL_SAMPLES), raw.shape[0])
            u = clamp_index(x + dx * (sample % FILL_SAMPLES), raw.shape[1])
            sample = sample - 1 if raw[v, u] == raw[y, x] else i64(-1)
        if sample == 0:
            return True
    return False


@rawkernel_helper
def _is_special(value: float, nodata: float, low_fill: float, high_fill: float) -> bool:
    return bool(
        (value - value != 0) | (value == nodata) | (value == low_fill) | (value == high_fill)
    )


@rawkernel
def _repair_nodata(
    raw: Array, conversions: Array, first_fill: int, second_fill: int, stride: int, values: Array
) -> None:
    low_fill, high_fill = f32(first_fill), f32(second_fill)
    width = raw.shape[2]
    for n in range(first_image(), raw.shape[0], image_step()):
        nodata = f32(conversions[n, 2])
        for y in range(first_row(), raw.shape[1], row_step()):
            row = raw[n, y]
            for word in range(first_column(), (i64(width) + WORD_PX - 1) // WORD_PX, column_step()):
                left, count = word * WORD_PX, i32(1)
                if left + WORD_PX <= width:
                    count = i32(0)
                    for bit in range(WORD_PX):
                        value = f32(row[u64(left + bit)])
                        count = i32(count + i32(_is_special(value, nodata, low_fill, high_fill)))
                if count == 0:
                    continue
                for x in range(left, clamp_stop(left + WORD_PX, width)):
                    if not _is_valid(raw[n], y, x, f64(nodata)):
                        _interpolate_gap(raw[n], values[n], y, x, conversions[n])
                    elif _is_special(f32(row[x]), nodata, low_fill, high_fill) and (
                        _is_in_constant_square(raw[n], y, x, stride)
                    ):
                        values[n, y, x] = f32(0.0)


def normalize_and_repair(device: Device, raw: Array, conversions: Array, fill_side: int) -> Array:
    """Like `normalize_intensity`, with two repairs.

    A gap of no-data pixels up to `MAX_GAP_PX` wide is interpolated linearly. An area that a
    scanner filled with the maximum of 8, 12 or 16 bits becomes 0, as no-data does, if it holds a
    square of `fill_side` pixels at the pixel's corner. Smaller areas are saturated nuclei.
    """
    values = normalize_intensity(device, raw, conversions)
    fills = (255, 255) if raw.dtype == np.uint8 else (4095, 65535)
    stride = fill_side // (FILL_SAMPLES - 1)
    device.launch_per_pixel(
        _repair_nodata, device.get_word_shape(raw.shape), raw, conversions, *fills, stride, values
    )
    return values
