"""Estimation of the nucleus radius, the typical intensity and the noise of a field.

Trial segmentations at radii an octave apart each measure the radius of what they find. The
estimate is where the measured radius equals the tried one, interpolated between two trials, so
it is continuous in the image. A field is empty when no trial finds an outline that noise could
not have made.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.images import to_host
from gpu_seg.core.statistics import MAD_SIGMAS, compute_weighted_median
from gpu_seg.kernels import selection
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.noise import UNKNOWN
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.nuclei.background import Camera, estimate_background, prepare_values
from gpu_seg.methods.nuclei.candidates import find_candidates
from gpu_seg.methods.nuclei.scale import RADIUS_RANGE_PX, Scale
from gpu_seg.methods.sampling import Sample, get_sample_stride
from gpu_seg.tiling.tile_batch import map_windows

BACKGROUND_QUANTILE = 0.05
TRIAL_RADIUS_PX = 2**2.5  # at the working scale
COARSE_REDUCTIONS = (2, 4, 8, 16)  # together they cost a third of the trial at full size
SMALL_SAMPLE_PIXELS = 200**2  # too few clusters to rule out smaller nuclei, so that trial runs too
NOISY_RANGE_FRACTION = 0.15  # with more noise for the range of its values, a sample is denoised
MIN_TRIAL_RADII = 1.3  # a window must be this wide

# The gradient of any Gaussian noise, white or blurred, has a Rayleigh distribution.
QUIET_QUANTILE = 0.15
QUIET_SIGMAS = math.sqrt(-2 * math.log(1 - QUIET_QUANTILE))
RIM_SIGMAS = 4.5
SPECK_SIGMAS_PX = 55.0  # over the root of its area: a small object needs a steeper outline
MAX_RIM_PX = 2.0  # a nucleus's outline is at most this wide,
MAX_RIM_RADII = 0.55  # plus this fraction of its radius
# Dense tissue has no quiet gradients. Its nuclei are known by their contrast.
TISSUE_CONTRAST = 0.25  # of the raw background level
TISSUE_SIGMAS = 6.0
MAX_DIRT_COUNT = 8  # so few objects are dirt, unless one is
DIRT_SIGMAS = 14.0  # this far above the noise

MIN_SCORE = -2.0
AREA_POWER = 0.6  # an object's vote grows with its area, so that debris is outvoted

BORDER_VOTE = 0.2  # of an object that the border cuts
RESIDUAL_SCALE = 0.3  # an object of this ellipse residual adds 1 / e of its area to the quality
FEW_OBJECTS = 2.5  # a trial with this many objects has half of its quality
RADIUS_CALIBRATION = 0.93  # a trial's downsampling blurs outlines outward


@dataclass(frozen=True)
class NucleusEstimate:
    """Intensities are in the units of `normalization`, in which a typical nucleus is 1."""

    normalization: Normalization
    radius: float
    noise: float
    """The standard deviation of a pixel."""
    quantization_step: float


class _Trial(NamedTuple):
    """What one trial found in all windows. Radii are natural logarithms of image pixels."""

    tried: float
    measured: float
    """NaN if the trial found nothing."""
    quality: float
    """The area of the objects, each discounted by its distance from a sure, elliptic nucleus."""
    intensity: float
    counts: list[int]


def estimate_nuclei(
    backend: Backend, sample: Sample, radius: float | None, is_dark: bool
) -> tuple[NucleusEstimate | None, list[int]]:
    """Return the estimate, or None for an empty sample, and each window's count of nuclei.

    A given `radius`, in pixels, is kept. `is_dark` says that nuclei are darker than background.
    """
    if not len(sample.values):
        return None, [0] * len(sample.windows)
    offset = sample.get_quantile(1 - BACKGROUND_QUANTILE if is_dark else BACKGROUND_QUANTILE)
    gain = (-1 if is_dark else 1) / sample.get_range()
    normalization = Normalization(offset, gain, sample.zero_is_nodata)
    step = sample.get_quantization_step() * abs(gain)
    noise = max(_measure_pixel_noise(sample) * abs(gain), step)
    # Negative values mean that the raw level was subtracted.
    level = abs(offset * gain) if sample.minimum >= 0 else UNKNOWN
    run_trials = partial(_run_trials, backend, sample, normalization, Camera(step, level, noise))
    if radius:
        trials = run_trials([Scale.from_radius(radius, 2 * TRIAL_RADIUS_PX)])
    else:
        trials = run_trials([_get_trial_scale(reduction) for reduction in COARSE_REDUCTIONS])
        is_small = sum(window.size for window in sample.windows) <= SMALL_SAMPLE_PIXELS
        if is_small or not trials[0].measured > trials[0].tried:
            trials = run_trials([_get_trial_scale(1)]) + trials
    solutions = _find_fixed_points(trials)
    if not solutions:
        return None, [0] * len(sample.windows)
    best = max(solutions, key=lambda solution: solution.quality)
    measured = float(np.clip(RADIUS_CALIBRATION * math.exp(best.measured), *RADIUS_RANGE_PX))
    estimate = NucleusEstimate(
        replace(normalization, gain=gain / best.intensity),
        radius or measured,
        noise=noise / best.intensity,
        quantization_step=step / best.intensity,
    )
    return estimate, best.counts


def _measure_pixel_noise(sample: Sample) -> float:
    """Return the robust noise of the largest window, in raw units, from adjacent pixels."""
    window = max(sample.windows, key=lambda each: each.size)
    stride = get_sample_stride(window.size)
    left, right = window[::stride, :-1:stride], window[::stride, 1::stride]
    with np.errstate(invalid="ignore"):
        differences = np.abs(to_host(left).astype(np.float64) - to_host(right))
    differences = differences[np.isfinite(differences)]
    return MAD_SIGMAS * float(np.median(differences)) / math.sqrt(2) if differences.size else 0.0


def _get_trial_scale(reduction: int) -> Scale:
    return Scale(reduction, TRIAL_RADIUS_PX, math.pi * TRIAL_RADIUS_PX**2)


def _find_fixed_points(trials: list[_Trial]) -> list[_Trial]:
    """Return a trial for each radius below which trials measure more, and above which less.

    A trial whose neighbour in that direction found nothing stands for itself.
    """
    absent = _Trial(math.nan, math.nan, 0.0, 1.0, [])
    solutions = []
    for fine, coarse in pairwise([absent, *trials, absent]):
        rise, fall = fine.measured - fine.tried, coarse.tried - coarse.measured
        if rise > 0 and fall >= 0:
            fraction = rise / (rise + fall)
            numbers = np.average([fine[:-1], coarse[:-1]], 0, [1 - fraction, fraction]).tolist()
            solutions.append(_Trial._make([*numbers, (coarse if fraction > 0.5 else fine).counts]))
        elif rise > 0 and math.isnan(fall):
            solutions.append(fine._replace(quality=fine.quality * math.exp(-2 * rise)))
        elif fall >= 0 and math.isnan(rise):
            solutions.append(coarse._replace(quality=coarse.quality * math.exp(-2 * fall)))
    return solutions


def _run_trials(
    backend: Backend,
    sample: Sample,
    normalization: Normalization,
    camera: Camera,
    scales: list[Scale],
) -> list[_Trial]:
    """Segment the sample at each of `scales`, each a multiple of the last in reduction."""

    def find_objects(batch: Array) -> list[tuple[NDArray[np.float64], ...]]:
        values = prepare_values(backend, batch, normalization, radius=0.0)
        by_scale, reduction = [], 1
        for scale in scales:
            values = backend.downsample(values, scale.reduction // reduction)
            reduction = scale.reduction
            applied = scale.add_denoising() if camera.max_noise > NOISY_RANGE_FRACTION else scale
            features = _find_sure_objects(backend, values, applied, camera)
            images = features[:, selection.IMAGE]
            by_scale.append([features[images == index] for index in range(batch.shape[0])])
        return list(zip(*by_scale, strict=True))

    found = iter(map_windows(backend, find_objects, [w for w in sample.windows if w.size]))
    nothing = (np.empty((0, selection.FEATURE_COUNT)),) * len(scales)
    by_window = [next(found) if window.size else nothing for window in sample.windows]
    return [
        _summarize_trial([each[index] for each in by_window], scale)
        for index, scale in enumerate(scales)
    ]


def _find_sure_objects(
    backend: Backend, values: Array, scale: Scale, camera: Camera
) -> NDArray[np.float64]:
    """Return the host features of the likely nuclei that noise cannot have made."""
    if min(values.shape[1:]) < MIN_TRIAL_RADII * scale.radius and scale.reduction > 1:
        return np.empty((0, selection.FEATURE_COUNT))
    background = estimate_background(backend, values, scale, camera)
    if not backend.download(background.has_signal).any():
        return np.empty((0, selection.FEATURE_COUNT))
    features = backend.download(find_candidates(backend, background, scale).features)
    features = features[features[:, selection.SCORE] > MIN_SCORE]
    area, mean = features[:, selection.AREA], features[:, selection.MEAN]
    rim = np.exp(features[:, selection.RIM])
    quiet = _measure_quiet_gradient(backend, background.smoothed)
    min_sigmas = np.maximum(RIM_SIGMAS, SPECK_SIGMAS_PX / scale.reduction / np.sqrt(area))
    is_steep = mean / rim > min_sigmas * quiet[features[:, selection.IMAGE].astype(int)]
    is_tissue = (mean > TISSUE_CONTRAST * camera.level) & (
        features[:, selection.SIGNAL] > math.log(TISSUE_SIGMAS)
    )
    is_tissue &= features[:, selection.IS_ON_BORDER] == 0  # there, a ramp of light has it too
    has_outline = rim < MAX_RIM_PX + MAX_RIM_RADII * np.sqrt(area / math.pi)
    return features[(is_steep | is_tissue) & has_outline]


def _measure_quiet_gradient(backend: Backend, smoothed: Array) -> NDArray[np.float64]:
    """Return the scale of each image's quietest gradients. Constant areas do not count."""
    count, height, width = smoothed.shape
    if min(height, width) < 3:
        return np.zeros(count)
    stride = get_sample_stride(height * width)
    dy = smoothed[:, 2::stride, 1:-1:stride] - smoothed[:, :-2:stride, 1:-1:stride]
    dx = smoothed[:, 1:-1:stride, 2::stride] - smoothed[:, 1:-1:stride, :-2:stride]
    slopes = np.sqrt(np.sort(backend.download(dy * dy + dx * dx).reshape(count, -1))) / 2
    constant = np.count_nonzero(slopes < 1e-6, axis=1)
    quiet = (constant + QUIET_QUANTILE * (slopes.shape[1] - 1 - constant)).astype(int)
    return np.asarray(slopes[np.arange(count), quiet] / QUIET_SIGMAS, np.float64)


