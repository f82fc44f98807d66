"""Section 2 E of Gonzalez et al.: the features of regions, and their clusters."""

import numpy as np

from cpu_reference.intrinsics import Array


def describe_regions(labels: Array, count: int, values: Array) -> Array:
    """Return (count + 1, 3) float32 area, mean and deviation, of values quantized to 1 / 4096."""
    quantized, region = np.trunc(np.clip(values, -16, 16).ravel() * 4096) / 4096, labels.ravel()
    area = np.bincount(region, minlength=count + 1)
    mean = np.bincount(region, quantized + 16.0, count + 1) / np.maximum(area, 1) - 16
    variance = np.bincount(region, (quantized - mean[region]) ** 2, count + 1) / np.maximum(area, 1)
    return np.stack([area, mean, np.sqrt(variance)], axis=1).astype(np.float32)


def assign_clusters(features: Array, centres: Array) -> Array:
    """Return the uint8 index, from 1, of the nearest of `centres` for each row of `features`."""
    differences = (features[:, None] - centres).astype(np.float64)
    return (1 + (differences**2).sum(axis=2).argmin(axis=1)).astype(np.uint8)
