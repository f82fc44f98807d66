"""Expansion of labels into the background."""

import math
from itertools import product

import numpy as np

from cpu_reference.intrinsics import Array


def expand_labels(labels: Array, max_square: int) -> Array:
    """Give each pixel the nearest label within a squared distance. Ties go by raster order."""
    reach, (_, height, width) = math.isqrt(max_square), labels.shape
    padded = np.pad(labels, ((0, 0), (reach, reach), (reach, reach)))
    offsets = product(range(-reach, reach + 1), repeat=2)
    expanded = np.zeros_like(labels)
    for square, dy, dx in sorted((dy**2 + dx**2, dy, dx) for dy, dx in offsets):
        if square <= max_square:
            shifted = padded[:, reach + dy :, reach + dx :][:, :height, :width]
            expanded = np.where(expanded == 0, shifted, expanded)
    return expanded
