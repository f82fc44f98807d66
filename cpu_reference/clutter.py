"""The clutter in each region of a band-passed image, and the threshold that follows from it."""

from typing import Any

import numpy as np

from cpu_reference.intrinsics import Array, shift

FIXED_POINT_SCALE = 2**18


def get_regions(shape: tuple[int, ...], labels: Array, block_px: int) -> Array:
    """Return each pixel's region: its label if `block_px` is 0, or else its block's index."""
    if not block_px:
        return labels
    n, y, x = np.indices(shape)
    grid = shape[0], -(-shape[1] // block_px), -(-shape[2] // block_px)
    return np.asarray(np.ravel_multi_index((n, y // block_px, x // block_px), grid))


def sum_contrast(
    band: Array, labels: Array, block_px: int, region_count: int, side: int, diagonal: int
) -> tuple[Array, Array]:
    """Return each region's (pixel count, dark sum, bright sum), and its maximum bright contrast."""
    axes = (side, 0), (0, side), (diagonal, diagonal), (diagonal, -diagonal)
    drops = np.array([band - (shift(band, dy, dx) + shift(band, -dy, -dx)) / 2 for dy, dx in axes])
    is_used = np.zeros(band.shape, bool)
    is_used[:, side:-side, side:-side] = True
    if len(labels):
        is_used &= labels > 0
    dark, bright = (
        (np.clip(contrast[is_used], 0, 255) * FIXED_POINT_SCALE + 0.5).astype(np.int32)
        for contrast in (-drops.max(axis=0), drops.min(axis=0))
    )
    regions = get_regions(band.shape, labels, block_px)[is_used]
    sums, maxima = np.zeros((region_count, 3), np.uint64), np.zeros(region_count, np.int32)
    np.add.at(sums, regions, np.column_stack([np.ones_like(dark), dark, bright]).astype(np.uint64))
    np.maximum.at(maxima, regions, bright)
    return sums, maxima


def compute_probe_thresholds(
    sums: Array, maxima: Array, grid: tuple[int, int], side: int, rule: Any
) -> Array:
    """Return (4, n_regions) float32: clutter, quietest block, strongest peak and threshold."""

    def gather(column: Array) -> Array:
        """Return the values of each block's 3 x 3 neighbourhood, with 0 outside the image."""
        blocks = column.reshape(-1, *grid).astype(np.float64)
        return np.array([shift(blocks, v - 1, u - 1, fill=0).ravel() for v, u in np.ndindex(3, 3)])

    pixels, dark, bright = map(gather, sums.T)
    scale = rule.clutter_per_contrast / FIXED_POINT_SCALE
    block_clutter, area = scale * dark / np.maximum(pixels, 1), np.maximum(pixels.sum(axis=0), 1)
    clutter = (block_clutter * dark).sum(axis=0) / np.maximum(dark.sum(axis=0), 1)
    clutter *= 1 + 1.5 * side / np.sqrt(area)
    strongest = gather(maxima).max(axis=0) / (0.72 * FIXED_POINT_SCALE)
    mean_clutter = scale * dark.sum(axis=0) / area
    is_crowded = bright.sum(axis=0) > 1.8 * dark.sum(axis=0)
    crowded_clutter = np.clip(strongest / 25, 0.35 * mean_clutter, mean_clutter)
    clutter = np.maximum(np.where(is_crowded, crowded_clutter, clutter), rule.min_clutter)
    quietest = np.minimum(np.where(pixels > 0, block_clutter, np.inf).min(axis=0), clutter)
    weaker = rule.fraction * np.minimum(strongest, rule.typical_response)
    stronger = rule.fraction * np.maximum(strongest, rule.typical_response)
    speckles = np.minimum(stronger, rule.speckle_significance * clutter)
    threshold = np.max([rule.significance * clutter, weaker, speckles], axis=0)
    return np.array([clutter, quietest, strongest, threshold], np.float32)
