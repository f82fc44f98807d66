"""Conversion of raw pixels to finite float32 values, and removal of single-pixel outliers."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    column_step,
    f32,
    f64,
    first_column,
    first_image,
    first_row,
    image_step,
    prefetch_row,
    rawkernel,
    rawkernel_helper,
    row_step,
)

MAX_MAGNITUDE = 1e6  # normalized values are clipped to this, so that sums cannot overflow


@rawkernel
def _normalize_intensity(raw: Array, conversions: Array, out: Array) -> None:
    for n in range(first_image(), raw.shape[0], image_step()):
        offset = conversions[n, 0]
        gain = conversions[n, 1]
        nodata = conversions[n, 2]
        for y in range(first_row(), raw.shape[1], row_step()):
            prefetch_row(raw[n, y])
            for x in range(first_column(), raw.shape[2], column_step()):
                value = f64(raw[n, y, x])
                scaled = f32((value - offset) * gain)
                scaled = min(max(scaled, f32(-MAX_MAGNITUDE)), f32(MAX_MAGNITUDE))
                is_valid = (value - value == 0) & (value != nodata)
                out[n, y, x] = scaled if is_valid else f32(0.0)


def normalize_intensity(device: Device, raw: Array, conversions: Array) -> Array:
    """Return float32 `(raw - offset) * gain`, and 0 where `raw` is no-data or not finite.

    `conversions` is (n_images, 3) float64: offset, gain and no-data value (NaN for none).
    """
    out = device.empty(raw.shape, np.float32)
    device.launch_per_pixel(_normalize_intensity, raw.shape, raw, conversions, out)
    return out


@rawkernel_helper
def _clip_to_neighbors(
    above: Array, row: Array, below: Array, left: int, x: int, right: int
) -> float:
    upper_bound = min(max(above[x], below[x]), max(row[left], row[right]))
    lower_bound = min(min(above[x], below[x]), min(row[left], row[right]))
    return f32(max(min(row[x], upper_bound), lower_bound))


@rawkernel
def _despeckle(values: Array, out: Array) -> None:
    last_row = values.shape[1] - 1
    last_column = values.shape[2] - 1
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row(), last_row + 1, row_step()):
            above = values[n, y - 1 if y > 0 else min(y + 1, last_row)]
            below = values[n, y + 1 if y < last_row else max(y - 1, 0)]
            row = values[n, y]
            prefetch_row(row)
            for x in range(first_column(), last_column - 1, column_step()):
                out[n, y, x + 1] = _clip_to_neighbors(above, row, below, x, x + 1, x + 2)
            if first_column() == 0:
                out[n, y, 0] = _clip_to_neighbors(
                    above, row, below, min(1, last_column), 0, min(1, last_column)
                )
                out[n, y, last_column] = _clip_to_neighbors(
                    above, row, below, max(last_column - 1, 0), last_column, max(last_column - 1, 0)
                )


def despeckle(device: Device, values: Array) -> Array:
    """Return the float32 batch `values` without hot pixels, hot lines and dead pixels.

    A pixel may be no brighter than its brighter neighbour along either axis, and no darker than
    all four neighbours. Edges and dark lines are unchanged.
    """
    out = device.empty(values.shape, np.float32)
    device.launch_per_pixel(_despeckle, values.shape, values, out)
    return out
