"""Section 2 E of Gonzalez et al.: the features of 3 x 3 windows, and the fuzzy rules."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from cpu_reference.intrinsics import Array


def compute_cooccurrence(levels: Array) -> Array:
    """Return float32 contrast, energy and mean, with shape (3, *levels.shape).

    Each pair adds 1/6 to one cell p(i, j), so a sum over cells is a mean over pairs.
    """
    padded = np.pad(levels.astype(int), ((0, 0), (1, 1), (1, 1)), mode="edge")
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    features = []
    for lines in windows, windows.swapaxes(-1, -2):
        i, j = (part.reshape(*levels.shape, 6) for part in (lines[..., :-1], lines[..., 1:]))
        same_cell = (i[..., None] == i[..., None, :]) & (j[..., None] == j[..., None, :])
        contrast, energy, mean = (i - j) ** 2, same_cell.mean(axis=-1), (i + j) / 2
        features.append(np.mean([contrast, energy, mean], axis=-1))
    return np.mean(features, axis=0).astype(np.float32)


def apply_fuzzy_rules(
    features: Array, fuzzy_sets: Array, joint: bool, max_squared_distance: float
) -> Array:
    """Return float32 values from 0 (background) to 255 (object), by centroid defuzzification.

    The outputs are singletons at 255 and 0, so the centroid is 255 o / (o + b). Strengths are
    kept as logarithms, since both may underflow.
    """
    centre, width = np.moveaxis(fuzzy_sets, 2, 0)[..., None, None, None]
    memberships = -0.5 * ((features - centre) / width) ** 2
    is_object, is_background = memberships.sum(axis=1) if joint else memberships.max(axis=1)
    return (255 * expit(is_object - np.maximum(is_background, -max_squared_distance / 2))).astype(
        np.float32
    )
