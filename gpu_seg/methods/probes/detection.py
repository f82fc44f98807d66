"""Detection at one scale, which the estimate and the tiles share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.clutter import CLUTTER, THRESHOLD, ThresholdRule
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.probe_selection import SelectionRule
from gpu_seg.methods.probes.filters import (
    WHITE_ROUGHNESS,
    ProbeFilter,
    get_probe_filter,
)

SIGNIFICANCE = 5.25
"""The least response of a probe, in sigmas of its region's clutter, where that is white noise."""
UNLIMITED_SIGMA_PX = 100.0  # above any that a filter can measure
MIN_RESPONSE_FRACTION = 0.3  # of a matching probe's, for a peak to meet a fixed amplitude


@dataclass(frozen=True)
class ProbeScale:
    """One population of signals. Responses are in normalised units, and sigmas in pixels."""

    sigma: float
    significance: float = SIGNIFICANCE
    speckle_significance: float = 0.0
    fraction: float = 0.0
    typical_response: float = 0.0
    """These four are as in `ThresholdRule`."""
    min_sigma: float = 0.0
    max_sigma: float = UNLIMITED_SIGMA_PX
    """Peaks outside these belong to another population."""


@dataclass(frozen=True)
class ProbeImages:
    """A batch of windows of one channel. The images are float32, in normalised units."""

    values: Array
    """Unmixed, and NaN outside the mask."""
    mixed: Array
    """As the camera recorded them."""
    labels: Array
    """int32, with 0 outside the mask. Without a mask it has no images."""
    label_count: int
    """Above every label if each is a nucleus of one window, and 0 if regions are blocks."""
    terms: Array | None
    """From `apply_mask`."""
    gain: float
    saturation_level: float
    min_noise: float
    """The least sigma of a pixel's noise, which rounding and compression can hide."""

    @classmethod
    def create(
        cls,
        backend: Backend,
        values: Array,
        mixed: Array,
        labels: Array | None,
        label_count: int,
        *levels: float,
    ) -> "ProbeImages":
        """Mask `values` with `labels`. `levels` are the last three fields."""
        if labels is None:
            return cls(values, mixed, backend.empty((0, 1, 1), np.int32), 0, None, *levels)
        masked, terms = backend.apply_mask(values, labels)
        return cls(masked, mixed, labels, label_count, terms, *levels)

    def compute_band(self, backend: Backend, probe_filter: ProbeFilter) -> Array:
        """Return the band-pass, to which nothing outside the mask contributes."""
        taps = probe_filter.fine_taps, probe_filter.broad_taps
        if self.terms is None:
            return backend.band_pass(self.values, *taps)
        fine, broad = (backend.blur(self.terms, each) for each in taps)
        return backend.subtract_normalized_blurs(fine, broad, self.labels)


class Candidates(NamedTuple):
    """The peaks above their regions' thresholds, in raster order."""

    tiles: Array
    table: Array
    is_kept: Array
    """These three come from `select_probes`."""
    peaks: Array
    """From `find_peaks`."""
    features: Array
    """From `describe_peaks`."""
    regions: Array
    """From `compute_probe_thresholds`."""


def detect_at_scales(
    backend: Backend,
    images: ProbeImages,
    scales: Sequence[ProbeScale],
    min_amplitude: float | None = None,
    excluded: Array | None = None,
) -> list[Candidates]:
    """Find and measure the peaks of one or two populations.

    A signal belongs to the scale with the greater response. `min_amplitude`, in normalised units,
    replaces every cut that depends on clutter. Where regions are blocks, no peak is listed on a
    label of `excluded`.
    """
    bands = [images.compute_band(backend, get_probe_filter(scale.sigma)) for scale in scales]
    return [
        _detect_at_scale(backend, images, scale, band, other_band, min_amplitude, excluded)
        for scale, band, other_band in zip(scales, bands, bands[::-1], strict=True)
    ]


def _detect_at_scale(
    backend: Backend,
    images: ProbeImages,
    scale: ProbeScale,
    band: Array,
    other_band: Array,
    min_amplitude: float | None,
    excluded: Array | None,
) -> Candidates:
    probe_filter = get_probe_filter(scale.sigma)
    drop_steps = probe_filter.side, probe_filter.diagonal
    block_px = 0 if images.label_count else probe_filter.block_px
    rows, columns = (-(-size // block_px) if block_px else 1 for size in band.shape[1:])
    region_count = images.label_count or band.shape[0] * rows * columns
    sums, maxima = backend.sum_contrast(band, images.labels, block_px, region_count, *drop_steps)
    is_measurable = min(band.shape[1:]) > 2 * probe_filter.side
    threshold_rule = ThresholdRule(
        clutter_per_contrast=probe_filter.clutter_per_contrast,
        min_clutter=(images.min_noise if is_measurable else 1.0) * probe_filter.noise_gain,
        significance=scale.significance,
        speckle_significance=scale.speckle_significance,
        fraction=scale.fraction,
        typical_response=scale.typical_response,
    )
    regions = backend.compute_probe_thresholds(
        sums, maxima, (rows, columns), probe_filter.side, threshold_rule
    )
    if min_amplitude is not None:
        regions[THRESHOLD] = (
            MIN_RESPONSE_FRACTION * probe_filter.response_per_amplitude * min_amplitude
        )
    clutter, thresholds = regions[CLUTTER], regions[THRESHOLD]

    labels = images.labels
    if block_px:
        labels = labels[:0] if excluded is None else excluded
    peaks = backend.find_peaks(band, labels, block_px, thresholds)
    features = backend.describe_peaks(
        images.values, images.mixed, band, peaks, *drop_steps, probe_filter.roughness_radius
    )
    centers = backend.center_peaks(peaks, features, clutter, band.shape[2], images.saturation_level)
    measures = backend.measure_probes(images.values, centers, probe_filter.aperture_radius)
    selection_rule = SelectionRule(
        significance=scale.significance if min_amplitude is None else 0.0,
        noise_per_roughness=probe_filter.noise_gain / WHITE_ROUGHNESS,
        amplitude_per_response=1 / probe_filter.response_per_amplitude,
        min_amplitude=min_amplitude or 0.0,
        min_sigma=scale.min_sigma,
        max_sigma=scale.max_sigma,
        saturation_level=images.saturation_level,
        gain=images.gain,
    )
    sigma_curve = backend.upload(probe_filter.sigma_curve)
    selected = backend.select_probes(
        images.values,
        band,
        other_band,
        peaks,
        centers,
        features,
        measures,
        regions,
        sigma_curve,
        selection_rule,
    )
    return Candidates(*selected, peaks, features, regions)
