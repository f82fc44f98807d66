"""Run-length encoding of labels, and decoding."""

import numpy as np

from cpu_reference.intrinsics import Array, shift


def encode_runs(labels: Array) -> Array:
    """Return the flat index, length and label of every run of a label other than 0."""
    firsts = np.flatnonzero((labels != 0) & (labels != shift(labels, 0, -1, fill=0)))
    lasts = np.flatnonzero((labels != 0) & (labels != shift(labels, 0, 1, fill=0)))
    return np.stack([firsts, lasts - firsts + 1, labels.ravel()[firsts]], axis=1).astype(np.int32)


def sum_runs(values: Array, runs: Array) -> Array:
    """Return the sum of the finite `values` along each row of `encode_runs`."""
    finite = np.where(np.isfinite(values), values, 0).astype(np.float64).ravel()
    return np.array([finite[start : start + length].sum() for start, length, _ in runs], np.float64)


def rasterize_runs(
    runs: Array, ids: Array, first_label: int, top: int, left: int, level: int, out: Array
) -> Array:
    """Write each run's id into `out`, which shows every `2 ** level`-th pixel from a corner."""
    rows, columns = (
        start + (np.arange(n) << level) for start, n in zip((top, left), out.shape, strict=True)
    )
    for y, x, length, label in runs:
        out[np.ix_(rows == y, (columns >= x) & (columns < x + length))] = ids[label - first_label]
    return out
