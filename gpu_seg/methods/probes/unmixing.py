"""What other channels leak into a probe channel: the nuclear stain, and other probes."""

import math

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[np.floating]

MAD_TO_SIGMA = 1.4826

MAX_REGRESSION_PIXELS = 2**13
MIN_REGRESSION_PIXELS = 200
REGRESSION_ROUNDS = 4
OUTLIER_SIGMAS = 3.0
MIN_CORRELATION = 0.25  # below this, removing the stain would not change the clutter
MIN_SCREENING_POINTS = 1000  # fewer cannot rule a correlation out
SCREENING_SIGMAS = 2.0

MIN_SOURCE_PEAKS = 4
SOURCE_SIGNIFICANCE = 10.0
STRONG_FRACTION = 0.4  # of the source's typical peak
COEFFICIENT_RANGE = (0.03, 0.9)
MAX_LEAKLESS_FRACTION = 0.12  # of the source's signals may show less than half the leak
MAX_SPREAD = 0.35  # of the ratios over their median, with independent evidence
MAX_PURE_SPREAD = 0.08  # the same without it, beyond what clutter explains
MAX_PURE_COEFFICIENT = 0.45
MIN_OWN_FRACTION = 0.2  # the target's own signals, for each of the source's
MIN_OWN_CONTRAST = 1.3  # the target's own signals over the leaked ones
MAX_WIDE_RATIO = 0.85  # of the leak remains at twice the scale, where colour was subsampled
MAX_MUTUAL_PRODUCT = 0.3  # of the fractions in both directions; one fused population has about 1


def is_correlated(contrasts: Values, nuclear_contrasts: Values) -> bool:
    """Return whether two channels' contrasts at the same points agree in sign beyond chance."""
    signs = np.sign(contrasts) * np.sign(nuclear_contrasts)
    count = np.count_nonzero(np.abs(signs) > 0)
    return bool(
        count < MIN_SCREENING_POINTS or np.nansum(signs) > SCREENING_SIGMAS * math.sqrt(count)
    )


def estimate_bleed_through(band: Values, nuclear_band: Values) -> float:
    """Return the multiple of the nuclear stain that a channel holds, or 0.

    The arguments are the band-passed pixels of both. Probes are outliers of the regression.
    """
    pixels = np.flatnonzero(nuclear_band)
    pixels = pixels[:: len(pixels) // MAX_REGRESSION_PIXELS + 1]
    if len(pixels) < MIN_REGRESSION_PIXELS:
        return 0.0
    y, x = (each.ravel()[pixels].astype(np.float64) for each in (band, nuclear_band))
    coefficient = correlation = 0.0
    for _ in range(REGRESSION_ROUNDS):
        residuals = np.abs(y - coefficient * x)
        # Weighted by the stain, since most of an unmasked image may be glass.
        typical = np.quantile(residuals, 0.5, weights=np.abs(x), method="inverted_cdf")
        is_inlier = residuals <= OUTLIER_SIGMAS * MAD_TO_SIGMA * typical
        inlier_x, inlier_y = x[is_inlier], y[is_inlier]
        # Not `@`, which starts threads of BLAS and lets their count change the sums.
        xx, xy, yy = (
            float(terms.sum()) for terms in (inlier_x**2, inlier_x * inlier_y, inlier_y**2)
        )
        coefficient, correlation = xy / xx, xy / (math.sqrt(xx * yy) or 1.0)
    return coefficient if correlation > MIN_CORRELATION else 0.0


def estimate_crosstalk(source: Values, target: Values) -> float:
    """Return the fraction of one probe channel that appears in another, or 0.

    `source` and `target` are (4, n), for the peaks of each channel: the response in that channel,
    the response in the other one, the clutter in the other one, and the ratio of the responses at
    twice the scale. Crosstalk puts the same fraction of every source signal into the target. So do
    true fusions if all signals are fused. Therefore a fraction counts only if it is small and
    exact, or if the target has signals of its own and the leak is either much weaker than those or
    confined to fine detail, as JPEG's subsampled chroma makes it.
    """
    source, target = _select_dominant(source), _select_dominant(target)
    if source.shape[1] < MIN_SOURCE_PEAKS:
        return 0.0
    ratios = source[1] / source[0]
    lower_quartile = np.quantile(ratios, 0.25)
    is_unfused = ratios <= 1.6 * abs(lower_quartile) + COEFFICIENT_RANGE[0]
    coefficient = float(np.median(ratios[is_unfused]))
    noise = float(np.median(source[2] / source[0]))
    if coefficient < COEFFICIENT_RANGE[0] or (
        np.mean(ratios < coefficient / 2 - noise) > MAX_LEAKLESS_FRACTION
    ):
        return 0.0
    spread = MAD_TO_SIGMA * float(np.median(np.abs(ratios[is_unfused] - coefficient)))
    if spread < MAX_PURE_SPREAD * coefficient + 1.5 * noise and coefficient < MAX_PURE_COEFFICIENT:
        return coefficient
    if spread > MAX_SPREAD * coefficient + noise or target.shape[1] < MIN_OWN_FRACTION * len(
        ratios
    ):
        return 0.0
    is_brighter = np.median(target[0]) > MIN_OWN_CONTRAST * coefficient * np.median(source[0])
    is_fine_detail = np.median(source[3, is_unfused]) < MAX_WIDE_RATIO * coefficient
    is_separate = coefficient * np.median(target[1] / target[0]) < MAX_MUTUAL_PRODUCT
    return coefficient if is_separate and (is_brighter or is_fine_detail) else 0.0


def _select_dominant(peaks: Values) -> Values:
    """Return the strong peaks that are weaker in the other channel."""
    peaks = peaks[:, peaks[1] < COEFFICIENT_RANGE[1] * peaks[0]]
    if not peaks.shape[1]:
        return peaks
    typical = np.quantile(peaks[0], 0.5, weights=peaks[0] ** 3, method="inverted_cdf")
    return peaks[:, peaks[0] > STRONG_FRACTION * typical]
