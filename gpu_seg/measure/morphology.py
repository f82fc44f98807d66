"""Position, size and shape, from each object's runs."""

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.kernels import measurement, shapes
from gpu_seg.kernels.intrinsics import Array

ACCUMULATORS: dict[str, np.ufunc] = {"moments": np.add, "start": np.minimum, "stop": np.maximum}
"""How the columns of `split_geometry` merge across seams."""
_MAX_X = 2**31 - 1


def split_geometry(geometry: NDArray[np.int64]) -> Columns:
    """Return the table of the stage `measure_geometry` as the columns of `ACCUMULATORS`."""
    moments, start, stop = np.split(geometry, [measurement.TOP, measurement.BOTTOM], axis=1)
    return {"moments": moments, "start": start, "stop": stop}


def get_position_columns(merged: Columns, box: Box) -> Columns:
    """Return centroid, area and bounding box in the slide, for a field that shows `box`."""
    (area, sum_y, sum_x), start, stop = merged["moments"].T, merged["start"], merged["stop"]
    return {
        "y": sum_y / area + box.top,
        "x": sum_x / area + box.left,
        "area": area.copy(),
        "top": start[:, 0] + box.top,
        "left": start[:, 1] + box.left,
        "bottom": stop[:, 0] + box.top,
        "right": stop[:, 1] + box.left,
        "touches_edge": ((start == 0) | (stop == box.shape)).any(axis=1),
    }


def measure_shapes(backend: Backend, runs: Array, offsets: Array) -> Columns:
    """Return `perimeter` and `shape` for each object, in the memory of `backend`.

    `runs` is sorted by object and then in raster order, and `offsets` has each one's first run.
    These do not merge: an object that a seam has cut is measured again from all of its runs.
    """
    return {
        "perimeter": backend.sum_segments(backend.measure_perimeters(runs, 0, _MAX_X), offsets),
        "shape": backend.measure_shapes(runs, offsets, backend.trace_outlines(runs, offsets)),
    }


def get_shape_columns(measured: Columns) -> Columns:
    """Return the table columns for the output of `measure_shapes`, which is on the host."""
    shape = np.ascontiguousarray(measured["shape"].T)
    return {
        "perimeter": measured["perimeter"],
        "eccentricity": shape[shapes.ECCENTRICITY],
        "solidity": shape[shapes.SOLIDITY],
        "concavities": shape[shapes.CONCAVITIES].astype(np.int32),
        "concavity_depth": shape[shapes.CONCAVITY_DEPTH],
        "fourier_residual": shape[shapes.FOURIER_RESIDUAL],
    }
