"""The sizes of a channel's signals, and the cuts between them and clutter, from a sample."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.statistics import compute_weighted_median
from gpu_seg.kernels.clutter import CLUTTER, STRONGEST
from gpu_seg.kernels.intrinsics import HUGE
from gpu_seg.kernels.peaks import ROUGHNESS, ROUNDNESS
from gpu_seg.kernels.probe_selection import AMPLITUDE, SATURATED, SIGMA
from gpu_seg.kernels.probe_selection import SIGNIFICANCE as SIGNIFICANCE_ROW
from gpu_seg.methods.filter_kernels import snap
from gpu_seg.methods.probes.detection import (
    SIGNIFICANCE,
    UNLIMITED_SIGMA_PX,
    ProbeImages,
    ProbeScale,
    detect_at_scales,
)
from gpu_seg.methods.probes.filters import WHITE_ROUGHNESS, get_probe_filter

type Values = NDArray[np.float64]

SEARCH_SIGMA_PX = 2**0.25  # at each level of the pyramid
SEARCH_FACTORS = (1, 2, 4)
SEARCH_OCTAVES = 0.5  # a level claims the peaks within this of its sigma
SEARCH_SIGNIFICANCE = 6.5
SEARCH_ROUNDNESS = 0.5  # the rim of a nucleus must not vote
MAX_VOTE_SIGNIFICANCE = 40.0
SIGMA_RANGE_PX = (1.0, 6.0)
MAX_SIGMA_PX = 6.4  # a wider population is one of nuclei or stains
MAX_UNCHECKED_SIGMA_PX = 4.5
MIN_VOTES_BESIDE_NUCLEI = 0.5
DEFAULT_SIGMA_PX = 2**0.5
MIN_TEXTURE_SIGMA_PX = 2.0  # half an octave above the default
MAX_TEXTURE_WHITE_FRACTION = 0.1  # of the clutter; pixel noise keeps the measure of it right
SIGMA_STEPS_PER_OCTAVE = 4
SECOND_SCALE_RATIO = 2.8
SECOND_SCALE_FRACTION = 0.2  # of all votes, or of all signals
SECOND_SCALE_COUNT = 5

CANDIDATE_SIGNIFICANCE = 4.3
COMPLETE_SIGNIFICANCE = 6.2  # below this, the tests of shape reject many candidates
TEXTURE_SIGNIFICANCE = 8.0  # texture has a longer tail than white noise
WHITE_FRACTIONS = (0.78, 0.88)  # of the clutter: textured below, and white above
MIN_WEAK_PEAKS = 15
WEAK_MEDIANS = (5.3, 5.7)  # of their significance: a tail of clutter below, and faint signals above
MARGINAL_FRACTIONS = (0.1, 0.35)  # of the candidates are under that significance: few, and many
SIGNAL_SIGNIFICANCE = 8.0  # a region whose strongest peak reaches this has a signal
DEFAULT_FRACTION = 0.35
FRACTION_RANGE = (0.03, 0.43)
HISTOGRAM_OCTAVES = 7
BIN_OCTAVES = 1 / 16
DENSITY_BANDWIDTH_OCTAVES = 0.25
FRACTION_PRIOR_PER_OCTAVE = 0.4  # in log density
SPECKLES_PER_SIGNAL = 0.02  # may exceed the speckle significance


@dataclass(frozen=True)
class SampledPeaks:
    """The peaks of a sample that have a probe's shape, on the host."""

    table: Values
    """A probe table."""
    clutter: Values
    strongest: Values
    """These two are of each peak's region."""

    white_noise: Values
    """The clutter that the roughness around each peak accounts for."""
    roundness: Values
    indices: NDArray[np.int32]
    """Flat, into the batch."""
    is_in_nuclei: bool

    @property
    def significance(self) -> Values:
        return np.asarray(self.table[SIGNIFICANCE_ROW])

    @property
    def response(self) -> Values:
        return self.significance * self.clutter


def sample_peaks(
    backend: Backend, images: ProbeImages, scales: list[ProbeScale]
) -> list[SampledPeaks]:
    """Return the peaks at each of one or two `scales`."""
    sampled = []
    for scale, found in zip(scales, detect_at_scales(backend, images, scales), strict=True):
        _, table, is_kept, peaks, features, regions = backend.download_all(*found)
        own = regions[:, peaks[is_kept, 1]].astype(np.float64)
        white_noise = (
            features[ROUGHNESS, is_kept]
            * get_probe_filter(scale.sigma).noise_gain
            / WHITE_ROUGHNESS
        )
        sampled.append(
            SampledPeaks(
                table[:, is_kept],
                own[CLUTTER],
                own[STRONGEST],
                white_noise,
                features[ROUNDNESS, is_kept],
                peaks[is_kept, 0],
                is_in_nuclei=images.label_count > 0,
            )
        )
    return sampled


