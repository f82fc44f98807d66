"""The noise of an image, in square cells."""

import numpy as np

from cpu_reference.intrinsics import Array

UNKNOWN = 1e9


def measure_noise(values: Array, cell: int) -> tuple[Array, Array]:
    """Return each cell's float32 noise from mixed differences over 1 pixel, and over 4 pixels."""
    count, height, width = values.shape
    shape = count, -(-height // cell), -(-width // cell)
    n, y, x = np.ix_(range(count), range(2, height - 2, 2), range(2, width - 2, 2))
    cells = np.ravel_multi_index(np.broadcast_arrays(n, y // cell, x // cell), shape).ravel()

    def sum_differences(low: int, high: int) -> Array:
        upper, lower = (values[n, y + d, x + low] - values[n, y + d, x + high] for d in (low, high))
        return np.bincount(cells, np.abs(upper - lower).ravel(), np.prod(shape)).reshape(shape)

    samples = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    sums = sum_differences(0, 1), sum_differences(-2, 2)
    is_known = (samples >= 16) & (sums[0] > 0)
    fine, coarse = np.where(is_known, np.divide(sums, 1.3 * np.maximum(samples, 1)), UNKNOWN)
    return fine.astype(np.float32), coarse.astype(np.float32)
