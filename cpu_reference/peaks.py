"""Peaks of a band-passed image, their features, and the noise around them."""

import numpy as np

from cpu_reference.clutter import get_regions
from cpu_reference.intrinsics import (
    NEIGHBORS_8,
    Array,
    compute_nanmean,
    find_highest_neighbor,
    find_local_maxima,
    get_pixel,
    get_window,
    unravel_indices,
)

MAX_PLATEAU_RADIUS_PX = 12


def _compute_roughness(values: Array) -> Array:
    """Return the absolute second difference along y, then x. It is NaN on the border."""
    padded = np.pad(values.astype(np.float64), ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    return np.abs(np.diff(np.diff(padded, 2, axis=1), 2, axis=2))


def find_peaks(band: Array, labels: Array, block_px: int, thresholds: Array) -> Array:
    """Return (n_peaks, 2) int32: flat index and region of the maxima above their threshold."""
    regions = get_regions(band.shape, labels, block_px)
    is_peak = find_local_maxima(band) & (band > thresholds[regions])
    if block_px and len(labels):
        is_peak &= labels <= 0
    return np.column_stack([np.flatnonzero(is_peak), regions[is_peak]]).astype(np.int32)


def _find_equal_run(line: Array, index: int) -> tuple[int, int]:
    """Return the first and last index of the run of equal values around `index`."""
    first = last = index
    while first > max(index - MAX_PLATEAU_RADIUS_PX, 0) and line[first - 1] == line[index]:
        first -= 1
    while (
        last < min(index + MAX_PLATEAU_RADIUS_PX, len(line) - 1) and line[last + 1] == line[index]
    ):
        last += 1
    return first, last


def _measure_plateau(image: Array, peak_y: int, peak_x: int) -> list[float]:
    """Return the plateau's value, its centre's (dy, dx) from the peak, and its lesser extent."""
    y, x = find_highest_neighbor(image, peak_y, peak_x)
    for _ in range(3):
        left, right = _find_equal_run(image[y], x)
        x = (left + right) // 2
        top, bottom = _find_equal_run(image[:, x], y)
        y = (top + bottom) // 2
    span = min(bottom - top, right - left) + 1
    return [image[y, x], (top + bottom) / 2 - peak_y, (left + right) / 2 - peak_x, span]


def _interpolate_vertex(before: float, peak: float, after: float) -> float:
    """Return the offset in px of the vertex of the parabola through three values."""
    curvature = 2 * peak - before - after
    return (after - before) / (2 * curvature) if curvature > 0 else 0


def _count_falling_directions(
    image: Array, y: int, x: int, side: int, diagonal: int, height: float
) -> int:
    """Count the directions, of 8, in which the 3 x 3 mean is NaN or falls by `height` / 4."""

    def compute_mean(v: int, u: int) -> float:
        return sum(get_pixel(image, v + dy - 1, u + dx - 1) for dy, dx in np.ndindex(3, 3)) / 9

    steps = [np.multiply(step, diagonal if all(step) else side) for step in NEIGHBORS_8]
    limit = compute_mean(y, x) - height / 4
    return sum(
        not all(compute_mean(y + k * dy, x + k * dx) >= limit for k in (1, 2)) for dy, dx in steps
    )


def describe_peaks(
    values: Array, mixed: Array, band: Array, peaks: Array, side: int, diagonal: int, radius: int
) -> Array:
    """Return (13, n_peaks) float64 features.

    The rows are height, subpixel dy and dx, least drop, roundness, sharpness, falling directions,
    roughness, clipped fraction, and the four results of `_measure_plateau` in `mixed`.
    """
    roughness = _compute_roughness(values)
    axes = (side, 0), (0, side), (diagonal, diagonal), (diagonal, -diagonal)
    rows = []
    for n, y, x in unravel_indices(peaks, band.shape):
        image, patch = band[n], values[n][get_window(y, x, radius)]
        height = float(image[y, x])
        drops = [
            height - (get_pixel(image, y + dy, x + dx) + get_pixel(image, y - dy, x - dx)) / 2
            for dy, dx in axes
        ]
        rows.append(
            [
                height,
                _interpolate_vertex(get_pixel(image, y - 1, x), height, get_pixel(image, y + 1, x)),
                _interpolate_vertex(get_pixel(image, y, x - 1), height, get_pixel(image, y, x + 1)),
                min(drops),
                min(drops) / max(*drops, 1e-30),
                sum(drops) / (4 * height),
                _count_falling_directions(values[n], y, x, side, diagonal, height),
                compute_nanmean(roughness[n][get_window(y, x, radius)]),
                (np.count_nonzero(patch == np.nanmin(patch)) - 1) / patch.size,
                *_measure_plateau(mixed[n], y, x),
            ]
        )
    return np.array(rows, np.float64).reshape(-1, 13).T
