"""Distributions in memory that does not grow with the number of values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BIN_COUNT = 4096
BINS_PER_OCTAVE = 32
MIN_OCTAVE = -56  # smaller values, and those that are not positive, share bin 0


class StreamingHistogram:
    """A histogram and the first moments of the values of each resampling unit.

    With `is_integer` each integer has its own bin. Otherwise bins are logarithmic.

    Attributes
    ----------
    histograms
        (unit_count, BIN_COUNT) counts.
    moments
        (unit_count, 3): the count, the sum and the sum of squares.
    """

    def __init__(self, unit_count: int = 1, is_integer: bool = False) -> None:
        self.is_integer = is_integer
        self.histograms = np.zeros((unit_count, BIN_COUNT), np.int64)
        self.moments = np.zeros((unit_count, 3))

    @property
    def count(self) -> int:
        return int(self.moments[:, 0].sum())

    def add(self, values: Any, units: NDArray[Any] | int = 0) -> None:
        """Add the finite `values`, each to its index in `units`."""
        values = np.asarray(values, np.float64)
        is_finite = np.isfinite(values)
        values, units = values[is_finite], np.broadcast_to(units, values.shape)[is_finite]
        bins = values
        if not self.is_integer:
            bins = (np.log2(np.maximum(values, 2.0**MIN_OCTAVE)) - MIN_OCTAVE) * BINS_PER_OCTAVE
        indices = units * BIN_COUNT + np.clip(bins, 0, BIN_COUNT - 1).astype(np.int64)
        np.add.at(self.histograms.ravel(), indices, 1)
        self.moments += np.transpose(
            [np.bincount(units, values**power, len(self.moments)) for power in range(3)]
        )

    def compute_bin_edges(self, bins: Any) -> Any:
        """Return the lower edge of each of `bins`. A fractional index interpolates."""
        return bins - 0.5 if self.is_integer else 2 ** (bins / BINS_PER_OCTAVE + MIN_OCTAVE)

    def compute_quantile(self, fraction: float, weights: NDArray[Any] | None = None) -> float:
        """Return a quantile of all values, with those of each unit weighted by `weights`."""
        counts = self.histograms.sum(axis=0) if weights is None else weights @ self.histograms
        cumulative = np.cumsum(counts)
        rank = fraction * cumulative[-1]
        index = int(np.searchsorted(cumulative, rank))
        if self.is_integer or not index:
            return float(index)
        return float(self.compute_bin_edges(index + 1 - (cumulative[index] - rank) / counts[index]))