def estimate_scales(backend: Backend, images: ProbeImages) -> list[ProbeScale]:
    """Return one scale, or two if the signals have two clearly different sizes, finest first."""
    scales = _search_scales(backend, images)
    # The pyramid underrates the size of faint nuclei.
    if scales and scales[-1].sigma > MAX_UNCHECKED_SIGMA_PX:
        (peaks,) = sample_peaks(backend, images, [ProbeScale(scales[-1].sigma)])
        if len(peaks.clutter) and np.median(peaks.table[SIGMA]) > MAX_SIGMA_PX:
            scales.pop()
    return scales or [_estimate_default_scale(backend, images)]


def _estimate_default_scale(backend: Backend, images: ProbeImages) -> ProbeScale:
    """Return the scale for a sample in which no level of the pyramid found a signal.

    A fine filter underrates the clutter of a smooth texture. If it lists wide peaks, which the
    level that matches them has rejected, then peaks of that width are no signals.
    """
    scale = ProbeScale(DEFAULT_SIGMA_PX)
    (peaks,) = sample_peaks(backend, images, [scale])
    if (
        len(peaks.clutter)
        and np.median(peaks.table[SIGMA]) > MIN_TEXTURE_SIGMA_PX
        and np.median(peaks.white_noise / peaks.clutter) < MAX_TEXTURE_WHITE_FRACTION
    ):
        return replace(scale, max_sigma=MIN_TEXTURE_SIGMA_PX)
    return scale


def _search_scales(backend: Backend, images: ProbeImages) -> list[ProbeScale]:
    """Return up to two scales that the peaks of a pyramid vote for.

    Each level lists the peaks of its own octave. They vote with their significance.
    """
    sigma_parts, vote_parts, tables = [], [], []
    for factor in SEARCH_FACTORS:
        scale = ProbeScale(
            SEARCH_SIGMA_PX,
            SEARCH_SIGNIFICANCE,
            fraction=DEFAULT_FRACTION,
            typical_response=HUGE,
            min_sigma=SEARCH_SIGMA_PX / 2**SEARCH_OCTAVES if factor > 1 else 0,
            max_sigma=SEARCH_SIGMA_PX * 2**SEARCH_OCTAVES
            if factor < SEARCH_FACTORS[-1]
            else UNLIMITED_SIGMA_PX,
        )
        (peaks,) = sample_peaks(backend, _downsample(backend, images, factor), [scale])
        # Averaging over squares has added a variance of 1/12 of their area.
        variance = (factor * peaks.table[SIGMA]) ** 2 - (factor**2 - 1) / 12
        sigma_parts.append(np.sqrt(variance))
        votes = (np.minimum(peaks.significance, MAX_VOTE_SIGNIFICANCE) - SIGNIFICANCE) ** 2
        votes *= np.where(peaks.table[SATURATED], 0.1, 1) * (peaks.roundness > SEARCH_ROUNDNESS)
        vote_parts.append(votes)
        tables.append(peaks.table)
    if len(sigma_parts[-1]) and np.median(sigma_parts[-1]) > MAX_SIGMA_PX:
        # The coarsest peaks are whole nuclei. Their lobes are weaker peaks at the next level.
        if vote_parts[-2].sum() < MIN_VOTES_BESIDE_NUCLEI * vote_parts[-1].sum():
            vote_parts[-2][:] = 0
        vote_parts[-1][:] = 0
    sigmas, votes = np.concatenate(sigma_parts), np.concatenate(vote_parts)
    sigmas, table, votes = sigmas[votes > 0], np.hstack(tables)[:, votes > 0], votes[votes > 0]
    if not len(sigmas):
        return []

    first = compute_weighted_median(sigmas, votes)
    for ratios in sigmas / first, first / sigmas:
        is_other = ratios > SECOND_SCALE_RATIO
        if _is_second_population(table, votes, is_other):
            fine, wide = sorted(
                _snap_sigma(compute_weighted_median(sigmas[part], votes[part]))
                for part in (is_other, ~is_other)
            )
            return [ProbeScale(fine), ProbeScale(wide, min_sigma=wide / 2, max_sigma=1.5 * wide)]
    return [ProbeScale(_snap_sigma(first))]


def _is_second_population(table: Values, votes: Values, is_other: NDArray[np.bool_]) -> bool:
    """Return whether the peaks in `is_other` have many votes, or are many, clear and bright."""
    if is_other.sum() < SECOND_SCALE_COUNT:
        return False
    if votes[is_other].sum() >= SECOND_SCALE_FRACTION * votes.sum():
        return True
    typical = compute_weighted_median(table[AMPLITUDE, ~is_other], votes[~is_other])
    is_signal = table[SIGNIFICANCE_ROW] > SIGNAL_SIGNIFICANCE
    is_signal &= table[AMPLITUDE] > DEFAULT_FRACTION * typical
    min_count = max(SECOND_SCALE_COUNT, SECOND_SCALE_FRACTION * is_signal.sum())
    return bool(np.count_nonzero(is_signal & is_other) >= min_count)


def _snap_sigma(sigma: float) -> float:
    return snap(float(np.clip(sigma, *SIGMA_RANGE_PX)), SIGMA_STEPS_PER_OCTAVE)


