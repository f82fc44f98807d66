"""Aperture photometry of probes."""

import numpy as np

from cpu_reference.intrinsics import (
    NEIGHBORS_4,
    Array,
    compute_nanmean,
    find_highest_neighbor,
    find_local_maxima,
    get_window,
    unravel_indices,
)

ANNULUS_PX = 2


def _compute_clipped_mean(annulus: Array) -> float:
    """Twice, exclude values 2.5 sigmas above the mean. Sigma comes from those below the first."""
    background = compute_nanmean(annulus)
    sigma = np.sqrt(compute_nanmean((background - annulus[annulus < background]) ** 2))
    for _ in range(2):
        background = compute_nanmean(annulus[annulus <= background + 2.5 * sigma + 1e-9])
    return background


def measure_probes(values: Array, peaks: Array, radius: float) -> Array:
    """Return (7, n_peaks) float64 measures, in an aperture of `radius` px.

    The rows are total intensity, amplitude, area, peak value, mean amplitude of the 4-neighbors,
    the count of local maxima above half the amplitude, and the Gaussian-weighted fraction of the
    aperture that is not NaN.
    """
    margin = int(2 * radius + ANNULUS_PX)
    padded = np.pad(values, ((0, 0), (margin, margin), (margin, margin)), constant_values=np.nan)
    filled = np.nan_to_num(padded, nan=-np.inf)
    maxima = find_local_maxima(filled)
    squared_distance = ((np.indices((2 * margin + 1, 2 * margin + 1)) - margin) ** 2).sum(axis=0)
    aperture = squared_distance <= radius * radius
    weights = np.exp(-4.5 * squared_distance[aperture] / radius**2)
    rows = []
    for n, y, x in unravel_indices(peaks, values.shape):
        box = get_window(y + margin, x + margin, margin)
        patch = padded[n][box].astype(np.float64)
        background = _compute_clipped_mean(
            patch[~aperture & (squared_distance <= (radius + ANNULUS_PX) ** 2)]
        )
        top_y, top_x = find_highest_neighbor(filled[n], y + margin, x + margin)
        top = float(padded[n, top_y, top_x])
        above_half_maximum = 2 * patch >= top + background
        rows.append(
            [
                np.nansum(patch[aperture] - background),
                top - background,
                np.count_nonzero(above_half_maximum & aperture),
                top,
                compute_nanmean(
                    np.array(
                        [padded[n, top_y + dy, top_x + dx] for dy, dx in NEIGHBORS_4], np.float64
                    )
                    - background
                ),
                np.count_nonzero(
                    above_half_maximum & maxima[n][box] & (squared_distance <= (1.3 * radius) ** 2)
                ),
                np.average(~np.isnan(patch[aperture]), weights=weights),
            ]
        )
    return np.array(rows, np.float64).reshape(-1, 7).T
