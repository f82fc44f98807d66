"""Peaks of a band-passed image, and the features that tell a probe from an artefact.

A pixel's roughness is the magnitude of its second difference along y and then along x. A smooth
spot has almost none, so roughness measures white noise and grain. Masked pixels are NaN.
"""

from functools import partial

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    WORD_PX,
    Array,
    atomic_add,
    clamp_index,
    clamp_stop,
    column_step,
    count_trailing_zeros,
    f32,
    f64,
    fabs,
    find_highest_neighbor,
    first_column,
    first_image,
    first_item,
    first_row,
    get_pixel,
    i32,
    i64,
    image_step,
    is_maximum,
    item_step,
    prefetch_patch,
    prefetch_row,
    rawkernel,
    rawkernel_helper,
    rawkernel_reduction,
    row_step,
    u32,
    u64,
    unravel_index,
)

STRIDE_PX = 16  # a short row takes this many masked steps, which the CPU vectorises


@rawkernel_helper
def _compute_curvature(above: Array, row: Array, below: Array, x: int) -> float:
    return f32((above[u64(x)] - row[u64(x)]) + (below[u64(x)] - row[u64(x)]))


@rawkernel_reduction
def _compute_mean_roughness(image: Array, y: int, x: int, radius: int) -> float:
    """Average over the pixels within `radius` along y and x whose neighbours are all unmasked."""
    first, stop = max(x - radius, i64(1)), clamp_stop(x + radius + 1, image.shape[1] - 1)
    total, pixel_count = f32(0.0), i32(0)
    for v in range(max(y - radius, i64(1)), clamp_stop(y + radius + 1, image.shape[0] - 1)):
        above, row, below = image[u64(v - 1)], image[u64(v)], image[u64(v + 1)]
        for start in range(first, stop, STRIDE_PX):
            for step in range(STRIDE_PX):
                if i32(step) < i32(stop - start):
                    center = _compute_curvature(above, row, below, start + step)
                    left = _compute_curvature(above, row, below, start + step - 1)
                    right = _compute_curvature(above, row, below, start + step + 1)
                    roughness = f32(fabs((left - center) + (right - center)))
                    total += roughness if roughness >= 0 else f32(0.0)
                    pixel_count = i32(pixel_count + i32(roughness >= 0))
    return f64(total) / f64(max(pixel_count, i32(1)))


@rawkernel_helper
def _flag_candidates(
    image: Array, y: int, left: int, count: int, x_offset: int, minimum: float
) -> int:
    """Return a bit for each pixel above `minimum` and not below three of its neighbours."""
    above, below = (
        image[clamp_index(y - 1, image.shape[0])],
        image[clamp_index(y + 1, image.shape[0])],
    )
    row = image[u64(y)]
    word = u32(0)
    for bit in range(count):
        x = u64(left + bit)
        neighbor = max(above[x], below[x], row[u64(left + bit + x_offset)])
        word = u32(word | u32(u32((row[x] > minimum) & (row[x] >= neighbor)) << u32(bit)))
    return i64(word)


