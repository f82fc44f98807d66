"""Restif's histogram model and its EM: one warp for each histogram and model order.

Intensities are bin numbers. A model of order n has 2 n + 1 components: the background (NIB),
then a nucleus Gaussian (N_i) and its glow (IB_i) for each i. It is stored as a row for the
background and one for each nucleus, with the columns below. `docs/methods.md` says where this
departs from the printed equations.
"""

import math

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    exp,
    f64,
    first_item,
    first_lane,
    first_warp,
    i64,
    item_step,
    lane_step,
    log,
    rawkernel,
    rawkernel_helper,
    rawkernel_reduction,
    sqrt,
    u64,
    warp_step,
    warp_sum,
)

AREA, MEAN, SIGMA, ALPHA = range(4)
"""Columns of a model: the paper's A, I, sigma and alpha."""
PARAMETER_COUNT = 4

MIN_SIGMA_BINS = 0.5
MIN_AREA_PX = 1e-3
TAIL_SIGMAS = 8.0  # a Gaussian is zero beyond this, well before either compiler underflows
GLOW_EPSILON = 0.1  # Eq. 10
ERROR_MARGIN = 1e-9  # an iterate must beat the best so far by this fraction of its error
ORDER_MARGIN = 0.1  # and a higher order must beat a lower one by this fraction
SQRT_TWO_PI = math.sqrt(2 * math.pi)
MIN_DENSITY = 1e-100
INITIAL_ERROR = 1e300


@rawkernel_helper
def _find_occupied_range(counts: Array) -> tuple[int, int]:
    """Return the first and last nonempty bins, excluding the saturated top bin."""
    low = i64(0)
    high = i64(counts.shape[0] - 2)
    while high > 0 and counts[high] == 0:
        high -= 1
    while low < high and counts[low] == 0:
        low += 1
    return low, high


@rawkernel_helper
def _initialize_proportions(
    counts: Array, density: Array, weight: Array, order: int, fit_background: bool
) -> None:
    """Write Table 1's proportions to `density`, and the counts over their sum to `weight`."""
    low, high = _find_occupied_range(counts)
    skipped = i64(0) if fit_background else i64(1)
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        part = (intensity - low) * (order + 2 - skipped) // (high - low + 1) + skipped
        total = f64(0.0)
        if fit_background and part < 2:
            total = f64(0.9) if part == 0 else f64(0.1)
        density[0, intensity] = total
        for i in range(1, order + 1):
            density[2 * i - 1, intensity] = f64(0.9) / f64(order) if i == part - 1 else f64(0.0)
            density[2 * i, intensity] = (f64(0.9) if part == 1 else f64(0.1)) / f64(order)
            total += density[2 * i - 1, intensity] + density[2 * i, intensity]
        weight[intensity] = f64(counts[intensity]) / total


@rawkernel_helper
def _evaluate_gaussian(
    density: Array, low: int, high: int, area: float, mean: float, sigma: float
) -> None:
    """Write a Gaussian to the bins `low` to `high` of `density`, by a recurrence without `exp`."""
    half_width = f64(TAIL_SIGMAS) * sigma
    start = low + first_lane()
    while start <= high and f64(start) <= mean - half_width:
        start += lane_step()
    z = (f64(start) - mean) / sigma
    step = f64(lane_step()) / sigma
    value = area / (f64(SQRT_TWO_PI) * sigma) * exp(-z * z / 2)
    ratio = exp(min(-z * step - step * step / 2, f64(TAIL_SIGMAS * TAIL_SIGMAS)))
    ratio_step = exp(-step * step)
    for intensity in range(start, high + 1, lane_step()):
        if f64(intensity) >= mean + half_width:
            break
        density[u64(intensity)] = value
        value *= ratio
        ratio *= ratio_step


@rawkernel_reduction
def _refit_gaussian(
    density: Array, weight: Array, low: int, high: int
) -> tuple[float, float, float]:
    """Return area, mean and sigma by Eq. 9, and overwrite `density` with Eq. 1 or 2."""
    area = f64(0.0)
    first_moment = f64(0.0)
    second_moment = f64(0.0)
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        pixel_count = density[u64(intensity)] * weight[u64(intensity)]
        area += pixel_count
        first_moment += pixel_count * f64(intensity)
        second_moment += pixel_count * f64(intensity) * f64(intensity)
        density[u64(intensity)] = f64(0.0)
    area = warp_sum(area)
    first_moment = warp_sum(first_moment)
    second_moment = warp_sum(second_moment)
    mean = f64(0.0)
    sigma = f64(MIN_SIGMA_BINS)
    if area < f64(MIN_AREA_PX):
        area = f64(0.0)
    else:
        mean = first_moment / area
        sigma = sqrt(max(second_moment / area - mean * mean, sigma * sigma))
    _evaluate_gaussian(density, low, high, area, mean, sigma)
    return area, mean, sigma


