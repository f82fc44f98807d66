"""The tests that a peak must pass to be a probe, and the table of probes."""

from typing import NamedTuple

import numpy as np

from gpu_seg.kernels import photometry
from gpu_seg.kernels.clutter import CLUTTER, QUIETEST, THRESHOLD
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    f64,
    fabs,
    first_item,
    i64,
    item_step,
    rawkernel,
    rawkernel_helper,
    sqrt,
    unravel_index,
)
from gpu_seg.kernels.peaks import (
    CLIPPED,
    DROP,
    FALLS,
    HEIGHT,
    MAX_PLATEAU_RADIUS_PX,
    OFFSET_X,
    OFFSET_Y,
    PLATEAU,
    PLATEAU_SPAN,
    PLATEAU_X,
    PLATEAU_Y,
    ROUGHNESS,
    ROUNDNESS,
    SHARPNESS,
)

ROWS = 10
Y, X, AREA, INTENSITY, AMPLITUDE, SATURATED, SIGNIFICANCE, SIGMA, CLUSTER, COPIES = range(ROWS)
"""Rows of a probe table."""

APERTURE_FRACTION = 0.975  # of a Gaussian's integral: the aperture's part less the annulus's
WHITE_NOISE_SIGNIFICANCE = 4.7  # guards regions too small for a steady measure of clutter
MIN_DROP_FRACTION = 0.6  # of the significance cut; along an edge only clutter makes a drop
MIN_ROUNDNESS = 0.15
MIN_FALLS = 6  # of 8, as in the paper; the rim of a bright nucleus falls on only five sides
MIN_SHOULDER = 0.18  # of the amplitude; a hot pixel has none
CLUMP_MAXIMA = 4  # a clump of unbound probe has many raw maxima
CLUMP_GRAIN = 0.3  # roughness over amplitude
CLUMP_ROUGHNESS = 2.8  # the white noise that its roughness implies, over the quietest clutter
CLUMP_SIGNIFICANCE = 15.0  # against that white noise; a wide probe in shot noise exceeds it
STRONG_CLUMP_ROUGHNESS = 8.0  # replaces CLUMP_ROUGHNESS for such a peak
PLATEAU_SPAN_PX = 3
PLATEAU_SIGNIFICANCE = 30.0  # equal pixels this significant were clipped, whatever their value

_TOTAL, _AMPLITUDE, _AREA = photometry.TOTAL, photometry.AMPLITUDE, photometry.AREA
_SHOULDER, _MAXIMA, _COVERAGE = photometry.SHOULDER, photometry.MAXIMA, photometry.COVERAGE


class SelectionRule(NamedTuple):
    """The inputs of `select_probes`. Intensities are normalised."""

    significance: float
    noise_per_roughness: float
    """The sigma of band-passed white noise over its mean roughness."""
    amplitude_per_response: float
    """The least amplitude, over the threshold of the peak's region."""
    min_amplitude: float
    min_sigma: float
    max_sigma: float
    saturation_level: float
    gain: float
    """Normalised units for each unit of the file."""


@rawkernel_helper
def _is_clipped(features: Array, index: int, saturation_level: float) -> bool:
    return bool(fabs(features[PLATEAU, index] - saturation_level) <= 1e-6 * fabs(saturation_level))


@rawkernel
def _center_peaks(
    peaks: Array,
    features: Array,
    clutter: Array,
    width: int,
    saturation_level: float,
    centers: Array,
) -> None:
    for index in range(first_item(), peaks.shape[0], item_step()):
        is_strong = features[HEIGHT, index] > f64(PLATEAU_SIGNIFICANCE) * f64(
            clutter[peaks[index, 1]]
        )
        is_plateau = features[PLATEAU_SPAN, index] >= PLATEAU_SPAN_PX and (
            is_strong or _is_clipped(features, index, saturation_level)
        )
        y, x = i64(peaks[index, 0]) // width, i64(peaks[index, 0]) % width
        if is_plateau:
            y, x = (
                i64(f64(y) + features[PLATEAU_Y, index]),
                i64(f64(x) + features[PLATEAU_X, index]),
            )
        centers[index, 0] = y * width + x
        centers[index, 1] = i64(is_plateau)


def center_peaks(
    device: Device,
    peaks: Array,
    features: Array,
    clutter: Array,
    width: int,
    saturation_level: float,
) -> Array:
    """Return (n_peaks, 2) int32: the flat index at which to measure, and 1 for a clipped plateau.

    `features` comes from `describe_peaks`, `clutter` has an entry for each region, and `width`
    is that of the images. A peak on a plateau moves to its centre.
    """
    centers = device.empty(peaks.shape, np.int32)
    arguments = peaks, features, clutter, width, saturation_level, centers
    device.launch_per_item(_center_peaks, peaks.shape[0], *arguments)
    return centers


@rawkernel_helper
def _is_duplicate(peaks: Array, centers: Array, index: int, width: int) -> bool:
    """Return whether an earlier peak has led to the centre of the same plateau."""
    first = i64(centers[index, 0]) - (MAX_PLATEAU_RADIUS_PX + 2) * width
    other, is_found = index - 1, False
    while other >= 0 and peaks[other, 0] >= first and not is_found:
        is_found = centers[other, 1] > 0 and centers[other, 0] == centers[index, 0]
        other -= 1
    return is_found