def _summarize_trial(by_window: list[NDArray[np.float64]], scale: Scale) -> _Trial:
    tried = math.log(scale.radius * scale.reduction)
    features = np.concatenate(by_window).T
    is_nucleus = features[selection.SCORE] > 0
    is_bright = features[selection.SIGNAL] > math.log(DIRT_SIGMAS)
    if is_nucleus.sum() <= MAX_DIRT_COUNT and not (is_nucleus & is_bright).any():
        return _Trial(tried, math.nan, 0.0, 1.0, [0] * len(by_window))
    area = features[selection.AREA] * scale.reduction**2
    confidence = 1 / (1 + np.exp(-features[selection.SCORE])) ** 2
    roundness = np.exp(-((features[selection.RESIDUAL] / RESIDUAL_SCALE) ** 2))
    weights = confidence * roundness * np.where(features[selection.IS_ON_BORDER], BORDER_VOTE, 1)
    votes, quality = weights * area**AREA_POWER, weights * area
    object_count = quality.sum() / quality.max()
    return _Trial(
        tried,
        measured=float(np.average(np.log(area / math.pi), weights=votes)) / 2,
        quality=float(quality.sum() / (1 + (FEW_OBJECTS / object_count) ** 2)),
        intensity=compute_weighted_median(features[selection.MEAN], votes),
        counts=[int((each[:, selection.SCORE] > 0).sum()) for each in by_window],
    )
