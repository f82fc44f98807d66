"""Helpers for pixel neighborhoods, which several stages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

NEIGHBORS_8 = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
"""Offsets (dy, dx) in raster order."""
NEIGHBORS_4 = [(-1, 0), (0, -1), (0, 1), (1, 0)]


def shift(image: Array, dy: int, dx: int, fill: Any = None) -> Array:
    """Return the pixel at (y + dy, x + dx) for each (y, x) of the last two axes.

    Outside the image the value is `fill`, or the nearest pixel if `fill` is None.
    """
    height, width = image.shape[-2:]
    y, x = np.arange(height)[:, None] + dy, np.arange(width) + dx
    nearest = image[..., np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)]
    if fill is None:
        return nearest
    return np.where((y >= 0) & (y < height) & (x >= 0) & (x < width), nearest, fill)


def find_local_maxima(image: Array) -> Array:
    """Return a mask of pixels above their earlier neighbors and not below their later ones."""
    earlier = [image > shift(image, *offset, fill=-np.inf) for offset in NEIGHBORS_8[:4]]
    later = [image >= shift(image, *offset, fill=-np.inf) for offset in NEIGHBORS_8[4:]]
    return np.asarray(np.all(earlier + later, axis=0))


def compute_nanmean(values: Array) -> float:
    """Return the mean of the values that are not NaN, or 0 if there are none."""
    return float(np.nansum(values) / max(np.count_nonzero(~np.isnan(values)), 1))


def get_window(y: int, x: int, radius: int) -> tuple[slice, slice]:
    """Return the slices of the square of half-width `radius` px around (y, x)."""
    return slice(max(y - radius, 0), y + radius + 1), slice(max(x - radius, 0), x + radius + 1)


def get_pixel(image: Array, y: int, x: int) -> float:
    """Return `image[y, x]`, with the indices clamped to the image."""
    return float(image[np.clip(y, 0, image.shape[0] - 1), np.clip(x, 0, image.shape[1] - 1)])


def find_highest_neighbor(image: Array, y: int, x: int) -> tuple[int, int]:
    """Return the (y, x) of the 3 x 3 maximum. In a tie: the centre, else the first."""
    rows, columns = get_window(y, x, 1)
    patch = np.fmax(image[rows, columns], -np.inf)  # NaN is a masked pixel
    if not patch.max() > image[y, x]:
        return y, x
    dy, dx = divmod(int(patch.argmax()), patch.shape[1])
    return rows.start + dy, columns.start + dx


def unravel_indices(peaks: Array, shape: tuple[int, ...]) -> list[list[int]]:
    """Return [batch index, y, x] for each flat index in column 0 of `peaks`."""
    return list(np.transpose(np.unravel_index(peaks[:, 0], shape)).tolist())


def sharpen(values: Array, blurred: Array, sharpening: float | Array) -> Array:
    """Return the float32 unsharp mask `values + sharpening * (values - blurred)`."""
    return np.asarray(
        values + np.float32(sharpening) * (values - blurred).astype(np.float64), np.float32
    )