@rawkernel_helper
def _interpolate(curve: Array, position: float) -> float:
    """Return `curve`, whose entries lie evenly from 0 to 1, at `position`."""
    last = i64(curve.shape[0]) - 1
    scaled = min(max(position, f64(0.0)), f64(1.0)) * f64(last)
    k = min(i64(scaled), last - 1)
    return f64(curve[k] + (curve[k + 1] - curve[k]) * (scaled - f64(k)))


@rawkernel
def _select_probes(
    values: Array,
    band: Array,
    other_band: Array,
    peaks: Array,
    centers: Array,
    features: Array,
    measures: Array,
    regions: Array,
    sigma_curve: Array,
    significance: float,
    noise_per_roughness: float,
    amplitude_per_response: float,
    min_amplitude: float,
    min_sigma: float,
    max_sigma: float,
    saturation_level: float,
    gain: float,
    tiles: Array,
    table: Array,
    is_kept: Array,
) -> None:
    for index in range(first_item(), peaks.shape[0], item_step()):
        n, y, x = unravel_index(band, peaks[index, 0])
        region, is_plateau = peaks[index, 1], centers[index, 1] > 0
        height, amplitude = features[HEIGHT, index], measures[_AMPLITUDE, index]
        clutter = f64(regions[CLUTTER, region])
        sigma = _interpolate(sigma_curve, features[SHARPNESS, index] / 2)
        white_noise = noise_per_roughness * features[ROUGHNESS, index]
        is_strong = height >= f64(CLUMP_SIGNIFICANCE) * white_noise
        max_ratio = f64(STRONG_CLUMP_ROUGHNESS) if is_strong else f64(CLUMP_ROUGHNESS)
        is_clump = (
            measures[_MAXIMA, index] >= CLUMP_MAXIMA
            and features[ROUGHNESS, index] > f64(CLUMP_GRAIN) * amplitude
            and white_noise > max_ratio * f64(regions[QUIETEST, region])
        )
        # Noise that is clipped from below has a longer upper tail than its roughness shows.
        white_noise /= sqrt(1 - features[CLIPPED, index])
        is_dome = (
            features[ROUNDNESS, index] > f64(MIN_ROUNDNESS)
            and features[FALLS, index] >= MIN_FALLS
            and features[DROP, index] > f64(MIN_DROP_FRACTION) * significance * clutter
        )
        if is_plateau:
            is_dome = not _is_duplicate(peaks, centers, index, i64(band.shape[2]))
        # The flank of a spot outside the mask has its highest pixel out there.
        top_y, top_x = f64(y) + features[PLATEAU_Y, index], f64(x) + features[PLATEAU_X, index]
        is_kept[index] = (
            is_dome
            and fabs(values[n, i64(top_y), i64(top_x)]) >= 0
            and not is_clump
            and height >= f64(other_band[n, y, x])
            and height > min(f64(WHITE_NOISE_SIGNIFICANCE), significance) * white_noise
            and amplitude
            >= max(min_amplitude, amplitude_per_response * f64(regions[THRESHOLD, region]))
            and measures[_SHOULDER, index] > f64(MIN_SHOULDER) * amplitude
            and sigma >= min_sigma
            and sigma <= max_sigma
        )
        tiles[index] = n
        table[Y, index] = f64(y) + features[PLATEAU_Y if is_plateau else OFFSET_Y, index]
        table[X, index] = f64(x) + features[PLATEAU_X if is_plateau else OFFSET_X, index]
        table[AREA, index] = measures[_AREA, index]
        fraction = f64(APERTURE_FRACTION) * max(measures[_COVERAGE, index], f64(0.25))
        table[INTENSITY, index] = measures[_TOTAL, index] / (fraction * gain)
        table[AMPLITUDE, index] = amplitude / gain
        table[SATURATED, index] = f64(is_plateau or _is_clipped(features, index, saturation_level))
        table[SIGNIFICANCE, index] = height / clutter
        table[SIGMA, index] = sigma
        table[CLUSTER, index] = f64(0.0)
        table[COPIES, index] = f64(1.0)


def select_probes(
    device: Device,
    values: Array,
    band: Array,
    other_band: Array,
    peaks: Array,
    centers: Array,
    features: Array,
    measures: Array,
    regions: Array,
    sigma_curve: Array,
    rule: SelectionRule,
) -> tuple[Array, Array, Array]:
    """Return each peak's int32 image index, the (10, n_peaks) float64 table, and a boolean mask.

    `band` is the band-pass of `values`, which is NaN outside the mask. A peak must be at least as
    high as `other_band`, which is that of another scale or `band` itself. `centers`, `features`,
    `measures` and `regions` come from `center_peaks`, `describe_peaks`, `measure_probes` and
    `compute_probe_thresholds`. `sigma_curve` has the sigma in px for evenly spaced values of the
    sharpness, from 0 to 2.
    """
    count = peaks.shape[0]
    tiles, is_kept = device.empty(count, np.int32), device.empty(count, np.bool_)
    table = device.empty((ROWS, count), np.float64)
    inputs = values, band, other_band, peaks, centers, features, measures, regions, sigma_curve
    device.launch_per_item(_select_probes, count, *inputs, *map(float, rule), tiles, table, is_kept)
    return tiles, table, is_kept
