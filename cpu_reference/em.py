"""Sections 2 and 3 of Restif (2006): the histogram model, its EM and its thresholds.

A model is an array with the row (A_b, I_b, sigma_b, 0), then a row (A_i, I_i, sigma_i, alpha_i)
for each nucleus Gaussian. Intensities are bin numbers.
"""

import numpy as np

from cpu_reference.intrinsics import Array

GLOW_EPSILON = 0.1  # Eq. 10
MIN_SIGMA_BINS = 0.5
MIN_AREA_PX = 1e-3
TAIL_SIGMAS = 8
ERROR_MARGIN = 1e-9
ORDER_MARGIN = 0.1


def evaluate_gaussian(intensity: Array, area: float, mean: float, sigma: float) -> Array:
    """Return Eqs. 1 and 2 at each `intensity`, in pixels per bin."""
    z = (intensity - mean) / sigma
    return np.where(
        abs(z) < TAIL_SIGMAS, area / (np.sqrt(2 * np.pi) * sigma) * np.exp(-z * z / 2), 0
    )


def evaluate_glow(intensity: Array, background: float, nucleus: Array) -> Array:
    """Return Eq. 6 for the model row `nucleus`. Its support is from I_b + 1 up to I_0."""
    area, mean, sigma, alpha = nucleus
    contrast, boundary_contrast = intensity - background, mean - 2 * sigma - background
    in_support = (contrast >= 1) & (contrast < boundary_contrast)
    density = np.zeros(len(intensity))
    density[in_support] = (
        2
        * area
        * alpha**2
        / contrast[in_support]
        * np.log(boundary_contrast / contrast[in_support])
    )
    return density


def evaluate_components(intensity: Array, model: Array) -> Array:
    """Return the terms of Eq. 7 as (2 n + 1, n_bins) rows: NIB, every N_i, every IB_i."""
    gaussians = [evaluate_gaussian(intensity, *row[:3]) for row in model]
    return np.array(gaussians + [evaluate_glow(intensity, model[0, 1], row) for row in model[1:]])


def initialize_proportions(bin_count: int, n: int, fit_background: bool) -> Array:
    """Return Table 1 for order `n`, each column normalised. A region has no part for NIB."""
    part = (
        np.arange(bin_count) * (n + 2) // bin_count
        if fit_background
        else np.arange(bin_count) * (n + 1) // bin_count + 1
    )
    nib = np.select([part == 0, part == 1], [0.9, 0.1]) * fit_background
    nuclei = [np.where(part == i + 1, 0.9 / n, 0) for i in range(1, n + 1)]
    glows = [np.where(part == 1, 0.9 / n, 0.1 / n)] * n
    table = np.array([nib, *nuclei, *glows])
    return np.asarray(table / table.sum(axis=0))


def fit_gaussian(intensity: Array, counts: Array) -> tuple[float, float, float]:
    """Return area, mean and sigma by Eq. 9, with the division by A_i that the paper omits."""
    area = counts.sum()
    if area < MIN_AREA_PX:
        return 0, 0, MIN_SIGMA_BINS
    mean = counts @ intensity / area
    return area, mean, max(np.sqrt(counts @ (intensity - mean) ** 2 / area), MIN_SIGMA_BINS)


def fit_glow_extent(intensity: Array, counts: Array, background: float, nucleus: Array) -> float:
    """Return alpha by Eq. 10. Where the histogram starts above I_epsilon, epsilon is raised."""
    area, mean, sigma, _ = nucleus
    contrast, boundary_contrast = intensity - background, mean - 2 * sigma - background
    min_contrast = max(GLOW_EPSILON * boundary_contrast, contrast[0] - 0.5, 1)
    if area == 0 or boundary_contrast <= min_contrast + 1:
        return 0
    total = counts[(contrast >= min_contrast) & (contrast < boundary_contrast)].sum()
    return float(np.sqrt(total / area) / abs(np.log(min_contrast / boundary_contrast)))


def run_m_step(intensity: Array, counts: Array, background: float | None) -> Array:
    """Return the model for `counts`, by component by bin. A given `background` fixes I_b."""
    n = len(counts) // 2
    model = np.array([(*fit_gaussian(intensity, row), 0.0) for row in counts[: n + 1]])
    if background is not None:
        model[0, 1] = background
    for i in range(1, n + 1):
        model[i, 3] = fit_glow_extent(intensity, counts[n + i], model[0, 1], model[i])
    return model


def fit_order(
    histogram: Array, background: float | None, n: int, iterations: int
) -> tuple[float, Array]:
    """Run lines 2 to 7 of Algorithm 1 for order `n`. Return the lowest error and its model."""
    occupied = np.flatnonzero(histogram[:-1])  # the top bin is saturated
    intensity = np.arange(occupied[0], occupied[-1] + 1) if len(occupied) else np.arange(1)
    h = histogram[intensity]
    proportions = initialize_proportions(len(h), n, fit_background=background is None)
    best = np.inf, np.empty(0)
    for _ in range(iterations):
        model = run_m_step(intensity, proportions * h, background)
        terms = evaluate_components(intensity, model)
        h_model = terms.sum(axis=0)
        proportions = terms / np.maximum(h_model, 1e-100)  # Eq. 8
        error = np.sum((1 - h_model[h > 0] / h[h > 0]) ** 2)
        if error < best[0] * (1 - ERROR_MARGIN):
            best = error, model
    return best


def fit_models(
    histograms: Array, backgrounds: Array, fit_background: bool, max_order: int, iterations: int
) -> Array:
    """Return (n_histograms, max_order + 1, 4) float64 models, by Algorithm 1.

    A higher order is chosen only if it lowers the error by the fraction `ORDER_MARGIN`.
    """
    models = np.zeros((len(histograms), max_order + 1, 4))
    for histogram, background, best in zip(histograms, backgrounds, models, strict=True):
        min_error = np.inf
        for n in range(1, max_order + 1):
            error, model = fit_order(
                histogram, None if fit_background else background, n, iterations
            )
            if error < min_error * (1 - ORDER_MARGIN):
                min_error, best[: n + 1] = error, model
    return models


def evaluate_log_gaussian(intensity: Array, area: float, mean: float, sigma: float) -> Array:
    return np.log(area / (np.sqrt(2 * np.pi) * sigma)) - ((intensity - mean) / sigma) ** 2 / 2


def _compute_thresholds(model: Array) -> tuple[int, int]:
    """Compare components as logarithms, so that no threshold depends on underflow in a tail."""
    nuclei = model[1:][model[1:, 0] > 0]
    if not len(nuclei):
        return -1, -1
    inner = int(nuclei[:, 1].min() + 1e-6)
    intensity = np.arange(inner + 1)
    area, background, sigma, _ = model[0]
    is_background = np.ones(inner + 1, bool)
    with np.errstate(divide="ignore"):
        nib = evaluate_log_gaussian(intensity, area, background, sigma)
        for nucleus in nuclei:
            n_i = evaluate_log_gaussian(intensity, *nucleus[:3])
            is_background &= (
                np.maximum(nib, np.log(evaluate_glow(intensity, background, nucleus))) >= n_i
            )
    return int(intensity[is_background].max(initial=-1)), inner


def compute_model_thresholds(models: Array) -> Array:
    """Return (n_models, 2) int32 bins: theta global (local, for a region) and theta inner."""
    return np.array([_compute_thresholds(model) for model in models], np.int32).reshape(-1, 2)
