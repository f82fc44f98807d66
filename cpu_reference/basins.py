"""Basins by steepest ascent."""

import numpy as np
from scipy import ndimage

from cpu_reference.intrinsics import NEIGHBORS_8, Array, shift


def label_basins(elevation: Array, spans: Array, min_peak: int) -> tuple[Array, int, Array]:
    """Return int32 labels, their count, and the flat index of the pixel that each ascends to.

    A basin whose peak is below `min_peak` gets the label 0.
    """
    flat_indices = np.arange(elevation.size).reshape(elevation.shape)
    parent_indices, max_slope = flat_indices, np.zeros(elevation.shape, int)
    for dy, dx in NEIGHBORS_8:
        slope = (shift(elevation, dy, dx, fill=0) - elevation) * (5 if dy and dx else 7)
        parent_indices = np.where(slope > max_slope, shift(flat_indices, dy, dx), parent_indices)
        max_slope = np.maximum(max_slope, slope)

    # Adjacent pixels with no higher neighbor form a plateau, which is one peak.
    connectivity = np.zeros((3, 3, 3), bool)
    connectivity[1] = True
    peaks, _ = ndimage.label((max_slope == 0) & (elevation > 0), connectivity)
    peak_labels, first_indices = np.unique(np.append(0, peaks), return_index=True)
    peak_indices = np.maximum(first_indices - 1, 0)
    parent_indices = np.where(peaks > 0, peak_indices[peaks], parent_indices)
    is_high = (peak_labels > 0) & (elevation.ravel()[peak_indices] >= min_peak)
    new_labels = np.cumsum(is_high) * is_high

    roots = parent_indices.ravel()
    while (roots != roots[roots]).any():
        roots = roots[roots]
    labels = np.where(elevation > 0, new_labels[peaks.ravel()[roots]].reshape(elevation.shape), 0)
    return (
        labels.astype(np.int32),
        int(is_high.sum()),
        np.where(elevation > 0, parent_indices, -1).astype(np.int32),
    )
