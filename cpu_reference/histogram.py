"""Intensity histograms of images and of regions."""

import numpy as np

from cpu_reference.intrinsics import Array


def _compute_histogram(values: Array, binning: Array, bin_count: int) -> Array:
    lower_edge, bins_per_unit = binning
    bin_indices = np.clip((values - lower_edge) * bins_per_unit, 0, bin_count - 1).astype(int)
    return np.bincount(bin_indices.ravel(), minlength=bin_count)


def compute_image_histograms(values: Array, binning: Array, bin_count: int) -> Array:
    """Return (n_images, bin_count) int32 counts. A `binning` row is lower edge, bins per unit."""
    histograms = [
        _compute_histogram(*pair, bin_count) for pair in zip(values, binning, strict=True)
    ]
    return np.array(histograms, np.int32)


def compute_region_histograms(
    values: Array, labels: Array, spans: Array, regions: Array, binning: Array, bin_count: int
) -> Array:
    """Return (n_regions, bin_count) int32 counts. `regions` maps labels to regions from 1."""
    values, region = values[labels > 0], regions[labels[labels > 0]]
    histograms = [
        _compute_histogram(values[region == i + 1], row, bin_count) for i, row in enumerate(binning)
    ]
    return np.array(histograms, np.int32).reshape(-1, bin_count)
