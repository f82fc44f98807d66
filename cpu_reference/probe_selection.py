"""The tests that a peak must pass to be a probe, and the table of probes."""

from typing import Any

import numpy as np

from cpu_reference.intrinsics import Array


def _is_clipped(values: Array, saturation_level: float) -> Array:
    return np.asarray(np.abs(values - saturation_level) <= 1e-6 * abs(saturation_level))


def center_peaks(
    peaks: Array, features: Array, clutter: Array, width: int, saturation_level: float
) -> Array:
    """Return (n_peaks, 2) int32: the flat index at which to measure, and 1 for a plateau."""
    height, *_, value, dy, dx, span = features
    is_strong = height > 30 * clutter[peaks[:, 1]].astype(np.float64)
    is_plateau = (span >= 3) & (is_strong | _is_clipped(value, saturation_level))
    indices = peaks[:, 0] + is_plateau * (np.floor(dy) * width + np.floor(dx))
    return np.column_stack([indices, is_plateau]).astype(np.int32)


def select_probes(
    values: Array,
    band: Array,
    other_band: Array,
    peaks: Array,
    centers: Array,
    features: Array,
    measures: Array,
    regions: Array,
    sigma_curve: Array,
    rule: Any,
) -> tuple[Array, Array, Array]:
    """Return each peak's image index, the (10, n_peaks) table of probes, and which are kept."""
    height, dy, dx, drop, roundness, sharpness, falls, roughness, clipped_fraction = features[:9]
    plateau_value, plateau_dy, plateau_dx, _ = features[9:]
    total, amplitude, area, _, shoulder, maximum_count, coverage = measures
    clutter, quietest, _, threshold = regions[:, peaks[:, 1]].astype(np.float64)
    n, y, x = np.unravel_index(peaks[:, 0], band.shape)
    sigma = np.interp(sharpness, np.linspace(0, 2, len(sigma_curve)), sigma_curve)
    white_noise = rule.noise_per_roughness * roughness

    is_plateau = centers[:, 1] > 0
    is_dome = (roundness > 0.15) & (falls >= 6) & (drop > 0.6 * rule.significance * clutter)
    is_dome &= ~is_plateau
    _, first_on_plateau = np.unique(centers[is_plateau, 0], return_index=True)
    is_dome[np.flatnonzero(is_plateau)[first_on_plateau]] = True
    is_grainy = white_noise > np.where(height >= 15 * white_noise, 8.0, 2.8) * quietest
    is_clump = (maximum_count >= 4) & (roughness > 0.3 * amplitude) & is_grainy
    is_kept = (
        is_dome
        & ~is_clump
        & ~np.isnan(values[n, (y + plateau_dy).astype(int), (x + plateau_dx).astype(int)])
        & (height >= other_band[n, y, x])
        & (height > min(4.7, rule.significance) * white_noise / np.sqrt(1 - clipped_fraction))
        & (amplitude >= np.maximum(rule.min_amplitude, rule.amplitude_per_response * threshold))
        & (shoulder > 0.18 * amplitude)
        & (rule.min_sigma <= sigma)
        & (sigma <= rule.max_sigma)
    )
    table = [
        y + np.where(is_plateau, plateau_dy, dy),
        x + np.where(is_plateau, plateau_dx, dx),
        area,
        total / (0.975 * np.maximum(coverage, 0.25) * rule.gain),
        amplitude / rule.gain,
        is_plateau | _is_clipped(plateau_value, rule.saturation_level),
        height / clutter,
        sigma,
        np.zeros(len(peaks)),
        np.ones(len(peaks)),
    ]
    return n.astype(np.int32), np.array(table, np.float64), is_kept
