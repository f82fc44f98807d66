"""A bounded sample of a result's nuclei with their probes, from which the report is made."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.threads import parallel_map
from gpu_seg.io.crops import CropReader
from gpu_seg.io.row_groups import Columns, RowGroupReader, concatenate_columns, select_rows

MAX_ID_RANGES = 8
MIN_RANGE_SIZE = 1024
MAX_PROBES_PER_NUCLEUS = 8  # a higher mean count shrinks the sample in proportion
PROBE_SEARCH_MARGIN_PX = 1024  # around the centroids of a range's nuclei


@dataclass(frozen=True)
class TableSample:
    """Evenly spaced ranges of consecutive ids, which are cheap to read.

    Attributes
    ----------
    objects
        Nuclei or regions by ascending id, without those that `exclusions.csv` lists.
    probes
        All probes of the usable ones, or None. Without nuclei, probes from one row group.
    is_complete
        Whether the ranges cover the table.
    """

    objects: Columns
    probes: Columns | None
    is_complete: bool


def read_table_sample(reader: CropReader, max_count: int) -> TableSample:
    """Read at most `max_count` objects of `reader.result`, with their probes."""
    result, counts = reader.result, reader.result.metadata.counts
    if not result.has_objects:
        group_count = reader.probes.group_count
        probes = reader.probes.read_group(group_count // 2 if group_count else None)
        return TableSample(
            {name: np.empty(0) for name in ("id", "y", "x")}, probes, group_count < 2
        )
    count = counts[result.object_table]
    probes_per_nucleus = counts.get("probes", 0) / max(count, 1)
    max_count = int(max_count / max(probes_per_nucleus / MAX_PROBES_PER_NUCLEUS, 1)) + 1
    ranges = [(1, count)]
    if count > max_count:
        range_count = int(np.clip(max_count // MIN_RANGE_SIZE, 1, MAX_ID_RANGES))
        size = max_count // range_count
        centers = [(2 * index + 1) * count // (2 * range_count) for index in range(range_count)]
        ranges = [(center - size // 2 + 1, center - size // 2 + size) for center in centers]
    objects_reader = (
        RowGroupReader(result, "regions", ["id", "y", "x", "area", "mean_thickness"])
        if result.is_tissue
        else reader.nuclei
    )
    probes_reader = reader.probes if result.probe_channels else None

    def read_range(id_range: tuple[int, int]) -> tuple[Columns, Columns]:
        objects = objects_reader.read_rows({"id": id_range})
        if result.excluded_ids:
            objects = select_rows(objects, ~np.isin(objects["id"], result.excluded_ids))
        if probes_reader is None:
            return objects, {}
        bounds = {axis: _compute_search_range(objects[axis]) for axis in "yx"}
        probes = probes_reader.read_rows({"nucleus": id_range, **bounds})
        return objects, select_rows(
            probes, np.isin(probes["nucleus"], objects["id"][objects["usable"]])
        )

    objects, probes = map(concatenate_columns, zip(*parallel_map(read_range, ranges), strict=True))
    return TableSample(objects, probes or None, count <= max_count)


def _compute_search_range(centroids: NDArray[Any]) -> tuple[float, float]:
    low, high = centroids.min(initial=np.inf), centroids.max(initial=-np.inf)
    return low - PROBE_SEARCH_MARGIN_PX, high + PROBE_SEARCH_MARGIN_PX
