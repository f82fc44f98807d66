"""Range queries on a result's table that decode only the Parquet row groups that can match."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, parquet

from gpu_seg.io.readers import wrap_read_errors

if TYPE_CHECKING:
    from gpu_seg.io.results import Result

type Columns = dict[str, NDArray[Any]]
type Ranges = Mapping[str, tuple[float, float]]
"""The inclusive minimum and maximum of each of some columns."""


class RowGroupReader:
    """Reads `columns` of a table, with excluded objects. Thread-safe; caches decoded row groups.

    The column `channel` is returned as indices into `result.probe_channels`.
    """

    def __init__(self, result: "Result", table_name: str, columns: Sequence[str]) -> None:
        self._path = result.get_table_path(table_name)
        self._channels = pa.array(result.probe_channels, pa.string())
        with wrap_read_errors(f"{self._path} cannot be read"):
            self._metadata = parquet.read_metadata(self._path)
        self._stored_columns = self._metadata.schema.names
        self._columns = [name for name in columns if name in self._stored_columns]
        self._groups: dict[int | None, Columns] = {}
        self._extrema: dict[str, NDArray[np.float64]] = {}
        self._locks = {index: threading.Lock() for index in (None, *range(self.group_count))}

    @property
    def group_count(self) -> int:
        return self._metadata.num_row_groups

    def read_rows(self, ranges: Ranges) -> Columns:
        """Return the rows whose values lie in all of `ranges`, in stored order."""
        overlaps = np.ones(self.group_count, np.bool_)
        for name, (minimum, maximum) in ranges.items():
            minima, maxima = self._get_extrema(name).T
            overlaps &= (maxima >= minimum) & (minima <= maximum)
        parts = []
        for index in np.flatnonzero(overlaps).tolist() or (None,):
            group = self.read_group(index)
            selected = np.ones(len(group[self._columns[0]]), np.bool_)
            for name, (minimum, maximum) in ranges.items():
                selected &= (group[name] >= minimum) & (group[name] <= maximum)
            parts.append(select_rows(group, np.flatnonzero(selected)))
        return concatenate_columns(parts)

    def read_group(self, index: int | None) -> Columns:
        """Return row group `index`, or no rows for None."""
        with self._locks[index]:
            if index not in self._groups:
                self._groups[index] = self._decode_group(index)
            return self._groups[index]

    def _get_extrema(self, name: str) -> NDArray[np.float64]:
        """Return the (group_count, 2) minimum and maximum of a column, from the file's footer."""
        if name not in self._extrema:
            extrema = np.tile([-np.inf, np.inf], (self.group_count, 1))
            column = self._stored_columns.index(name)
            for index in range(self.group_count):
                statistics = self._metadata.row_group(index).column(column).statistics
                if statistics and statistics.has_min_max:
                    extrema[index] = statistics.min_raw, statistics.max_raw
            self._extrema[name] = extrema
        return self._extrema[name]

    def _decode_group(self, index: int | None) -> Columns:
        texts = [name for name in ("channel", "reason") if name in self._columns]
        with (
            wrap_read_errors(f"{self._path} cannot be read"),
            parquet.ParquetFile(self._path, metadata=self._metadata, read_dictionary=texts) as file,
        ):
            table = file.read_row_groups([] if index is None else [index], self._columns)
        return {name: self._to_numpy(name, table[name].combine_chunks()) for name in self._columns}

    def _to_numpy(self, name: str, column: Any) -> NDArray[Any]:
        if pa.types.is_dictionary(column.type):
            values = column.dictionary
            if name == "channel":
                values = compute.index_in(values.cast(pa.string()), self._channels)
            return values.to_numpy(zero_copy_only=False).take(column.indices.to_numpy())
        return column.to_numpy(zero_copy_only=False)


def select_rows(columns: Columns, selection: NDArray[Any]) -> Columns:
    """Return the rows of `columns` at `selection`, a mask or indices."""
    return {name: values[selection] for name, values in columns.items()}


def concatenate_columns(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