@rawkernel_helper
def _evaluate_glow(area: float, alpha: float, contrast: float, boundary_contrast: float) -> float:
    """Return Eq. 6. `contrast` is I - I_b and `boundary_contrast` is I_0 - I_b, in bins."""
    if contrast < 1 or contrast >= boundary_contrast:
        return f64(0.0)
    return f64(2.0) * area * alpha * alpha / contrast * log(boundary_contrast / contrast)


@rawkernel_helper
def _tabulate_contrasts(contrasts: Array, low: int, high: int, background: float) -> None:
    """Write 1 / (I - I_b) and log(I - I_b), which all glows share, to the rows of `contrasts`."""
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        contrast = f64(intensity) - background
        contrasts[0, intensity] = 1 / contrast if contrast >= 1 else f64(0.0)
        contrasts[1, intensity] = log(max(contrast, f64(1.0)))


@rawkernel_reduction
def _refit_glow(
    density: Array,
    weight: Array,
    contrasts: Array,
    low: int,
    high: int,
    background: float,
    area: float,
    boundary: float,
) -> float:
    """Return alpha by Eq. 10 over the occupied bins, and overwrite `density` with Eq. 6."""
    boundary_contrast = boundary - background
    min_contrast = max(
        f64(GLOW_EPSILON) * boundary_contrast, f64(low) - f64(0.5) - background, f64(1.0)
    )
    pixel_count = f64(0.0)
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        contrast = f64(intensity) - background
        in_support = (contrast >= min_contrast) & (contrast < boundary_contrast)
        pixel_count += density[u64(intensity)] * weight[u64(intensity)] * f64(in_support)
    pixel_count = warp_sum(pixel_count)
    alpha = f64(0.0)
    if area > 0 and boundary_contrast > min_contrast + 1:
        alpha = sqrt(pixel_count / area) / log(boundary_contrast / min_contrast)
    scale, boundary_log = 2 * area * alpha * alpha, log(max(boundary_contrast, f64(1.0)))
    inverses, logs = contrasts[0], contrasts[1]
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        falloff = boundary_log - logs[u64(intensity)]
        density[u64(intensity)] = (
            scale * inverses[u64(intensity)] * (falloff if falloff > 0 else f64(0.0))
        )
    return alpha


@rawkernel_reduction
def _run_e_step(
    counts: Array, density: Array, weight: Array, order: int, low: int, high: int
) -> float:
    """Write h(I) / h_model(I) for each bin to `weight`, and return Algorithm 1's error."""
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        weight[u64(intensity)] = density[0, u64(intensity)]
    for i in range(1, order + 1):
        nucleus, glow = density[2 * i - 1], density[2 * i]
        for intensity in range(low + first_lane(), high + 1, lane_step()):
            weight[u64(intensity)] += nucleus[u64(intensity)] + glow[u64(intensity)]
    error = f64(0.0)
    for intensity in range(low + first_lane(), high + 1, lane_step()):
        total, count = weight[u64(intensity)], f64(counts[u64(intensity)])
        weight[u64(intensity)] = count / (total if total > f64(MIN_DENSITY) else f64(MIN_DENSITY))
        residual = 1 - total / count if count > 0 else f64(0.0)
        error += residual * residual
    return warp_sum(error)


@rawkernel_helper
def _store_component(row: Array, area: float, mean: float, sigma: float, alpha: float) -> None:
    if first_lane() == 0:
        row[AREA] = area
        row[MEAN] = mean
        row[SIGMA] = sigma
        row[ALPHA] = alpha


@rawkernel
def _fit_orders(
    histograms: Array,
    backgrounds: Array,
    fit_background: bool,
    iterations: int,
    densities: Array,
    weights: Array,
    contrast_tables: Array,
    iterates: Array,
    models: Array,
    errors: Array,
) -> None:
    """Fit every order to every histogram, and keep each fit's best iterate.

    The arrays from `densities` to `iterates` are scratch, with a row for each warp. A lane
    reads only the scratch that it wrote, so the lanes need no barrier.
    """
    density = densities[first_warp()]
    weight = weights[first_warp()]
    contrasts = contrast_tables[first_warp()]
    iterate = iterates[first_warp()]
    max_order = errors.shape[1]
    for task in range(first_warp(), errors.size, warp_step()):
        index = task // max_order
        order = task % max_order + 1
        counts = histograms[index]
        low, high = _find_occupied_range(counts)
        _initialize_proportions(counts, density, weight, order, fit_background)
        min_error = f64(INITIAL_ERROR)
        for iteration in range(iterations):
            background = f64(backgrounds[index])
            _store_component(iterate[0], f64(0.0), background, f64(MIN_SIGMA_BINS), f64(0.0))
            if fit_background:
                area, background, sigma = _refit_gaussian(density[0], weight, low, high)
                _store_component(iterate[0], area, background, sigma, f64(0.0))
            if fit_background or iteration == 0:
                _tabulate_contrasts(contrasts, low, high, background)
            for i in range(1, order + 1):
                area, mean, sigma = _refit_gaussian(density[2 * i - 1], weight, low, high)
                boundary = mean - f64(2.0) * sigma
                alpha = _refit_glow(
                    density[2 * i], weight, contrasts, low, high, background, area, boundary
                )
                _store_component(iterate[i], area, mean, sigma, alpha)
            error = _run_e_step(counts, density, weight, order, low, high)
            if error < min_error * f64(1 - ERROR_MARGIN):
                min_error = error
                if first_lane() == 0:
                    errors[index, order - 1] = error
                    for i in range(order + 1):
                        for column in range(PARAMETER_COUNT):
                            models[index, order - 1, i, column] = iterate[i, column]