def _downsample(backend: Backend, images: ProbeImages, factor: int) -> ProbeImages:
    """Return `images` averaged over squares of `factor` px. A square on a mask's edge is masked."""
    if factor == 1:
        return images
    values = mixed = backend.downsample(images.values, factor)
    labels = None
    if images.terms is not None:
        labels = images.labels[:, ::factor, ::factor] * (abs(values) >= 0)
        mixed = backend.downsample(images.mixed, factor)
    levels = images.gain, images.saturation_level, images.min_noise
    return ProbeImages.create(backend, values, mixed, labels, images.label_count, *levels)


def sample_candidates(
    backend: Backend, images: ProbeImages, scales: list[ProbeScale]
) -> list[SampledPeaks]:
    """Return the peaks at each of `scales`, down to somewhat below any significance cut."""
    lenient = [replace(scale, significance=CANDIDATE_SIGNIFICANCE) for scale in scales]
    return sample_peaks(backend, images, lenient)


def estimate_cuts(peaks: SampledPeaks, scale: ProbeScale) -> ProbeScale:
    """Return `scale` with the cuts that separate signals from speckles among `peaks`.

    Only regions that have a signal are used, each relative to its own strongest peak. So cells
    that are dimmer than the others are never taken for speckles.
    """
    if not len(peaks.clutter):
        return scale
    scale = replace(scale, significance=_estimate_significance(peaks))
    strongest = np.maximum(peaks.strongest, peaks.response)
    relative, region_significance = peaks.response / strongest, strongest / peaks.clutter
    has_signal = region_significance > SIGNAL_SIGNIFICANCE
    is_leading = has_signal & (relative > 0.8)
    if not is_leading.any():
        return scale
    typical = compute_weighted_median(strongest[is_leading], region_significance[is_leading])
    has_signal &= strongest > typical / 2
    fraction = _find_valley(
        relative[has_signal], COMPLETE_SIGNIFICANCE / region_significance[has_signal]
    )

    is_speckle = has_signal & (relative < fraction)
    speckles = np.sort(peaks.significance[is_speckle])[::-1]
    rank = int(SPECKLES_PER_SIGNAL * np.count_nonzero(has_signal & ~is_speckle))
    return replace(
        scale,
        fraction=fraction,
        typical_response=typical,
        speckle_significance=float(speckles[rank]) if rank < len(speckles) else 0.0,
    )


def _estimate_significance(peaks: SampledPeaks) -> float:
    """Return the significance cut: higher where clutter is texture and many peaks are marginal."""
    white_fraction = np.median(peaks.white_noise / peaks.clutter)
    marginal_fraction = np.mean(peaks.significance < COMPLETE_SIGNIFICANCE)
    weight = np.interp(white_fraction, WHITE_FRACTIONS, (1, 0))
    weight *= np.interp(marginal_fraction, MARGINAL_FRACTIONS, (0, 1))
    weak = peaks.significance[peaks.significance < TEXTURE_SIGNIFICANCE]
    if peaks.is_in_nuclei and len(weak) >= MIN_WEAK_PEAKS:  # edges give blocks weak peaks too
        weight *= np.interp(np.median(weak), WEAK_MEDIANS, (1, 0))
    return float(SIGNIFICANCE + weight * (TEXTURE_SIGNIFICANCE - SIGNIFICANCE))


def _find_valley(relative_responses: Values, limits: Values) -> float:
    """Return the fraction at which `relative_responses` are least dense, near the default one.

    Each response's region lists no peak below its entry in `limits`, which the density allows for.
    """
    bin_count = round(HISTOGRAM_OCTAVES / BIN_OCTAVES)
    octaves = (np.arange(bin_count) + 0.5 - bin_count) * BIN_OCTAVES
    in_range = (octaves >= math.log2(FRACTION_RANGE[0])) & (octaves <= math.log2(FRACTION_RANGE[1]))
    grid = octaves[in_range]
    kernel = np.exp(-0.5 * ((grid[:, None] - octaves) / DENSITY_BANDWIDTH_OCTAVES) ** 2)
    response_counts, limit_counts = (
        np.bincount(
            np.searchsorted(octaves[:-1] + BIN_OCTAVES / 2, np.log2(values)), minlength=bin_count
        )
        for values in (relative_responses, limits)
    )
    visible_fraction = (kernel * np.cumsum(limit_counts)).sum(axis=1) / (
        kernel.sum(axis=1) * len(limits)
    )
    density = (1 + (kernel * response_counts).sum(axis=1)) / np.maximum(visible_fraction, 1e-9)
    prior = FRACTION_PRIOR_PER_OCTAVE * np.abs(grid - math.log2(DEFAULT_FRACTION))
    return float(2 ** grid[np.argmin(np.log(density) + prior)])


def compute_thresholds(peaks: SampledPeaks, scale: ProbeScale) -> Values:
    """Return the least response that `scale` asks of each of `peaks`."""
    weaker, stronger = (
        scale.fraction * extreme(peaks.strongest, scale.typical_response)
        for extreme in (np.minimum, np.maximum)
    )
    speckles = np.minimum(stronger, scale.speckle_significance * peaks.clutter)
    return np.asarray(np.maximum.reduce([scale.significance * peaks.clutter, weaker, speckles]))
