"""Effect sizes between two populations of nuclei, with jackknife intervals.

The jackknife leaves out one unit of replication at a time. With the few units of a real
experiment, a bootstrap's intervals are far too narrow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from gpu_seg.analysis.histograms import StreamingHistogram
from gpu_seg.analysis.measures import Measure

type Sums = NDArray[np.float64]
"""Along the last axis: the count, the sum, the sum of squares, then a coarse histogram."""
type Statistic = Callable[[Sums, Sums], Any]
type Unit = Literal["sample", "slide", "field", "nucleus"]

SIGNIFICANCE_LEVEL = 0.05
MAX_OVERLAP_BINS = 24


@dataclass(frozen=True)
class Population:
    """The measures of one group, by resampling `unit`.

    Samples have equal weight in every statistic. With another unit, nuclei have.
    """

    name: str
    histograms: dict[Measure, StreamingHistogram]
    unit: Unit

    @property
    def is_replicated(self) -> bool:
        """Whether the units are independent specimens, rather than parts of one."""
        return self.unit in ("sample", "slide")


class Estimate(NamedTuple):
    value: float
    standard_error: float = np.nan
    degrees_of_freedom: float = np.nan


def compare_populations(a: Population, b: Population, is_paired: bool = False) -> pd.DataFrame:
    """Return a row for each measure, without the columns that `adjust_p_values` adds.

    With `is_paired`, equal unit indices are pairs, and a unit without its partner is left out.
    """
    return pd.DataFrame(
        [
            {"channel": measure.channel, "measure": measure.name}
            | _compare_measure((a, b), measure, is_paired)
            | {"region": measure.region}
            for measure in a.histograms
        ]
    )


def adjust_p_values(table: pd.DataFrame) -> pd.DataFrame:
    """Insert `p_adjusted` and `different` after `p`. `different` is NA where `p` is NaN.

    Holm's method is applied to the rows of whole results, and separately to those of regions.
    """
    adjusted = pd.Series(np.nan, table.index)
    for _, family in table["p"].groupby(table["region"] == ""):
        ranked = family.dropna().sort_values()
        adjusted[ranked.index] = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    is_different = (adjusted < SIGNIFICANCE_LEVEL).astype("boolean").mask(adjusted.isna())
    position = list(table.columns).index("p") + 1
    added = pd.DataFrame({"p_adjusted": adjusted, "different": is_different})
    return pd.concat([table.iloc[:, :position], added, table.iloc[:, position:]], axis=1)


def _compare_measure(
    populations: Sequence[Population], measure: Measure, is_paired: bool
) -> dict[str, Any]:
    histograms = [each.histograms[measure] for each in populations]
    included = [each.moments[:, 0] > 0 for each in histograms]
    if is_paired:
        included = [included[0] & included[1]] * 2
    weights = [
        _compute_weights(histogram, mask, population.unit)
        for histogram, mask, population in zip(histograms, included, populations, strict=True)
    ]
    counts = [int(h.moments[mask, 0].sum()) for h, mask in zip(histograms, included, strict=True)]
    bin_starts = _find_equal_frequency_bins(histograms, min(counts))
    row: dict[str, Any] = {"n_a": counts[0], "n_b": counts[1]}
    sums = []
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for side, histogram, weight in zip("ab", histograms, weights, strict=True):
            coarse = np.add.reduceat(histogram.histograms, bin_starts, axis=1)
            sums.append((np.hstack([histogram.moments, coarse]) * weight[:, None])[weight > 0])
            row[f"mean_{side}"] = _compute_mean(sums[-1].sum(axis=0))
            row[f"median_{side}"] = (
                histogram.compute_quantile(0.5, weight) if weight.any() else np.nan
            )
        is_replicated = [each.is_replicated for each in populations]
        for name, statistic, transform in _EFFECTS:
            value, error, degrees = (
                _jackknife_pairs(statistic, *sums)
                if is_paired
                else _jackknife(statistic, sums, is_replicated)
            )
            half_width = error * stdtrit(degrees, 1 - SIGNIFICANCE_LEVEL / 2)
            low, high = transform(value - half_width), transform(value + half_width)
            row |= {name: transform(value), f"{name}_low": low, f"{name}_high": high}
            if name == "difference":
                is_zero = abs(value) <= 1e-12 * abs(row["mean_a"]) and not np.isnan(error)
                p = 1.0 if is_zero else 2 * stdtr(degrees, -abs(np.divide(value, error)))
    return row | {"p": p, "units_a": len(sums[0]), "units_b": len(sums[1])}


def _compute_weights(
    histogram: StreamingHistogram, included: NDArray[np.bool_], unit: Unit
) -> NDArray[np.float64]:
    """Return the weight of a value of each unit. Weights keep the total count."""
    counts = histogram.moments[:, 0]
    if unit != "sample" or not included.any():
        return included.astype(np.float64)
    return included * counts[included].mean() / np.maximum(counts, 1)


def _find_equal_frequency_bins(
    histograms: Sequence[StreamingHistogram], value_count: int
) -> NDArray[np.int64]:
    """Return the first fine bin of each coarse bin. Finer ones would bias the overlap down."""
    fractions = np.mean([h.histograms.sum(axis=0) / max(h.count, 1) for h in histograms], axis=0)
    bin_count = np.clip(round(value_count ** (1 / 3)), 2, MAX_OVERLAP_BINS)
    centers = np.cumsum(fractions) - fractions / 2
    coarse_bins = np.minimum(np.floor(centers * bin_count), bin_count - 1)
    return np.flatnonzero(np.diff(coarse_bins, prepend=-1))


def _jackknife(statistic: Statistic, units: list[Sums], is_replicated: list[bool]) -> Estimate:
    """Estimate `statistic` from two independent sets of `units`."""
    a, b = (each.sum(axis=0) for each in units)
    counts, value = np.array([len(each) for each in units]), statistic(a, b)
    if not counts.min():
        return Estimate(value)
    variance_a = np.var(statistic(a - units[0], b)) if counts[0] > 1 else 0.0
    variance_b = np.var(statistic(a, b - units[1])) if counts[1] > 1 else 0.0
    variances = (counts - 1) * np.array([variance_a, variance_b])
    has_replicates = (counts > 1) & is_replicated
    if has_replicates.sum() == 1:
        # A single specimen is taken to vary as much as one of the other side's.
        several, single = np.argsort(~has_replicates)
        variances[single] = max(variances[single], counts[several] * variances[several])
        return Estimate(value, np.sqrt(variances.sum()), counts[several] - 1)
    if counts.min() < 2:
        return Estimate(value)
    welch_degrees = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    # With unequal counts, Welch's degrees of freedom are too high whenever the smaller side's
    # variance is low by chance. A side that one unit dominates is as small as its effective count.
    effective_count = min(each[:, 0].sum() ** 2 / (each[:, 0] ** 2).sum() for each in units)
    degrees = np.fmax(np.fmin(welch_degrees, 2 * (np.ceil(effective_count - 1e-9) - 1)), 1)
    return Estimate(value, np.sqrt(variances.sum()), degrees)


def _jackknife_pairs(statistic: Statistic, units_a: Sums, units_b: Sums) -> Estimate:
    """Estimate `statistic` by leaving out one pair of rows at a time."""
    a, b, pair_count = units_a.sum(axis=0), units_b.sum(axis=0), len(units_a)
    if pair_count < 2:
        return Estimate(statistic(a, b))
    variance = (pair_count - 1) * np.var(statistic(a - units_a, b - units_b))
    return Estimate(statistic(a, b), np.sqrt(variance), pair_count - 1)


def _compute_mean(sums: Sums) -> Any:
    return sums[..., 1] / sums[..., 0]


def _compute_cohens_d(a: Sums, b: Sums) -> Any:
    squares = sum(each[..., 2] - each[..., 1] * _compute_mean(each) for each in (a, b))
    return (_compute_mean(b) - _compute_mean(a)) / np.sqrt(squares / (a[..., 0] + b[..., 0] - 2))


def _compute_overlap(a: Sums, b: Sums) -> Any:
    return np.minimum(a[..., 3:] / a[..., :1], b[..., 3:] / b[..., :1]).sum(axis=-1)


_EFFECTS: tuple[tuple[str, Statistic, Callable[[Any], Any]], ...] = (
    ("difference", lambda a, b: _compute_mean(b) - _compute_mean(a), float),
    ("ratio", lambda a, b: np.log(_compute_mean(b) / _compute_mean(a)), np.exp),
    ("cohens_d", _compute_cohens_d, float),
    ("overlap", _compute_overlap, lambda fraction: np.clip(fraction, 0, 1)),
)
"""Each effect's column, its statistic, and the transform from the scale of its interval."""
