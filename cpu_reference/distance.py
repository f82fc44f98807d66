"""The capped Euclidean distance transform."""

import numpy as np
from scipy import ndimage

from cpu_reference.intrinsics import Array


def compute_distance_transform(mask: Array, max_distance: int) -> Array:
    """Return `mask` times the distance to the nearest pixel <= 0, at most `max_distance` px."""
    distances = [
        np.full(image.shape, max_distance) if image.all() else ndimage.distance_transform_edt(image)
        for image in mask > 0
    ]
    return np.minimum(distances, max_distance).astype(np.float32) * mask
