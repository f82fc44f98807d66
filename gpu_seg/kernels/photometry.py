"""Aperture photometry of probes. Masked pixels are NaN, and no sum includes them."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    f32,
    f64,
    first_item,
    i64,
    item_step,
    prefetch_patch,
    rawkernel,
    rawkernel_helper,
    rawkernel_reduction,
    sqrt,
    u64,
    unravel_index,
)

TOTAL, AMPLITUDE, AREA, TOP, SHOULDER, MAXIMA, COVERAGE = range(7)
"""Rows of `measure_probes`.

`TOTAL` is the sum over the aperture, and `AMPLITUDE` the highest pixel beside the centre, both
less the background. `AREA` counts the pixels above half that amplitude. `TOP` is that pixel's
own value, and `SHOULDER` is the mean of its unmasked 4-neighbours less the background. `MAXIMA`
counts the local maxima in and just around the aperture that are above half the amplitude.
`COVERAGE` is the unmasked fraction of the aperture, weighted by a Gaussian of a third its radius.
"""
ROWS = 7

ANNULUS_PX = 2.0  # the background comes from an annulus this wide around the aperture
SEARCH_APERTURES = 1.3
CLIP_SIGMAS = 2.5
CLIP_ROUNDS = 2
LANES = 32  # an annulus is padded to a multiple of this
ABSENT = 2 * HUGE


@rawkernel_reduction
def _compute_mean_below(annulus: Array, limit: float) -> float:
    total, pixels = f64(0.0), f64(0.0)
    for k in range(annulus.shape[0]):
        kept = f64(f64(annulus[k]) <= limit)
        total += f64(annulus[k]) * kept
        pixels += kept
    return total / max(pixels, f64(1.0))


@rawkernel_reduction
def _compute_clipped_mean(annulus: Array) -> float:
    """Return the annulus's mean, iteratively without the pixels that other probes raise.

    The spread is taken below the first mean, where neighbours have no effect.
    """
    background = _compute_mean_below(annulus, f64(HUGE))
    spread, lower = f64(0.0), f64(0.0)
    for k in range(annulus.shape[0]):
        below = max(background - f64(annulus[k]), f64(0.0))
        spread += below * below
        lower += f64(below > 0)
    margin = f64(CLIP_SIGMAS) * sqrt(spread / max(lower, f64(1.0))) + f64(1e-9)
    for _ in range(CLIP_ROUNDS):
        background = _compute_mean_below(annulus, background + margin)
    return background


@rawkernel_helper
def _get_unmasked_pixel(image: Array, y: int, x: int, is_inside: bool) -> float:
    """Return a pixel, or `ABSENT` if it is masked or outside the image.

    `is_inside` states that the pixel is within the image, which spares that test.
    """
    if is_inside or (min(y, x) >= 0) & (y < image.shape[0]) & (x < image.shape[1]):
        value = f32(image[u64(y), u64(x)])
        return value if value < f32(HUGE) else f32(ABSENT)
    return f32(ABSENT)


@rawkernel_helper
def _is_unmasked_maximum(image: Array, y: int, x: int, is_inside: bool) -> bool:
    """Return whether no neighbour is higher, and none earlier in raster order is as high."""
    value = image[u64(y), u64(x)]
    for k in range(9):
        other = _get_unmasked_pixel(image, y + k // 3 - 1, x + k % 3 - 1, is_inside)
        if other < f32(HUGE) and (other > value or (k < 4 and other == value)):
            return False
    return True


@rawkernel
def _measure_probes(
    values: Array,
    peaks: Array,
    offsets: Array,
    weights: Array,
    aperture: int,
    search_count: int,
    outer_count: int,
    annuli: Array,
    table: Array,
) -> None:
    """`offsets` is sorted by distance. Each count is that of the offsets within one radius."""
    extent = i64(offsets[offsets.shape[0] - 1, 0])  # the last offset is a corner of their square
    for index in range(first_item(), peaks.shape[0], item_step()):
        prefetch_patch(values, peaks, index + 2, extent)
        n, y, x = unravel_index(values, peaks[index, 0])
        image = values[n]
        annulus = annuli[first_item()]  # a thread's own, which stays in the cache
        is_inside = min(y, x, i64(image.shape[0]) - 1 - y, i64(image.shape[1]) - 1 - x) > extent
        for k in range(outer_count - aperture):
            offset = offsets[u64(aperture + k)]
            annulus[u64(k)] = _get_unmasked_pixel(image, y + offset[0], x + offset[1], is_inside)
        for k in range(outer_count - aperture, annulus.shape[0]):
            annulus[k] = f32(ABSENT)
        background = _compute_clipped_mean(annulus)
        top_y, top_x, top = y, x, f64(-HUGE)
        for k in range(i64(10)):  # the centre, and then the 3 x 3 square in raster order
            v, u = y + (k + 2) // 3 - 2 if k else y, x + (k + 2) % 3 - 1 if k else x
            value = f64(_get_unmasked_pixel(image, v, u, is_inside))
            if value > top and value < f64(HUGE):
                top_y, top_x, top = v, u, value
        total, area, maxima, coverage = f64(0.0), i64(0), i64(0), f64(1.0)
        for k in range(search_count):
            v, u = y + offsets[u64(k), 0], x + offsets[u64(k), 1]
            value = f64(_get_unmasked_pixel(image, v, u, is_inside))
            if value < f64(HUGE):
                is_high = value + value >= top + background
                if k < aperture:
                    total += value - background
                    area += i64(is_high)
                if is_high:
                    maxima += i64(_is_unmasked_maximum(image, v, u, is_inside))
            elif k < aperture:
                coverage -= weights[k]
        shoulder, neighbor_count = f64(0.0), f64(0.0)
        for k in range(i64(1), i64(5)):
            value = f64(
                _get_unmasked_pixel(image, top_y + offsets[k, 0], top_x + offsets[k, 1], is_inside)
            )
            if value < f64(HUGE):
                shoulder += value - background
                neighbor_count += 1
        table[TOTAL, index] = total
        table[AMPLITUDE, index] = top - background
        table[AREA, index] = area
        table[TOP, index] = top
        table[SHOULDER, index] = shoulder / max(neighbor_count, f64(1.0))
        table[MAXIMA, index] = maxima
        table[COVERAGE, index] = coverage


@lru_cache(maxsize=64)
def _get_offsets(radius: float) -> tuple[NDArray[np.int64], NDArray[np.float64], list[int]]:
    radii = np.array([radius, SEARCH_APERTURES * radius, radius + ANNULUS_PX])
    extent = int(radii.max())
    offsets = np.argwhere(np.ones((2 * extent + 1, 2 * extent + 1))) - extent
    squares = (offsets**2).sum(axis=1)
    order = np.argsort(squares, kind="stable")
    counts = np.searchsorted(squares[order], radii**2, "right").tolist()
    weights = np.exp(-4.5 * squares[order[: counts[0]]] / radius**2)
    return offsets[order], weights / weights.sum(), counts


def measure_probes(device: Device, values: Array, peaks: Array, radius: float) -> Array:
    """Return (7, n_peaks) float64 measures at the flat indices in column 0 of `peaks`.

    The aperture is a disc of `radius` pixels, which is at least 2.
    """
    offsets, weights, (aperture, search_count, outer_count) = _get_offsets(radius)
    count = peaks.shape[0]
    annuli = device.empty((count, -((aperture - outer_count) // LANES) * LANES), np.float32)
    table = device.empty((ROWS, count), np.float64)
    arguments = (
        values,
        peaks,
        device.upload(offsets),
        device.upload(weights),
        aperture,
        search_count,
        outer_count,
        annuli,
        table,
    )
    device.launch_per_item(_measure_probes, count, *arguments)
    return table
