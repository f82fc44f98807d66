"""The intensity of every channel within each object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core import rle
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.kernels.intensities import MAXIMUM, SQUARES, TOTAL
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.tiling.tile_batch import Region

ACCUMULATORS: dict[str, np.ufunc] = {
    "intensity_totals": np.add,
    "intensity_squares": np.add,
    "intensity_maxima": np.maximum,
}
"""How the columns of `split_intensities` merge across seams, in the order of `Intensities`."""


class Intensities(NamedTuple):
    """Of one channel, with a float64 for each object. Pixels that are not finite count as 0."""

    totals: NDArray[np.float64]
    squares: NDArray[np.float64]
    maxima: NDArray[np.float64]
    """Of the finite pixels, or -inf."""

    def merge(self, other: "Intensities") -> "Intensities":
        """Return the intensities of the union of each object with its counterpart in `other`."""
        merges = zip(ACCUMULATORS.values(), self, other, strict=True)
        return Intensities(*(merge(first, second) for merge, first, second in merges))

    def get_columns(self, area: NDArray[Any]) -> Columns:
        """Return `mean`, the population's `std`, and `max`. They are NaN where `area` is 0."""
        count = np.where(area > 0, area, np.nan)
        mean = self.totals / count
        return {
            "mean": mean,
            "std": np.sqrt(np.maximum((self.squares - self.totals * mean) / count, 0)),
            "max": np.where(self.maxima > -np.inf, self.maxima, np.nan),
        }


def measure_intensities(
    backend: Backend, region: Region, runs: Array, offsets: Array
) -> list[Array]:
    """Return the table of the stage of this name for each group of the contiguous `region`.

    `runs` is sorted by object, and `offsets` has each one's first run. A group takes one launch.
    """
    top, left, _, _ = region.box
    return [
        backend.measure_intensities(pixels, top, left, runs, offsets)
        for pixels in region.groups.values()
    ]


def list_object_pixels(
    backend: Backend, runs: rle.Runs, box: Box
) -> tuple[Array, NDArray[np.int64]]:
    """Return the `indices` of the stage `measure_pixels` and, on the host, its `offsets`.

    `runs` is on the host and sorted by object. The images will show `box`.
    """
    starts = np.append(0, np.cumsum(runs[:, rle.LENGTH], dtype=np.int64))
    indices = backend.list_pixels(
        backend.upload(runs),
        backend.upload(starts[:-1]),
        int(starts[-1]),
        box.top,
        box.left,
        box.shape[1],
    )
    return indices, starts[rle.get_label_offsets(runs)]


def split_intensities(tables: Sequence[NDArray[np.float64]]) -> Columns:
    """Return the host `tables` of `measure_intensities` as (objects, channels) columns."""
    return {
        name: np.hstack([table[:, :, index] for table in tables])
        for name, index in zip(ACCUMULATORS, (TOTAL, SQUARES, MAXIMUM), strict=True)
    }


def list_intensities(columns: Columns) -> list[Intensities]:
    """Return each channel of the columns of `split_intensities`."""
    by_channel = (np.ascontiguousarray(columns[name].T) for name in ACCUMULATORS)
    return list(map(Intensities, *by_channel))


def get_nucleus_columns(name: str, intensities: Intensities, area: NDArray[Any]) -> Columns:
    """Return the table columns of the channel `name`."""
    statistics = intensities.get_columns(area)
    columns = {"mean": statistics.pop("mean"), "total": intensities.totals, **statistics}
    return {f"{statistic}_{name}": column for statistic, column in columns.items()}


def get_cell_columns(
    name: str,
    nucleus: Intensities,
    cytoplasm: Intensities,
    cell_area: NDArray[Any],
    cytoplasm_area: NDArray[Any],
) -> Columns:
    """Return the table columns of the channel `name` in each cell and in its cytoplasm."""
    compartments = {
        "cell": nucleus.merge(cytoplasm).get_columns(cell_area),
        "cytoplasm": cytoplasm.get_columns(cytoplasm_area),
    }
    return {
        f"{compartment}_{statistic}_{name}": column
        for compartment, columns in compartments.items()
        for statistic, column in columns.items()
    }
