"""The clutter in each region of a band-passed image, and the threshold that follows from it.

A region is a nucleus or, without nuclei, a square block with its eight neighbours. A pixel's drop
along an axis is its value less the mean of the two pixels at a fixed distance on that axis. Its
bright contrast is the least drop over four axes, and its dark contrast the least rise. Noise and
texture have as much of one as of the other. An edge has neither, and a probe has only bright
contrast. So the mean dark contrast measures clutter, even among crowded probes.
"""

from typing import NamedTuple

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    atomic_add,
    atomic_max,
    clamp_stop,
    column_step,
    f32,
    f64,
    first_column,
    first_image,
    first_item,
    first_row,
    i32,
    i64,
    image_step,
    item_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    sqrt,
    u32,
    u64,
)

SEGMENT_PX = 16  # a thread sums this much of a row; a block's side is a multiple of it
FIXED_POINT_SCALE = 2.0**18
MAX_CONTRAST = 255.0  # so that a segment's fixed-point sum fits in int32

PIXEL_COUNT, DARK_SUM, BRIGHT_SUM = range(3)
"""Columns of the sums of `sum_contrast`."""
CLUTTER, QUIETEST, STRONGEST, THRESHOLD = range(4)
"""Rows of `compute_probe_thresholds`."""

SMALL_SAMPLE_MARGIN = 1.5  # over the square root of a region's area in squared drop distances
CROWDED_CONTRAST_RATIO = 1.8  # bright over dark contrast
CROWDED_SIGNIFICANCE = 25.0  # of the strongest peak, up to which clutter is then reduced
CROWDED_CLUTTER_FRACTION = 0.35  # the limit of that reduction
CONTRAST_PER_RESPONSE = 0.72  # at the peak of a typical probe


class ThresholdRule(NamedTuple):
    """The inputs of `compute_probe_thresholds`. Responses are in the units of the band."""

    clutter_per_contrast: float
    """The sigma of band-passed white noise over its mean dark contrast."""
    min_clutter: float
    significance: float
    """The least response, in units of a region's clutter."""
    speckle_significance: float
    """The significance that non-specific speckles reach."""
    fraction: float
    """The least response, as a fraction of a strong signal's."""
    typical_response: float
    """The strongest response of a typical region."""


@rawkernel_helper
def _select_greater(a: float, b: float) -> float:
    """Unlike `max`, this is one CPU instruction, since it has no rule for NaN."""
    return a if a > b else b


@rawkernel_helper
def _select_lesser(a: float, b: float) -> float:
    return a if a < b else b


@rawkernel_helper
def _quantize(contrast: float) -> int:
    clipped = _select_lesser(_select_greater(contrast, f32(0.0)), f32(MAX_CONTRAST))
    return i32(clipped * f32(FIXED_POINT_SCALE) + f32(0.5))


@rawkernel_helper
def _add_segment(
    image: Array,
    y: int,
    start: int,
    stop: int,
    side: int,
    diagonal: int,
    region: int,
    sums: Array,
    maxima: Array,
) -> None:
    row, above, below = image[u64(y)], image[u64(y - side)], image[u64(y + side)]
    upper, lower = image[u64(y - diagonal)], image[u64(y + diagonal)]
    dark_sum, bright_sum, maximum = i32(0), i32(0), i32(0)
    for step in range(SEGMENT_PX):
        if i32(step) < i32(stop - start):
            x = start + step
            a = above[u64(x)] + below[u64(x)]
            b = row[u64(x - side)] + row[u64(x + side)]
            c = upper[u64(x - diagonal)] + lower[u64(x + diagonal)]
            d = upper[u64(x + diagonal)] + lower[u64(x - diagonal)]
            bright = _quantize(
                row[u64(x)]
                - f32(0.5) * _select_greater(_select_greater(a, b), _select_greater(c, d))
            )
            dark = _quantize(
                f32(0.5) * _select_lesser(_select_lesser(a, b), _select_lesser(c, d)) - row[u64(x)]
            )
            dark_sum = i32(dark_sum + dark)
            bright_sum = i32(bright_sum + bright)
            maximum = max(maximum, bright)
    atomic_add(sums, (region, PIXEL_COUNT), u64(stop - start))
    atomic_add(sums, (region, DARK_SUM), u64(dark_sum))
    atomic_add(sums, (region, BRIGHT_SUM), u64(bright_sum))
    atomic_max(maxima, region, maximum)


