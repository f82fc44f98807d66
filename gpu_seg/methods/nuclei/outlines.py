"""The last step of `adaptive`: each nucleus's outline, from the model of its own histogram."""

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.foreground import SEED_HEIGHT
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.outline_thresholds import OutlineWeights
from gpu_seg.methods.nuclei.candidates import Basins, Candidates

HISTOGRAM_BINS = 24
MIN_BIN = 7  # as in the paper, a region's histogram starts above the background
EM_ITERATIONS = 2
SHARPENING = 1.3
OUTLINE_WEIGHTS = OutlineWeights(
    bias=0.42,
    brightness=-0.37,
    top=-0.47,
    rim=-0.79,
    dome=-2.78,
    haze=-0.61,
    variation=-0.73,
    elongation=0.23,
    soft_rim=1.03,
)


def fit_histograms(backend: Backend, basins: Basins, nuclei: Array, binning: Array) -> Array:
    """Fit a Gaussian and its glow to each nucleus. The arrays are from the stage `list_nuclei`."""
    histograms = backend.compute_region_histograms(
        basins.values, basins.labels, basins.spans, nuclei, binning, HISTOGRAM_BINS
    )
    histograms[:, :MIN_BIN] = 0
    backgrounds = backend.zeros(binning.shape[0], np.float64)
    return backend.fit_models(histograms, backgrounds, False, 1, EM_ITERATIONS)


def label_nuclei(
    backend: Backend,
    candidates: Candidates,
    numbers: Array,
    count: int,
    reduction: int,
    shape: tuple[int, int, int],
) -> tuple[Array, Array]:
    """Return int32 labels of `shape`, and the row of `candidates.features` for each from 1.

    `numbers` is the running count of the candidates that score above 0, and `count` is its last.
    """
    basins, features = candidates.basins, candidates.features
    nuclei, rows, binning = backend.list_nuclei(features, numbers, candidates.roots, count)
    models = fit_histograms(backend, basins, nuclei, binning)
    weights = backend.upload(np.array(OUTLINE_WEIGHTS))
    thresholds = backend.compute_outline_thresholds(features, rows, models, weights)
    images = basins.values, basins.blurred, SHARPENING
    paths = basins.labels, basins.spans, basins.parents, basins.elevation, SEED_HEIGHT
    labels = backend.threshold_nuclei(*paths, *images, nuclei, thresholds)
    if reduction > 1:
        labels = backend.upsample_labels(labels, *images, thresholds, reduction, shape)
    return labels, rows