@rawkernel
def _find_peaks(
    band: Array, labels: Array, block_px: int, thresholds: Array, counter: Array, peaks: Array
) -> None:
    height, width = i64(band.shape[1]), i64(band.shape[2])
    size = max(block_px, i64(1))
    rows, columns = (height + size - 1) // size, (width + size - 1) // size
    for n in range(first_image(), band.shape[0], image_step()):
        for y in range(first_row(), height, row_step()):
            prefetch_row(band[n, y])
            first_block = (n * rows + y // size) * columns
            for left in range(first_column() * WORD_PX, width, column_step() * WORD_PX):
                minimum = f32(0.0)
                if block_px > 0:  # a word lies in two blocks at most
                    last = clamp_stop(left + WORD_PX, width) - 1
                    minimum = min(
                        thresholds[u64(first_block + i64(u32(left) // u32(size)))],
                        thresholds[u64(first_block + i64(u32(last) // u32(size)))],
                    )
                if left + WORD_PX < width:
                    word = _flag_candidates(band[n], y, left, i64(WORD_PX), i64(1), minimum)
                else:
                    word = _flag_candidates(band[n], y, left, width - left, i64(0), minimum)
                while word != 0:
                    x = left + count_trailing_zeros(word)
                    word &= word - 1
                    if block_px > 0:
                        if labels.shape[0] > 0 and labels[n, y, x] > 0:
                            continue
                        region = first_block + i64(u32(x) // u32(size))
                    else:
                        region = i64(labels[n, y, x])
                    if band[n, y, x] > thresholds[region] and is_maximum(band[n], y, x):
                        index = atomic_add(counter, 0, i32(1))
                        if index < peaks.shape[0]:
                            peaks[index, 0] = (n * height + y) * width + x
                            peaks[index, 1] = region


def find_peaks(
    device: Device, band: Array, labels: Array, block_px: int, thresholds: Array
) -> Array:
    """Return (n_peaks, 2) int32, sorted: the flat index and the region of each local maximum.

    A maximum must exceed its region's entry in `thresholds`, none of which is negative. Regions
    are as for `sum_contrast`. If they are blocks, maxima on a label above 0 are left out, unless
    `labels` has no images. Of equal neighbours the first in raster order counts.
    """
    shape = device.get_word_shape(band.shape)
    launch = partial(
        device.launch_per_pixel, _find_peaks, shape, band, labels, block_px, thresholds
    )
    return device.sort_rows(device.gather(launch, band.size // 32, 2))


ROWS = 13
"""The row count of `describe_peaks`."""
HEIGHT, OFFSET_Y, OFFSET_X, DROP, ROUNDNESS, SHARPNESS, FALLS, ROUGHNESS, CLIPPED = range(9)
PLATEAU, PLATEAU_Y, PLATEAU_X, PLATEAU_SPAN = range(9, ROWS)
MIN_FALL = 0.25  # of the peak's height
MAX_PLATEAU_RADIUS_PX = 12  # a plateau is followed this far to either side
CENTRING_ROUNDS = 3


@rawkernel_helper
def _interpolate_vertex(before: float, peak: float, after: float) -> float:
    curvature = f64(2.0) * peak - before - after
    return (after - before) / (f64(2.0) * curvature) if curvature > 0 else f64(0.0)


@rawkernel_helper
def _compute_drop(image: Array, y: int, x: int, dy: int, dx: int) -> float:
    """Return a pixel less the mean of the two that lie (dy, dx) to either side."""
    return (
        get_pixel(image, y, x)
        - (get_pixel(image, y + dy, x + dx) + get_pixel(image, y - dy, x - dx)) / 2
    )


@rawkernel_helper
def _compute_patch_mean(image: Array, y: int, x: int) -> float:
    left, center, right = (
        clamp_index(x - 1, image.shape[1]),
        clamp_index(x, image.shape[1]),
        clamp_index(x + 1, image.shape[1]),
    )
    total = f64(0.0)
    for v in range(3):
        row = image[clamp_index(y - 1 + v, image.shape[0])]
        total += f64(row[left]) + f64(row[center]) + f64(row[right])
    return total / f64(9.0)


@rawkernel_helper
def _count_falls(image: Array, y: int, x: int, side: int, diagonal: int, minimum: float) -> int:
    limit = _compute_patch_mean(image, y, x) - minimum
    falls = i64(8)
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            if dy == 0 and dx == 0:
                continue
            steps = side if dy * dx == 0 else diagonal
            v, u = dy * steps, dx * steps
            falls -= i64(
                _compute_patch_mean(image, y + v, x + u) >= limit
                and _compute_patch_mean(image, y + 2 * v, x + 2 * u) >= limit
            )
    return falls


@rawkernel_helper
def _compute_clipped_fraction(image: Array, y: int, x: int, radius: int) -> float:
    top, bottom = max(y - radius, 0), clamp_stop(y + radius + 1, image.shape[0])
    left, right = max(x - radius, 0), clamp_stop(x + radius + 1, image.shape[1])
    lowest = image[y, x]
    for v in range(top, bottom):
        row = image[u64(v)]
        for u in range(left, right):
            lowest = row[u64(u)] if row[u64(u)] < lowest else lowest
    ties = i32(0)
    for v in range(top, bottom):
        row = image[u64(v)]
        for start in range(left, right, WORD_PX):
            for step in range(WORD_PX):
                if i32(step) < i32(right - start):
                    ties = i32(ties + i32(row[u64(start + step)] == lowest))
    return f64(ties - 1) / f64((bottom - top) * (right - left))


@rawkernel_helper
def _count_equal_steps(image: Array, y: int, x: int, dy: int, dx: int) -> int:
    """Count the steps of (dy, dx) that stay in the image and at this pixel's value."""
    steps = i64(0)
    while steps < MAX_PLATEAU_RADIUS_PX:
        v = y + (steps + 1) * dy
        u = x + (steps + 1) * dx
        if (
            min(v, u) < 0
            or v >= image.shape[0]
            or u >= image.shape[1]
            or image[v, u] != image[y, x]
        ):
            break
        steps += 1
    return steps


@rawkernel_helper
def _describe_plateau(image: Array, peak_y: int, peak_x: int, table: Array, index: int) -> None:
    """From the highest raw pixel at a peak, move to the centre of those that equal it."""
    y, x = find_highest_neighbor(image, peak_y, peak_x)
    for _ in range(CENTRING_ROUNDS):
        left = x - _count_equal_steps(image, y, x, 0, -1)
        right = x + _count_equal_steps(image, y, x, 0, 1)
        x = (left + right) // 2
        top = y - _count_equal_steps(image, y, x, -1, 0)
        bottom = y + _count_equal_steps(image, y, x, 1, 0)
        y = (top + bottom) // 2
        table[PLATEAU_Y, index] = f64(top + bottom) / 2 - f64(peak_y)
        table[PLATEAU_X, index] = f64(left + right) / 2 - f64(peak_x)
        table[PLATEAU_SPAN, index] = f64(min(bottom - top, right - left) + 1)
        if top == bottom and left == right:
            break
    table[PLATEAU, index] = f64(image[y, x])


@rawkernel
def _describe_peaks(
    values: Array,
    mixed: Array,
    band: Array,
    peaks: Array,
    side: int,
    diagonal: int,
    radius: int,
    table: Array,
) -> None:
    for index in range(first_item(), peaks.shape[0], item_step()):
        prefetch_patch(values, peaks, index + 2, 2 * side + 1)
        prefetch_patch(band, peaks, index + 2, side)
        n, y, x = unravel_index(band, peaks[index, 0])
        image = band[n]
        height = get_pixel(image, y, x)
        a = _compute_drop(image, y, x, side, i64(0))
        b = _compute_drop(image, y, x, i64(0), side)
        c = _compute_drop(image, y, x, diagonal, diagonal)
        d = _compute_drop(image, y, x, diagonal, -diagonal)
        table[HEIGHT, index] = height
        table[OFFSET_Y, index] = _interpolate_vertex(
            get_pixel(image, y - 1, x), height, get_pixel(image, y + 1, x)
        )
        table[OFFSET_X, index] = _interpolate_vertex(
            get_pixel(image, y, x - 1), height, get_pixel(image, y, x + 1)
        )
        table[DROP, index] = min(a, b, c, d)
        table[ROUNDNESS, index] = min(a, b, c, d) / max(a, b, c, d, f64(1e-30))
        table[FALLS, index] = _count_falls(values[n], y, x, side, diagonal, f64(MIN_FALL) * height)
        table[SHARPNESS, index] = (a + b + c + d) / (4 * height)
        table[ROUGHNESS, index] = _compute_mean_roughness(values[n], y, x, radius)
        table[CLIPPED, index] = _compute_clipped_fraction(values[n], y, x, radius)
        _describe_plateau(mixed[n], y, x, table, index)


def describe_peaks(
    device: Device,
    values: Array,
    mixed: Array,
    band: Array,
    peaks: Array,
    side: int,
    diagonal: int,
    radius: int,
) -> Array:
    """Return (13, n_peaks) float64 features of the `peaks` of `band`, the band-pass of `values`.

    The drop is the least over four axes, `side` or `diagonal` px out. Roundness is that over the
    greatest, and sharpness the mean over the height. The falls count the directions, of eight, in
    which the 3 x 3 mean of `values` is masked or clearly below the peak's, there or twice as far
    out. Roughness is the mean within `radius` px along y and x, and the clipped fraction is that of
    the other pixels there which equal the lowest. The plateau is the highest pixel at the peak in
    `mixed`, the channel before unmixing, with the offset and the lesser span of its equal pixels.
    """
    table = device.empty((ROWS, peaks.shape[0]), np.float64)
    arguments = values, mixed, band, peaks, side, diagonal, radius, table
    device.launch_per_item(_describe_peaks, peaks.shape[0], *arguments)
    return table
