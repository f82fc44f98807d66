"""Each nucleus's threshold, from its features and from the model of its histogram."""

import math
from typing import NamedTuple

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.em import MEAN as MODEL_MEAN
from gpu_seg.kernels.em import SIGMA as MODEL_SIGMA
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    exp,
    f32,
    f64,
    first_item,
    i32,
    item_step,
    log,
    rawkernel,
    sqrt,
)
from gpu_seg.kernels.selection import (
    AREA,
    BRIGHTNESS,
    ELONGATION,
    HAZE,
    MEAN,
    RIM,
    SCORE,
    VARIATION,
)


class OutlineWeights(NamedTuple):
    """This weighted sum is the logarithm of a nucleus's threshold over its mean intensity."""

    bias: float
    brightness: float
    """As in `SelectionWeights`. People outline bright nuclei further out, as displays saturate."""
    top: float
    """The logarithm of the top of the model's Gaussian over the mean."""
    rim: float
    dome: float
    """The product of how far `top` and `rim` exceed a flat nucleus's. A round one thins out."""
    haze: float
    variation: float
    elongation: float
    soft_rim: float
    """How far `rim` is above `SOFT_RIM`."""


BINS_PER_MEAN = 9.6
TOP_SIGMAS = 2.0
FLAT_TOP = 0.34
SHARP_RIM = 1.05  # the logarithm of its width in pixels,
SHARP_RIM_RADII = -1.2  # and of its width over the radius
SOFT_RIM = 1.3
MIN_BRIGHTNESS, MAX_BRIGHTNESS = -0.7, 1.4


@rawkernel
def _list_nuclei(
    features: Array, numbers: Array, roots: Array, nuclei: Array, rows: Array, binning: Array
) -> None:
    for label in range(first_item(), roots.shape[0], item_step()):
        root = roots[label]
        nuclei[label] = numbers[root] if features[root, SCORE] > 0 else i32(0)
        if features[label, SCORE] > 0:
            index, width = numbers[label] - 1, features[label, MEAN] / f64(BINS_PER_MEAN)
            rows[index] = label
            binning[index, 0] = f32(-width / 2)
            binning[index, 1] = f32(1 / width)


def list_nuclei(
    device: Device, features: Array, numbers: Array, roots: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return each basin's int32 nucleus or 0, and each nucleus's int32 basin and its binning.

    `numbers` is the int32 running count of the rows of `features` with a score above 0, and
    `count` is its last value. The binning is for `compute_region_histograms`.
    """
    nuclei, rows = device.empty(roots.shape, np.int32), device.empty(count, np.int32)
    binning = device.empty((count, 2), np.float32)
    device.launch_per_item(
        _list_nuclei, roots.shape[0], features, numbers, roots, nuclei, rows, binning
    )
    return nuclei, rows, binning


@rawkernel
def _compute_thresholds(
    features: Array, rows: Array, models: Array, w: Array, thresholds: Array
) -> None:
    """`w` is an `OutlineWeights`, whose fields the terms follow."""
    for index in range(first_item(), thresholds.shape[0], item_step()):
        if index == 0:
            thresholds[0] = f32(HUGE)
            continue
        own, gaussian = features[rows[index - 1]], models[index - 1, 1]
        top_bin = gaussian[MODEL_MEAN] + f64(TOP_SIGMAS) * gaussian[MODEL_SIGMA]
        top = log(max(top_bin / f64(BINS_PER_MEAN), f64(1.0)))
        sharp_rim = log(sqrt(own[AREA] / f64(math.pi))) + f64(SHARP_RIM_RADII)
        softness = max(own[RIM] - max(sharp_rim, f64(SHARP_RIM)), f64(0.0))
        exponent = (
            w[0]
            + w[1] * min(max(own[BRIGHTNESS], f64(MIN_BRIGHTNESS)), f64(MAX_BRIGHTNESS))
            + w[2] * top
            + w[3] * own[RIM]
            + w[4] * max(top - f64(FLAT_TOP), f64(0.0)) * softness
            + w[5] * own[HAZE]
            + w[6] * own[VARIATION]
            + w[7] * own[ELONGATION]
            + w[8] * max(own[RIM] - f64(SOFT_RIM), f64(0.0))
        )
        thresholds[index] = f32(own[MEAN] * exp(exponent))


def compute_outline_thresholds(
    device: Device, features: Array, rows: Array, models: Array, weights: Array
) -> Array:
    """Return the float32 threshold of each nucleus from 1, after `HUGE` for no nucleus.

    `rows` is from `list_nuclei`, `models` from `fit_models` on its histograms, and `weights` is
    an `OutlineWeights` as float64.
    """
    thresholds = device.empty(rows.shape[0] + 1, np.float32)
    device.launch_per_item(
        _compute_thresholds, thresholds.size, features, rows, models, weights, thresholds
    )
    return thresholds
