import numpy as np
import pytest
from scipy import stats
from scipy.special import stdtr

from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.analysis.measures import Measure
from gpu_seg.analysis.populations import (
    Population,
    _compute_mean,
    _jackknife,
    adjust_p_values,
    compare_populations,
)

SIGNAL = Measure("signal")


def create_population(values_by_unit, unit):
    histogram = StreamingHistogram(len(values_by_unit))
    for index, values in enumerate(values_by_unit):
        histogram.add(values, index)
    return Population("", {SIGNAL: histogram}, unit)


@pytest.mark.parametrize(
    ("sizes_a", "sizes_b", "is_replicated"),
    [
        ([300] * 2, [300] * 2, [True, True]),
        ([300] * 2, [300] * 8, [True, True]),
        ([300] * 3, [300] * 8, [True, True]),
        ([300], [300] * 4, [True, True]),
        ([3000, *[30] * 5], [3000, *[30] * 5], [True, True]),
        ([15] * 20, [300] * 4, [False, True]),
    ],
)
def test_false_positive_rate_is_at_most_six_percent(sizes_a, sizes_b, is_replicated):
    rng, false_positives, trial_count = np.random.default_rng(0), 0, 1500
    for _ in range(trial_count):
        units = []
        for sizes, has_replicates in zip((sizes_a, sizes_b), is_replicated, strict=True):
            means = rng.normal(100, 10, len(sizes) if has_replicates else 1)
            means = means + rng.normal(0, 30 / np.sqrt(sizes))
            units.append(np.transpose([sizes, sizes * means]))
        value, error, degrees = _jackknife(
            lambda a, b: _compute_mean(b) - _compute_mean(a), units, is_replicated
        )
        false_positives += stdtr(degrees, -abs(value / error)) < 0.025
    assert false_positives / trial_count <= 0.06


def test_effects_match_two_gaussians_one_sigma_apart():
    rng = np.random.default_rng(0)
    a, b = (create_population(rng.normal(mean, 15, (10, 2000)), "slide") for mean in (100, 115))
    row = adjust_p_values(compare_populations(a, b)).iloc[0]
    effects = {"difference": 15, "ratio": 1.15, "cohens_d": 1, "overlap": 0.617}
    for name, expected in effects.items():
        assert row[name] == pytest.approx(expected, rel=0.025)
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"] < 1.1 * expected
    assert row["median_b"] == pytest.approx(115, rel=0.005)
    assert row["different"]


@pytest.mark.parametrize("is_paired", [False, True])
def test_samples_of_unequal_size_give_the_t_test_of_their_means(is_paired):
    rng, offsets = np.random.default_rng(0), [0, 30, -20, 9]
    sides = [
        [rng.normal(mean + offset, 15, size) for offset, size in zip(offsets, sizes, strict=True)]
        for mean, sizes in ((100, (3000, 30, 50, 200)), (110, (40, 900, 70, 30)))
    ]
    a, b = ([values.mean() for values in side] for side in sides)
    expected = stats.ttest_rel(b, a) if is_paired else stats.ttest_ind(b, a, equal_var=False)
    populations = (create_population(side, "sample") for side in sides)
    row = compare_populations(*populations, is_paired).iloc[0]
    assert row["p"] == pytest.approx(expected.pvalue)
    assert (row["mean_a"], row["n_a"], row["units_a"]) == (pytest.approx(np.mean(a)), 3280, 4)
    interval = [row["difference_low"], row["difference_high"]]
    assert interval == pytest.approx(list(expected.confidence_interval()))
