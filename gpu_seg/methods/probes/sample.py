"""The estimation of all parameters of one probe channel from a sample of windows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.probe_selection import AMPLITUDE, INTENSITY, SATURATED, SIGMA
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.probes import estimation, unmixing
from gpu_seg.methods.probes.detection import ProbeImages, ProbeScale
from gpu_seg.methods.probes.estimation import SampledPeaks
from gpu_seg.methods.probes.filters import get_probe_filter
from gpu_seg.methods.probes.parameters import AdaptiveProbeParameters, CandidateHistogram, Leak
from gpu_seg.methods.probes.table import estimate_saturation_level
from gpu_seg.methods.protocols import Labels
from gpu_seg.methods.sampling import Sample, get_sample_stride

MIN_NOISE_FRACTION = 2.0**-14  # of the range, for images without noise
MIN_MASKED_FRACTION = 0.01
MASK_INTERIOR_PX = 7  # most pixels within a mask lie in a square of this side that has no zero
HISTOGRAM_BINS_PER_OCTAVE = 4
MARGINAL_RATIO = 1.25  # a candidate within this factor of its threshold is marginal
SCREENING_STEP_SIGMAS = 2.0
MAX_SCREENING_POINTS = 20_000
MAX_SINGLE_WIDENING = 1.25


@dataclass(frozen=True)
class ProbeSample:
    """Windows of one shape, from which the parameters of `channel` are estimated."""

    backend: Backend
    pixels: Mapping[int, Array]
    """The raw (n, y, x) windows of `channel` and of those that may leak into it."""
    channel: int
    nuclear_channel: int | None
    nuclei: Labels | None

    def estimate_parameters(
        self, sigma: float | None, min_amplitude: float | None
    ) -> AdaptiveProbeParameters | None:
        """Return the parameters, or None if the windows are constant.

        `sigma` in pixels and `min_amplitude` in the file's units are the user's, if given.
        """
        parameters = self._estimate_levels(self.channel)
        if parameters is None:
            return None

        def find_scales(images: ProbeImages) -> list[ProbeScale]:
            return (
                [ProbeScale(sigma)] if sigma else estimation.estimate_scales(self.backend, images)
            )

        images = self._prepare(parameters, self.channel)
        scales = find_scales(images)
        parameters = self._estimate_leaks(parameters, scales[0])
        if parameters.leaks:
            images = self._prepare(parameters, self.channel)
            scales = find_scales(images)
        peaks = estimation.sample_candidates(self.backend, images, scales)
        scales = list(map(estimation.estimate_cuts, peaks, scales))
        unit_amplitude, unit_intensity = _estimate_single_copy(peaks[0], scales[0])
        return replace(
            parameters,
            scales=tuple(scales),
            unit_amplitude=unit_amplitude * images.gain,
            unit_intensity=unit_intensity * images.gain,
            histogram=_compute_histogram(peaks, scales, images.gain, min_amplitude),
        )

    def _prepare(self, parameters: AdaptiveProbeParameters, channel: int) -> ProbeImages:
        return parameters.prepare_images(
            self.backend, self.pixels.__getitem__, channel, self.nuclei
        )

    def _estimate_levels(self, channel: int) -> AdaptiveProbeParameters | None:
        sample = Sample.from_windows(self.backend, list(self.pixels[channel]))
        if not len(sample.values):
            return None
        # A power of two, so that the gain rounds no pixel.
        gain = 2.0 ** -round(math.log2(sample.get_range()))
        normalization = Normalization(sample.get_quantile(0.5), gain, sample.zero_is_nodata)
        step = sample.get_quantization_step()
        if step == sample.maximum - sample.minimum > 1:  # two grey levels, far apart, are no noise
            step = 0.0
        return AdaptiveProbeParameters(
            normalization,
            estimate_saturation_level(sample, normalization),
            min_noise=max(step * gain, MIN_NOISE_FRACTION),
            zero_is_mask=self.nuclei is None and self._has_mask(channel, step),
        )

    def _has_mask(self, channel: int, step: float) -> bool:
        """Return whether zeros surround wide areas that stay well above 0, unlike clipped noise."""
        raw = self.pixels[channel]
        stride = get_sample_stride(raw.shape[1] * raw.shape[2])
        values = self.backend.download(raw[:, ::stride, ::stride])
        positive = values[values > 0]
        if not 0 < len(positive) <= (1 - MIN_MASKED_FRACTION) * values.size:
            return False
        low, median = np.quantile(positive, [0.02, 0.5])
        if low < max(3 * step, 0.05 * median):
            return False
        mask = (self.backend.download(raw) > 0).view(np.uint8).reshape(-1, raw.shape[2])
        interior = cv2.erode(mask, np.ones((MASK_INTERIOR_PX, MASK_INTERIOR_PX), np.uint8))
        return bool(2 * np.count_nonzero(interior) > np.count_nonzero(mask))

    def _may_bleed(self, scale: ProbeScale) -> bool:
        """Compare the channel with the nuclear stain at a grid of points, which costs no filter."""
        if self.nuclei is None or self.nuclear_channel in (None, self.channel):
            return True
        step = max(round(SCREENING_STEP_SIGMAS * scale.sigma), 1)
        images = self.nuclei.labels, *self.pixels.values()
        labels, *grids = self.backend.download_all(*(each[:, ::step, ::step] for each in images))
        is_inside = (labels[:, :, :-2] == labels[:, :, 2:]) & (labels[:, :, 1:-1] > 0)
        n, y, x = (indices[:MAX_SCREENING_POINTS] for indices in np.nonzero(is_inside))
        contrasts = (2.0 * grid[n, y, x + 1] - grid[n, y, x] - grid[n, y, x + 2] for grid in grids)
        return unmixing.is_correlated(*contrasts)

    def _estimate_leaks(
        self, parameters: AdaptiveProbeParameters, scale: ProbeScale
    ) -> AdaptiveProbeParameters:
        """Return `parameters` with the nuclear stain's bleed-through and the probes' crosstalk."""
        if set(self.pixels) == {self.channel, self.nuclear_channel} and not self._may_bleed(scale):
            return parameters
        levels = {c: self._estimate_levels(c) for c in self.pixels if c != self.channel}
        others = {channel: own for channel, own in levels.items() if own}
        if not others:
            return parameters
        views = {
            channel: _BandView(self.backend, self._prepare(own, channel), scale)
            for channel, own in (others | {self.channel: parameters}).items()
        }
        bleed = dict.fromkeys(views, 0.0)
        if self.nuclear_channel in others:
            nuclear = views.pop(self.nuclear_channel)
            for channel, view in views.items():
                bleed[channel] = unmixing.estimate_bleed_through(view.band, nuclear.band)
                view.band = view.band - bleed[channel] * nuclear.band

        target, coefficients, own_loss = views.pop(self.channel), {}, 0.0
        nuclear_coefficient = bleed[self.channel]
        for channel, source in views.items():
            peaks = source.compare(target), target.compare(source)
            coefficients[channel] = unmixing.estimate_crosstalk(*peaks)
            own_loss += coefficients[channel] * unmixing.estimate_crosstalk(*peaks[::-1])
            nuclear_coefficient -= coefficients[channel] * bleed[channel]
        if self.nuclear_channel in others:
            coefficients[self.nuclear_channel] = nuclear_coefficient
        leaks = tuple(
            Leak(channel, coefficient, others[channel].normalization.offset)
            for channel, coefficient in coefficients.items()
            if coefficient
        )
        return replace(parameters, leaks=leaks, unmixing_gain=1 / max(1 - own_loss, 0.25))


class _BandView:
    """One channel's band-pass on the host, in the file's units, with its significant peaks."""

    def __init__(self, backend: Backend, images: ProbeImages, scale: ProbeScale) -> None:
        self._backend, self._images = backend, images
        self._scale = ProbeScale(scale.sigma, unmixing.SOURCE_SIGNIFICANCE)
        self.band = self._compute_band(scale.sigma)

    def _compute_band(self, sigma: float) -> NDArray[np.float32]:
        band = self._images.compute_band(self._backend, get_probe_filter(sigma))
        return self._backend.download(band) / np.float32(self._images.gain)

    @cached_property
    def wide_band(self) -> NDArray[np.float32]:
        return self._compute_band(2 * self._scale.sigma)

    @cached_property
    def peaks(self) -> SampledPeaks:
        return estimation.sample_peaks(self._backend, self._images, [self._scale])[0]

    @cached_property
    def clutter(self) -> float:
        values = self.band.ravel()[::7]
        values = values[values != 0]
        return unmixing.MAD_TO_SIGMA * float(np.median(np.abs(values))) if len(values) else 0.0

    def compare(self, other: "_BandView") -> NDArray[np.float64]:
        """Return the (4, n) table of this channel's peaks for `estimate_crosstalk`."""
        indices = self.peaks.indices[self.band.ravel()[self.peaks.indices] > 0]
        responses = self.band.ravel()[indices], other.band.ravel()[indices]
        own_wide, other_wide = (view.wide_band.ravel()[indices] for view in (self, other))
        wide_ratios = other_wide / np.maximum(own_wide, 0.1 * responses[0])
        return np.stack([*responses, np.full(len(indices), other.clutter), wide_ratios])


