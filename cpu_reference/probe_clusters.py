"""Amplified clusters: signals that are both larger and brighter than a single copy."""

import numpy as np

from cpu_reference.intrinsics import Array

FIXED_POINT_SCALE = 2**20
MAX_NEIGHBORS = 32
INTENSITY, AMPLITUDE, CLUSTER, COPIES = 3, 4, 8, 9


def _compute_baseline(values: Array, margin: float) -> float:
    """Return the mean of `values`, twice more without those that exceed it by `margin`."""
    baseline = np.inf
    for _ in range(3):
        terms = np.trunc(values[values <= baseline + margin] * FIXED_POINT_SCALE)
        baseline = terms.sum() / (FIXED_POINT_SCALE * max(len(terms), 1))
    return float(baseline)


def measure_clusters(
    values: Array,
    labels: Array,
    label_count: int,
    peaks: Array,
    table: Array,
    is_kept: Array,
    sigma: float,
    unit_amplitude: float,
    unit_intensity: float,
    gain: float,
) -> Array:
    """Return a copy of `table` in which clusters are flagged and have their copy number."""
    table, values = table.copy(), values.astype(np.float64)
    tiles, rows, columns = np.unravel_index(peaks[:, 0], values.shape)
    radius, min_excess = int(10 * sigma), unit_amplitude / 2
    for label in np.unique(peaks[is_kept, 1]):
        members = np.flatnonzero(is_kept & (peaks[:, 1] == label))
        image, mask = values[tiles[members[0]]], labels[tiles[members[0]]] == label
        baseline = _compute_baseline(image[::3, ::3][mask[::3, ::3]], min_excess)
        y, x = np.nonzero(mask)
        excess = image[mask] - baseline
        for index in members:
            height = image[rows[index], columns[index]] - baseline
            is_raised = height - table[AMPLITUDE, index] * gain > min_excess / 2
            if not (is_raised or table[INTENSITY, index] * gain > 1.5 * unit_intensity):
                continue
            gaps = np.abs([rows[members] - rows[index], columns[members] - columns[index]])
            near = members[gaps.max(axis=0) <= 2 * radius]
            near = np.sort(near[np.argsort(abs(near - index), kind="stable")][: MAX_NEIGHBORS + 1])
            distances = (y - rows[near, None]) ** 2 + (x - columns[near, None]) ** 2
            own = distances[near == index][0]
            is_signal = (own <= 9 * sigma * sigma) | ((excess > min_excess) & (own <= radius**2))
            pixels = excess[is_signal & (near[distances.argmin(axis=0)] == index)]
            area = np.count_nonzero(2 * pixels >= max(height, unit_amplitude))
            is_large = pixels.sum() >= 3 * unit_intensity and area >= 8 * sigma * sigma
            if is_large or (is_raised and len(near) > 1 and pixels.sum() >= 1.5 * unit_intensity):
                table[CLUSTER, index], table[COPIES, index] = 1, pixels.sum() / unit_intensity
    return table
