"""EM must recover histograms that are drawn from the model itself."""

import numpy as np
import pytest
from scipy.stats import norm

from gpu_seg.kernels.em import ALPHA, AREA, MEAN, SIGMA
from tests.helpers.stages import encode_spans, run_stage

LEVELS = np.arange(256)


def make_histogram(background, *nuclei):
    """Return the int32 histogram of Eq. 7, computed independently of the implementation."""
    area, level, sigma = background
    counts = area * norm.pdf(LEVELS, level, sigma)
    for area, mean, sigma, alpha in nuclei:
        contrast, boundary_contrast = np.maximum(LEVELS - level, 1e-9), mean - 2 * sigma - level
        glow = 2 * area * alpha**2 / contrast * np.log(boundary_contrast / contrast)
        counts += area * norm.pdf(LEVELS, mean, sigma) + glow * (
            (contrast >= 1) & (contrast < boundary_contrast)
        )
    return np.rint(counts).astype(np.int32)


def fit_model(backend, histogram, orders, fit_background=True, background=0.0):
    return run_stage(
        backend, "fit_models", histogram[None], np.array([background]), fit_background, orders, 100
    )


def test_one_nucleus_and_its_glow_are_recovered(backend):
    (model,) = fit_model(backend, make_histogram((800_000, 20, 3), (150_000, 160, 14, 0.3)), 1)
    assert model[0, [MEAN, SIGMA]] == pytest.approx([20, 3], rel=0.04)
    assert model[1, [AREA, MEAN, SIGMA]] == pytest.approx([150_000, 160, 14], rel=0.03)
    assert model[1, ALPHA] == pytest.approx(0.3, rel=0.05)


def test_without_glow_the_areas_are_recovered(backend):
    (model,) = fit_model(backend, make_histogram((800_000, 20, 3), (150_000, 160, 14, 0)), 1)
    assert model[:, :ALPHA].ravel() == pytest.approx([800_000, 20, 3, 150_000, 160, 14], rel=0.01)


def test_two_intensity_populations_are_recovered(backend):
    histogram = make_histogram((800_000, 20, 3), (90_000, 110, 8, 0.2), (60_000, 200, 10, 0.2))
    (model,) = fit_model(backend, histogram, 2)
    assert model[1:, MEAN] == pytest.approx([110, 200], abs=1.5)
    assert model[1:, AREA] == pytest.approx([90_000, 60_000], rel=0.06)


def test_glow_is_recovered_from_a_truncated_region_histogram(backend):
    histogram = make_histogram((0, 20, 3), (40_000, 170, 12, 0.4)) * (LEVELS > 60).astype(np.int32)
    (model,) = fit_model(backend, histogram, 1, fit_background=False, background=20.0)
    assert model[1, [MEAN, SIGMA]] == pytest.approx([170, 12], rel=0.04)
    assert model[1, ALPHA] == pytest.approx(0.4, rel=0.1)


def test_saturated_top_bin_is_ignored(backend):
    histogram = make_histogram((800_000, 20, 3), (150_000, 160, 14, 0.3))
    clipped = histogram + 90_000 * (LEVELS == 255).astype(np.int32)
    np.testing.assert_array_equal(fit_model(backend, clipped, 2), fit_model(backend, histogram, 2))


def test_thresholds_lie_at_the_boundary_intensity_and_the_mean(backend):
    model = np.array([[[800_000, 20, 3, 0], [150_000, 160, 14, 0.3]]], float)
    ((threshold, inner),) = run_stage(backend, "compute_model_thresholds", model)
    assert 160 - 5 * 14 < threshold < 160 - 2 * 14
    assert inner == 160


def test_an_empty_histogram_has_no_thresholds(backend):
    models = fit_model(backend, np.zeros(256, np.int32), 2)
    assert run_stage(backend, "compute_model_thresholds", models).tolist() == [[-1, -1]]


def test_histograms_of_regions_count_only_their_own_pixels(backend):
    values = np.array([[[0, 1, 2], [9, 1, -4]]], np.float32)
    labels = np.array([[[1, 1, 2], [2, 0, 3]]], np.int32)
    regions, binning = np.array([0, 1, 2, 1], np.int32), np.array([[0, 1], [0, 1]], np.float32)
    spans = encode_spans(labels)
    histograms = run_stage(
        backend, "compute_region_histograms", values, labels, spans, regions, binning, 4
    )
    assert histograms.tolist() == [[2, 1, 0, 0], [0, 0, 1, 1]]