def _estimate_single_copy(peaks: SampledPeaks, scale: ProbeScale) -> tuple[float, float]:
    """Return the amplitude and intensity of a single signal, in the file's units."""
    table = peaks.table[:, peaks.response > estimation.compute_thresholds(peaks, scale)]
    table = table[:, (table[INTENSITY] > 0) & (table[AMPLITUDE] > 0)]
    if not table.shape[1]:
        return 0.0, 0.0
    is_single = (table[SIGMA] < MAX_SINGLE_WIDENING * scale.sigma) & (table[SATURATED] == 0)
    singles = table[:, is_single] if is_single.any() else table
    amplitude, intensity = np.median(singles[[AMPLITUDE, INTENSITY]], axis=1).tolist()
    return amplitude, intensity


def _compute_histogram(
    peaks: Sequence[SampledPeaks],
    scales: Sequence[ProbeScale],
    gain: float,
    min_amplitude: float | None,
) -> CandidateHistogram:
    parts = []
    for each, scale in zip(peaks, scales, strict=True):
        cuts = estimation.compute_thresholds(each, scale)
        amplitude_cuts = cuts / (get_probe_filter(scale.sigma).response_per_amplitude * gain)
        parts.append([each.table[AMPLITUDE], amplitude_cuts, each.response / cuts])
    amplitudes, thresholds, excess = np.hstack(parts)
    if not len(amplitudes):
        return CandidateHistogram(threshold=min_amplitude)
    if min_amplitude:
        excess = amplitudes / min_amplitude
    bins = np.floor(np.log2(amplitudes) * HISTOGRAM_BINS_PER_OCTAVE).astype(np.int64)
    first, count = bins.min(), np.ptp(bins) + 1
    kept, rejected = (
        tuple(np.bincount(bins[part] - first, minlength=count).tolist())
        for part in (excess >= 1, excess < 1)
    )
    edges = 2 ** ((first + np.arange(count + 1)) / HISTOGRAM_BINS_PER_OCTAVE)
    return CandidateHistogram(
        tuple(float(f"{edge:.4g}") for edge in edges),
        kept,
        rejected,
        threshold=min_amplitude or float(np.median(thresholds)),
        marginal_count=int(np.count_nonzero(np.abs(np.log(excess)) < math.log(MARGINAL_RATIO))),
    )
