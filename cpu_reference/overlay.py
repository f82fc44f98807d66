"""One label image laid over another."""

import numpy as np

from cpu_reference.intrinsics import Array


def overlay_labels(
    lower: Array, count: int, upper: Array, is_selected: Array, max_overlap: float
) -> Array:
    """Return the selected labels of `upper` plus `count`, over the uncovered ones of `lower`."""
    is_covered = is_selected[upper]
    area = np.bincount(lower.ravel(), minlength=count + 1)
    is_kept = np.bincount(lower[is_covered], minlength=count + 1) <= max_overlap * area
    return np.where(is_covered, upper + count, lower * is_kept[lower]).astype(np.int32)
