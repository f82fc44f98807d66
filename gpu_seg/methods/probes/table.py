"""The columns that every detector reports of a probe."""

from typing import Any

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.probe_selection import AMPLITUDE, INTENSITY
from gpu_seg.methods.normalization import Normalization, infer_saturation_level
from gpu_seg.methods.sampling import Sample

COLUMNS: dict[str, Any] = {
    "y": np.float64,
    "x": np.float64,
    "area": np.int32,
    "intensity": np.float64,
    "amplitude": np.float64,
    "saturated": np.bool_,
    "significance": np.float64,
    "sigma": np.float64,
    "cluster": np.bool_,
    "copies": np.float64,
}
"""The rows of a probe table, in order, and the dtype in which each is stored."""


def estimate_normalization(sample: Sample) -> Normalization:
    """Pixels without data take the median, so that they leave the weakest edge."""
    return Normalization(sample.get_quantile(0.5), 1 / sample.get_range(), sample.zero_is_nodata)


def estimate_saturation_level(sample: Sample, normalization: Normalization) -> float:
    """Return the normalised value at which the camera clips."""
    level = int(infer_saturation_level(sample.maximum, sample.windows[0].dtype))
    return (level - normalization.offset) * normalization.gain


def is_saturated(values: Array, saturation_level: float) -> Array:
    return abs(values - saturation_level) <= 1e-6 * abs(saturation_level)


def unravel_indices(indices: Array, shape: tuple[int, int, int]) -> tuple[Array, Array, Array]:
    """Return the window, y and x of flat `indices` into a batch of `shape`."""
    rows = indices // shape[2]
    return rows // shape[1], rows % shape[1], indices % shape[2]


def build_table(backend: Backend, normalization: Normalization, **columns: Array) -> Array:
    """Return `columns` as a (10, n) float64 table, with intensities in the file's units."""
    table = backend.empty((len(COLUMNS), columns["y"].size), np.float64)
    for row, name in enumerate(COLUMNS):
        table[row] = columns[name]
    table[INTENSITY : AMPLITUDE + 1] /= normalization.gain
    return table
