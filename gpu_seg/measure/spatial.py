"""Sums over the nuclei of a field on a coarse grid, which add up over the parts of its table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box

MAX_CELLS_PER_SIDE = 16
MIN_CELL_PX = 256

COUNT, AREA, LOG_AREA, INTENSITY, FOCUS, FOCUS_COUNT = range(6)
"""Rows of `sum_by_cell`. `FOCUS_COUNT` counts the nuclei whose focus is not NaN."""


@dataclass(frozen=True)
class FieldSummary:
    """What the quality checks see of a finished field. Its size is bounded for any slide."""

    box: Box
    thumbnail: NDArray[Any]
    """The nuclear channel at a stride."""
    cell_sums: NDArray[np.float64]
    """`sum_by_cell` of all nuclei."""
    exclusion_counts: dict[str, Any]
    """The number of unusable nuclei for each reason."""
    radius: float | None
    """The estimated or given radius of a typical nucleus, in px."""


def get_grid_shape(box: Box) -> tuple[int, int]:
    """Return the rows and columns of the equal cells into which `box` is divided."""
    cell_px = max(max(box.shape) / MAX_CELLS_PER_SIDE, MIN_CELL_PX)
    rows, columns = (max(int(size / cell_px), 1) for size in box.shape)
    return rows, columns


def sum_by_cell(nuclei: Columns, intensity_column: str, box: Box) -> NDArray[np.float64]:
    """Return (6, rows, columns) sums over the `nuclei` whose centroid is in each cell of `box`."""
    (rows, columns), (height, width) = get_grid_shape(box), box.shape
    row = ((nuclei["y"] - box.top) * (rows / height)).astype(np.intp)
    cells = row * columns + ((nuclei["x"] - box.left) * (columns / width)).astype(np.intp)
    area, focus = nuclei["area"], nuclei["focus"]
    has_focus = focus == focus
    terms = (
        None,
        area,
        np.log(area),
        nuclei[intensity_column],
        np.where(has_focus, focus, 0),
        has_focus,
    )
    sums = [np.bincount(cells, weights, rows * columns) for weights in terms]
    return np.array(sums, np.float64).reshape(-1, rows, columns)
