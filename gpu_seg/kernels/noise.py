"""The noise of an image, in square cells."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    clamp_stop,
    column_step,
    f32,
    first_column,
    first_image,
    first_row,
    i64,
    image_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    u64,
)

SAMPLE_STRIDE_PX = 2
COARSE_RADIUS_PX = 2
MIN_SAMPLES = 16
SIGMAS_PER_DIFFERENCE = 1 / 1.3  # of white noise after `despeckle`, for each mean magnitude
UNKNOWN = 1e9
"""The noise of a cell that is too small, or constant: clipped, saturated or never scanned."""


@rawkernel_helper
def _get_mixed_difference(upper: Array, lower: Array, left: int, right: int) -> float:
    """Return the magnitude of d2/dydx, which is 0 on ramps and on edges along y or x."""
    difference = (upper[u64(left)] - upper[u64(right)]) - (lower[u64(left)] - lower[u64(right)])
    return f32(max(difference, -difference))


@rawkernel
def _measure_noise(values: Array, cell: int, fine: Array, coarse: Array) -> None:
    margin = i64(COARSE_RADIUS_PX)
    for n in range(first_image(), fine.shape[0], image_step()):
        image = values[n]
        for row in range(first_row(), fine.shape[1], row_step()):
            top = max(row * cell, margin)
            bottom = clamp_stop((row + 1) * cell, image.shape[0] - margin)
            for column in range(first_column(), fine.shape[2], column_step()):
                left = max(column * cell, margin)
                right = clamp_stop((column + 1) * cell, image.shape[1] - margin)
                fine_sum, coarse_sum, count = f32(0.0), f32(0.0), i64(0)
                for y in range(top, bottom, i64(SAMPLE_STRIDE_PX)):
                    own, below = image[u64(y)], image[u64(y + 1)]
                    upper, lower = image[u64(y - margin)], image[u64(y + margin)]
                    for x in range(left, right, i64(SAMPLE_STRIDE_PX)):
                        fine_sum += _get_mixed_difference(own, below, x, x + 1)
                        coarse_sum += _get_mixed_difference(upper, lower, x - margin, x + margin)
                        count += 1
                is_known = count >= MIN_SAMPLES and fine_sum > 0
                scale = f32(SIGMAS_PER_DIFFERENCE) / f32(count)
                fine[n, row, column] = fine_sum * scale if is_known else f32(UNKNOWN)
                coarse[n, row, column] = coarse_sum * scale if is_known else f32(UNKNOWN)


def measure_noise(device: Device, values: Array, cell: int) -> tuple[Array, Array]:
    """Return two float32 estimates of the pixel noise in cells of an even side, `cell`.

    The first is from adjacent pixels, and misses correlated noise. The second is from pixels four
    apart, and includes the texture of objects. Both are `UNKNOWN` where they cannot be measured.
    """
    count, height, width = values.shape
    shape = count, -(-height // cell), -(-width // cell)
    fine, coarse = device.empty(shape, np.float32), device.empty(shape, np.float32)
    device.launch_per_column(_measure_noise, shape, values, cell, fine, coarse)
    return fine, coarse