@rawkernel
def _choose_orders(models: Array, errors: Array, selected: Array) -> None:
    """Select the lowest order for each histogram, unless a higher one wins by `ORDER_MARGIN`."""
    for index in range(first_item(), errors.shape[0], item_step()):
        best = i64(0)
        for order in range(1, errors.shape[1]):
            if errors[index, order] < errors[index, best] * f64(1 - ORDER_MARGIN):
                best = order
        for i in range(selected.shape[1]):
            for column in range(PARAMETER_COUNT):
                selected[index, i, column] = models[index, best, i, column]


def fit_models(
    device: Device,
    histograms: Array,
    backgrounds: Array,
    fit_background: bool,
    max_order: int,
    iterations: int,
) -> Array:
    """Fit Algorithm 1 to each histogram, for model orders 1 to `max_order`.

    Parameters
    ----------
    histograms
        (n_histograms, n_bins) int32 counts. The top bin is treated as saturated, and ignored.
    backgrounds
        (n_histograms,) float64 I_b in bins. Used only if `fit_background` is false.
    fit_background
        True for a whole field. A region's histogram has no background component.
    iterations
        EM iterations for each order. The iterate with the lowest error is kept.

    Returns
    -------
    (n_histograms, max_order + 1, PARAMETER_COUNT) float64 models. Unused rows have area 0.
    """
    histogram_count, bin_count = histograms.shape
    warp_count = device.get_warp_count(histogram_count * max_order)
    scratch = (
        device.empty((warp_count, 2 * max_order + 1, bin_count), np.float64),
        device.empty((warp_count, bin_count), np.float64),
        device.empty((warp_count, 2, bin_count), np.float64),
        device.empty((warp_count, max_order + 1, PARAMETER_COUNT), np.float64),
    )
    models = device.zeros((histogram_count, max_order, max_order + 1, PARAMETER_COUNT), np.float64)
    errors = device.empty((histogram_count, max_order), np.float64)
    selected = device.empty((histogram_count, max_order + 1, PARAMETER_COUNT), np.float64)
    device.launch_per_warp(
        _fit_orders,
        warp_count,
        histograms,
        backgrounds,
        fit_background,
        iterations,
        *scratch,
        models,
        errors,
    )
    device.launch_per_item(_choose_orders, histogram_count, models, errors, selected)
    return selected


@rawkernel_helper
def _evaluate_log_gaussian(row: Array, intensity: float) -> float:
    z = (intensity - row[MEAN]) / row[SIGMA]
    return log(row[AREA] / (f64(SQRT_TWO_PI) * row[SIGMA])) - f64(0.5) * z * z


@rawkernel_helper
def _is_background(model: Array, intensity: float) -> bool:
    """Return whether NIB or IB_i exceeds N_i for every i. Logarithms avoid underflow in tails."""
    for i in range(1, model.shape[0]):
        if model[i, AREA] > 0:
            nucleus = _evaluate_log_gaussian(model[i], intensity)
            boundary_contrast = model[i, MEAN] - f64(2.0) * model[i, SIGMA] - model[0, MEAN]
            glow = _evaluate_glow(
                model[i, AREA], model[i, ALPHA], intensity - model[0, MEAN], boundary_contrast
            )
            under_glow = glow > 0 and log(glow) >= nucleus
            under_background = (
                model[0, AREA] > 0 and _evaluate_log_gaussian(model[0], intensity) >= nucleus
            )
            if not (under_glow or under_background):
                return False
    return True


@rawkernel
def _find_thresholds(models: Array, thresholds: Array) -> None:
    for index in range(first_item(), models.shape[0], item_step()):
        model = models[index]
        inner = i64(-1)
        for i in range(1, model.shape[0]):
            if model[i, AREA] > 0 and (inner < 0 or model[i, MEAN] < inner):
                inner = i64(model[i, MEAN] + f64(1e-6))
        intensity = inner
        while intensity >= 0 and not _is_background(model, f64(intensity)):
            intensity -= 1
        thresholds[index, 0] = intensity
        thresholds[index, 1] = inner


def compute_model_thresholds(device: Device, models: Array) -> Array:
    """Return (n_models, 2) int32 bins for the `models` of `fit_models`, or -1 where undefined.

    The columns are the last background bin (theta global or local), and theta inner.
    """
    thresholds = device.empty((models.shape[0], 2), np.int32)
    device.launch_per_item(_find_thresholds, models.shape[0], models, thresholds)
    return thresholds
