"""Each nucleus's threshold, from its features and from the model of its histogram."""

import numpy as np

from cpu_reference.intrinsics import Array
from cpu_reference.selection import (
    AREA,
    BRIGHTNESS,
    ELONGATION,
    HAZE,
    MEAN,
    RIM,
    SCORE,
    VARIATION,
)

BINS_PER_MEAN = 9.6


def list_nuclei(
    features: Array, numbers: Array, roots: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return each basin's int32 nucleus or 0, and each nucleus's int32 basin and its binning."""
    is_nucleus = features[:, SCORE] > 0
    width = features[is_nucleus, MEAN] / BINS_PER_MEAN
    binning = np.stack([-width / 2, 1 / width], axis=1).astype(np.float32)
    return (numbers * is_nucleus)[roots], np.flatnonzero(is_nucleus).astype(np.int32), binning


def compute_outline_terms(features: Array, models: Array) -> Array:
    """Return the (nucleus, 9) terms that the weights score."""
    f, (_, mean, sigma, _) = features.T, models[:, 1].T
    top = np.log(np.maximum((mean + 2 * sigma) / BINS_PER_MEAN, 1))
    softness = f[RIM] - np.maximum(np.log(np.sqrt(f[AREA] / np.pi)) - 1.2, 1.05)
    dome = np.maximum(top - 0.34, 0) * np.maximum(softness, 0)
    brightness = np.clip(f[BRIGHTNESS], -0.7, 1.4)
    terms = np.ones(len(top)), brightness, top, f[RIM], dome, *f[[HAZE, VARIATION, ELONGATION]]
    return np.stack([*terms, np.maximum(f[RIM] - 1.3, 0)], axis=1)


def compute_outline_thresholds(
    features: Array, rows: Array, models: Array, weights: Array
) -> Array:
    """Return the float32 threshold of each nucleus from 1, after 1e30 for no nucleus."""
    fractions = np.exp(compute_outline_terms(features[rows], models) @ weights)
    return np.append(1e30, features[rows, MEAN] * fractions).astype(np.float32)
