"""The image in which probes are sought: unmixed, masked, and band-passed within its mask."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    column_step,
    f32,
    first_column,
    first_image,
    first_row,
    image_step,
    prefetch_row,
    rawkernel,
    row_step,
)


@rawkernel
def _add_scaled(values: Array, other: Array, weight: float, out: Array) -> None:
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row(), values.shape[1], row_step()):
            prefetch_row(values[n, y])
            for x in range(first_column(), values.shape[2], column_step()):
                out[n, y, x] = values[n, y, x] + f32(weight) * other[n, y, x]


def add_scaled(device: Device, values: Array, other: Array, weight: float) -> Array:
    """Return `values + weight * other`, for two float32 batches of one shape."""
    out = device.empty(values.shape, np.float32)
    device.launch_per_pixel(_add_scaled, values.shape, values, other, weight, out)
    return out


@rawkernel
def _apply_mask(values: Array, labels: Array, nan: float, masked: Array, terms: Array) -> None:
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row(), values.shape[1], row_step()):
            row, label_row, masked_row = values[n, y], labels[n, y], masked[n, y]
            numerator, denominator = terms[n, y], terms[n + values.shape[0], y]
            prefetch_row(row)
            for x in range(first_column(), values.shape[2], column_step()):
                value, is_inside = row[x], label_row[x] > 0
                masked_row[x] = value if is_inside else f32(nan)
                numerator[x] = value if is_inside else f32(0.0)
                denominator[x] = f32(is_inside)


def apply_mask(device: Device, values: Array, labels: Array) -> tuple[Array, Array]:
    """Return `values` with NaN where `labels` is 0, and the terms of a normalised convolution.

    The terms are a float32 batch of twice as many images: `values` times the mask, then the mask.
    """
    masked = device.empty(values.shape, np.float32)
    terms = device.empty((2 * values.shape[0], *values.shape[1:]), np.float32)
    device.launch_per_pixel(_apply_mask, values.shape, values, labels, np.nan, masked, terms)
    return masked, terms


@rawkernel
def _subtract_normalized_blurs(fine: Array, broad: Array, labels: Array, band: Array) -> None:
    for n in range(first_image(), band.shape[0], image_step()):
        for y in range(first_row(), band.shape[1], row_step()):
            fine_sum, fine_weight = fine[n, y], fine[n + band.shape[0], y]
            broad_sum, broad_weight = broad[n, y], broad[n + band.shape[0], y]
            label_row, out = labels[n, y], band[n, y]
            for x in range(first_column(), band.shape[2], column_step()):
                difference = fine_sum[x] / fine_weight[x] - broad_sum[x] / broad_weight[x]
                out[x] = difference if label_row[x] > 0 else f32(0.0)


def subtract_normalized_blurs(device: Device, fine: Array, broad: Array, labels: Array) -> Array:
    """Return the band-pass from two blurs of the terms of `apply_mask`, and 0 outside the mask."""
    band = device.empty(labels.shape, np.float32)
    device.launch_per_pixel(_subtract_normalized_blurs, labels.shape, fine, broad, labels, band)
    return band
