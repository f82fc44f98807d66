"""Robust statistics of host arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAD_SIGMAS = 1.4826  # a Gaussian's sigma over its median absolute deviation


def compute_weighted_median(values: NDArray[Any], weights: NDArray[Any]) -> float:
    """Return the lowest of `values` at which the cumulative sum of `weights` reaches half."""
    order = np.argsort(values, kind="stable")  # np.quantile refuses weights that are all 0
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, cumulative[-1] / 2)]])