@rawkernel
def _sum_contrast(
    band: Array, labels: Array, block_px: int, side: int, diagonal: int, sums: Array, maxima: Array
) -> None:
    height, width = i64(band.shape[1]), i64(band.shape[2])
    size = max(block_px, i64(1))
    rows, columns = (height + size - 1) // size, (width + size - 1) // size
    for n in range(first_image(), band.shape[0], image_step()):
        image = band[n]
        for y in range(first_row() + side, height - side, row_step()):
            first_block = (n * rows + y // size) * columns
            for left in range(first_column() * SEGMENT_PX, width, column_step() * SEGMENT_PX):
                start = left if left > side else side  # `max` would be ambiguous in CUDA
                stop = clamp_stop(left + SEGMENT_PX, width - side)
                block = first_block + i64(u32(left) // u32(size))
                if (
                    labels.shape[0] == 0 and stop - start == SEGMENT_PX
                ):  # a constant length is faster
                    _add_segment(
                        image, y, left, left + SEGMENT_PX, side, diagonal, block, sums, maxima
                    )
                    continue
                while start < stop:
                    end, label = stop, i64(1)
                    if labels.shape[0] > 0:
                        label_row = labels[n, y]
                        label, end = i64(label_row[u64(start)]), start + 1
                        while end < stop and label_row[u64(end)] == label:
                            end += 1
                    if label > 0:
                        region = block if block_px else label
                        _add_segment(image, y, start, end, side, diagonal, region, sums, maxima)
                    start = end


def sum_contrast(
    device: Device,
    band: Array,
    labels: Array,
    block_px: int,
    region_count: int,
    side: int,
    diagonal: int,
) -> tuple[Array, Array]:
    """Return each region's (region_count, 3) uint64 sums, and its int32 maximum bright contrast.

    Contrasts are in fixed point. Regions are the values of `labels` if `block_px` is 0, and
    otherwise blocks of that side in raster order. Pixels whose label is 0 are skipped, unless
    `labels` has no images. Drops span `side` px along y and x, and `diagonal` px along both.
    """
    sums, maxima = device.zeros((region_count, 3), np.uint64), device.zeros(region_count, np.int32)
    shape = (*band.shape[:2], -(-band.shape[2] // SEGMENT_PX))
    arguments = band, labels, block_px, side, diagonal, sums, maxima
    device.launch_per_pixel(_sum_contrast, shape, *arguments)
    return sums, maxima


@rawkernel
def _compute_probe_thresholds(
    sums: Array,
    maxima: Array,
    rows: int,
    columns: int,
    side: int,
    clutter_per_contrast: float,
    min_clutter: float,
    significance: float,
    speckle_significance: float,
    fraction: float,
    typical_response: float,
    table: Array,
) -> None:
    for region in range(first_item(), sums.shape[0], item_step()):
        row, column = region // columns % rows, region % columns
        pixels, dark, bright, weighted_dark, maximum = f64(0), f64(0), f64(0), f64(0), i32(0)
        quietest = f64(HUGE)
        for v in range(max(row - 1, i64(0)), clamp_stop(row + 2, rows)):
            for u in range(max(column - 1, i64(0)), clamp_stop(column + 2, columns)):
                other = region + (v - row) * columns + u - column
                count, own_dark = f64(sums[other, PIXEL_COUNT]), f64(sums[other, DARK_SUM])
                pixels += count
                dark += own_dark
                bright += f64(sums[other, BRIGHT_SUM])
                weighted_dark += own_dark * own_dark / max(count, f64(1))
                maximum = max(maximum, maxima[other])
                if count > 0:
                    quietest = min(quietest, own_dark / count)
        # Each block is weighted by its own contrast, so that empty glass dilutes no texture.
        clutter = clutter_per_contrast * weighted_dark / max(dark, f64(1)) / f64(FIXED_POINT_SCALE)
        clutter *= 1 + f64(SMALL_SAMPLE_MARGIN) * f64(side) / sqrt(max(pixels, f64(1)))
        strongest = f64(maximum) / f64(FIXED_POINT_SCALE * CONTRAST_PER_RESPONSE)
        if bright > f64(CROWDED_CONTRAST_RATIO) * dark:  # gaps between probes have dark contrast
            clutter = clutter_per_contrast * dark / (pixels * f64(FIXED_POINT_SCALE))
            reduced = strongest / f64(CROWDED_SIGNIFICANCE)
            clutter = min(clutter, max(reduced, f64(CROWDED_CLUTTER_FRACTION) * clutter))
        clutter = max(clutter, min_clutter)
        table[CLUTTER, region] = clutter
        quietest *= clutter_per_contrast / f64(FIXED_POINT_SCALE)
        table[QUIETEST, region] = min(quietest, clutter)
        table[STRONGEST, region] = strongest
        table[THRESHOLD, region] = max(
            significance * clutter,
            fraction * min(strongest, typical_response),
            min(fraction * max(strongest, typical_response), speckle_significance * clutter),
        )


def compute_probe_thresholds(
    device: Device,
    sums: Array,
    maxima: Array,
    grid: tuple[int, int],
    side: int,
    rule: ThresholdRule,
) -> Array:
    """Return (4, n_regions) float32 responses that describe each region.

    The rows are the clutter's sigma, that of the quietest block, the strongest peak, and the
    threshold. `sums` and `maxima` come from `sum_contrast`. `grid` is the rows and columns of
    blocks in one image, and (1, 1) for nuclei. A peak must be significant, and reach a fraction of
    its region's strongest peak or of a typical region's. It must also reach that fraction of both,
    or be more significant than speckles are.
    """
    table = device.empty((4, sums.shape[0]), np.float32)
    arguments = sums, maxima, *grid, side, *map(float, rule), table
    device.launch_per_item(_compute_probe_thresholds, sums.shape[0], *arguments)
    return table
