"""The image in which probes are sought: unmixed, masked, and band-passed within its mask."""

import numpy as np

from cpu_reference.intrinsics import Array


def add_scaled(values: Array, other: Array, weight: float) -> Array:
    """Return float32 `values + weight * other`."""
    return np.asarray(values + np.float32(weight) * other, np.float32)


def apply_mask(values: Array, labels: Array) -> tuple[Array, Array]:
    """Return `values` with NaN where `labels` is 0, and (values times mask, mask) as one batch."""
    mask = labels > 0
    terms = np.concatenate([np.where(mask, values, 0), mask]).astype(np.float32)
    return np.where(mask, values, np.float32(np.nan)), terms


def subtract_normalized_blurs(fine: Array, broad: Array, labels: Array) -> Array:
    """Return the difference of two blurs, each over its blurred mask, and 0 outside the mask."""
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = np.divide(*np.split(fine, 2)) - np.divide(*np.split(broad, 2))
    return np.where(labels > 0, difference, np.float32(0))
