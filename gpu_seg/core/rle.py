"""Run-length encoded labels on the host: int32 rows of y, x, length and label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box

type Runs = NDArray[np.int32]

Y, X, LENGTH, LABEL = range(4)


def create_empty_runs() -> Runs:
    return np.empty((0, 4), np.int32)


def from_spans(spans: NDArray[np.int32], window: Box) -> Runs:
    """Convert the (n, 3) rows of `encode_runs`, for images that each show `window`."""
    height, width = window.shape
    y, x = np.divmod(spans[:, 0] % (height * width), width)
    return np.stack([y + window.top, x + window.left, spans[:, 1], spans[:, 2]], axis=1)


def compute_pixel_keys(y: NDArray[Any], x: NDArray[Any]) -> NDArray[np.int64]:
    """Return integers that sort the pixels at `y` and `x` in raster order."""
    return np.asarray((y.astype(np.int64) << 32) + x, np.int64)


def sort_by_label(runs: Runs) -> Runs:
    """Sort `runs` by label and then in raster order, and join those that a seam has cut."""
    # Stable sorts are fast on nearly sorted keys, and on 16 bits.
    runs = runs.take(np.argsort(compute_pixel_keys(runs[:, Y], runs[:, X]), kind="stable"), axis=0)
    labels = runs[:, LABEL].astype(np.min_scalar_type(runs[:, LABEL].max(initial=0)))
    runs = runs.take(np.argsort(labels, kind="stable"), axis=0)
    before, after = runs[:-1], runs[1:]
    continues = (after[:, X] == before[:, X] + before[:, LENGTH]) & (after[:, Y] == before[:, Y])
    starts = np.flatnonzero(
        np.append(True, ~continues | (after[:, LABEL] != before[:, LABEL]))[: len(runs)]
    )
    joined = runs.take(starts, axis=0)
    joined[:, LENGTH] = np.add.reduceat(runs[:, LENGTH], starts)
    return joined


def get_label_offsets(runs: Runs) -> NDArray[np.int32]:
    """Return each label's first row in the output of `sort_by_label`, and then the row count."""
    return np.flatnonzero(np.diff(runs[:, LABEL], prepend=-1, append=-2)).astype(np.int32)
