"""Downsampling and upsampling on the GPU. OpenCV does these on the CPU."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    column_step,
    f32,
    first_column,
    first_image,
    first_row,
    i32,
    image_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    u32,
)


@rawkernel
def _downsample(batch: Array, factor: int, out: Array) -> None:
    side, last_row, last_column = i32(factor), i32(batch.shape[1] - 1), i32(batch.shape[2] - 1)
    for n in range(first_image(), out.shape[0], image_step()):
        for y in range(i32(first_row()), i32(out.shape[1]), i32(row_step())):
            for x in range(i32(first_column()), i32(out.shape[2]), i32(column_step())):
                total = f32(0.0)
                for dy in range(side):
                    row = batch[n, min(y * side + dy, last_row)]
                    for dx in range(side):
                        total += row[min(x * side + dx, last_column)]
                out[n, y, x] = total / f32(side * side)


def downsample(device: Device, batch: Array, factor: int) -> Array:
    """Return float32 means of `factor` x `factor` blocks. Border pixels repeat to fill a block."""
    image_count, height, width = batch.shape
    out = device.empty((image_count, -(-height // factor), -(-width // factor)), np.float32)
    device.launch_per_pixel(_downsample, out.shape, batch, factor, out)
    return out


@rawkernel_helper
def _get_interpolation_weights(index: int, factor: int, length: int) -> tuple[int, int, float]:
    """Return the coarse indices on either side of a fine `index`, and the weight of the second."""
    half_pixels = u32(max(2 * index + 1 - factor, i32(0)))
    first = i32(half_pixels // u32(2 * factor))
    weight = f32(i32(half_pixels) - 2 * factor * first) / f32(2 * factor)
    return first, min(first + 1, length - 1), weight


@rawkernel
def _upsample(batch: Array, factor: int, out: Array) -> None:
    for n in range(first_image(), out.shape[0], image_step()):
        for y in range(i32(first_row()), i32(out.shape[1]), i32(row_step())):
            top, bottom, weight_y = _get_interpolation_weights(y, i32(factor), i32(batch.shape[1]))
            above, below, row = batch[n, top], batch[n, bottom], out[n, y]
            for x in range(i32(first_column()), i32(out.shape[2]), i32(column_step())):
                left, right, weight_x = _get_interpolation_weights(
                    x, i32(factor), i32(batch.shape[2])
                )
                upper = above[left] + weight_x * (above[right] - above[left])
                lower = below[left] + weight_x * (below[right] - below[left])
                row[x] = upper + weight_y * (lower - upper)


def upsample(device: Device, batch: Array, factor: int, shape: tuple[int, ...]) -> Array:
    """Interpolate float32 `batch` bilinearly, back to the `shape` that `factor` downsampled."""
    out = device.empty(shape, np.float32)
    device.launch_per_pixel(_upsample, shape, batch, factor, out)
    return out
