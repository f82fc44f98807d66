"""The final outlines of nuclei, from their seed regions."""

import numpy as np

from cpu_reference.intrinsics import Array, sharpen


def threshold_nuclei(
    basins: Array,
    spans: Array,
    parent_indices: Array,
    elevation: Array,
    seed_height: int,
    values: Array,
    blurred: Array,
    sharpening: float,
    nuclei: Array,
    thresholds: Array,
) -> Array:
    """Return labels, grown from the seed pixels down each path of ascent above the threshold.

    `nuclei` maps basins to labels, and `thresholds` has a value for each label.
    """
    labels = nuclei[basins]
    above_threshold = (basins > 0) & (sharpen(values, blurred, sharpening) > thresholds[labels])
    kept = elevation >= seed_height
    while (added := ~kept & above_threshold & kept.ravel()[parent_indices]).any():
        kept |= added
    return np.asarray(labels * kept)


def upsample_labels(
    labels: Array,
    values: Array,
    blurred: Array,
    sharpening: float,
    thresholds: Array,
    factor: int,
    shape: tuple[int, int, int],
) -> Array:
    """Interpolate the margin above the threshold. Where it is positive, take the nearest label."""
    _, height, width = labels.shape
    (row, down), (column, right) = (
        np.divmod(2 * index + 1 - factor, 2 * factor) for index in np.indices(shape[1:])
    )
    offsets = (0, 0), (0, 1), (1, 0), (1, 1)
    corners = [
        (slice(None), np.clip(row + dy, 0, height - 1), np.clip(column + dx, 0, width - 1))
        for dy, dx in offsets
    ]
    weights = np.array(
        [
            (down if dy else 2 * factor - down) * (right if dx else 2 * factor - right)
            for dy, dx in offsets
        ]
    )[:, None]
    corner_labels = np.array([labels[corner] for corner in corners])
    corner_values = np.array([sharpen(values, blurred, sharpening)[corner] for corner in corners])

    has_label = corner_labels.any(axis=0)
    threshold = np.where(has_label, thresholds[corner_labels.max(axis=0)], 0)
    margin, min_margin = corner_values - threshold, 0.1 * threshold.astype(np.float64)
    margin = np.where(
        corner_labels > 0, np.maximum(margin, min_margin), np.minimum(margin, -min_margin)
    )
    nearest = np.argmax(np.where(corner_labels > 0, weights, -1), axis=0)
    inside = (weights * margin).sum(axis=0) > 0
    return np.asarray(np.take_along_axis(corner_labels, nearest[None], axis=0)[0] * inside)
