"""A result's Parquet tables, written a row group at a time."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from gpu_seg.core.columns import Categorical, Columns

type ArrowTable = Any


def to_arrow(columns: Columns, field_name: str) -> ArrowTable:
    """Return `columns` as a `pyarrow.Table`, with `field_name` as a last column `field`."""
    import pyarrow as pa

    arrays = {
        name: pa.array(column.categories, pa.string()).take(column.codes)
        if isinstance(column, Categorical)
        else column
        for name, column in columns.items()
    }
    return pa.table(arrays | {"field": pa.repeat(field_name, len(columns["y"]))})


class TableWriter:
    """Writes a file in a staging directory. It needs at least one `append`, for the schema."""

    def __init__(self, path: Path) -> None:
        self._path, self._stack = path, ExitStack()
        self._writer: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def append(self, table: ArrowTable) -> None:
        """Write `table` as one row group, unless it is empty."""
        import pyarrow as pa
        from pyarrow import parquet

        if self._writer is None:
            text = [field.name for field in table.schema if field.type == pa.string()]
            sink = self._stack.enter_context(pa.OSFile(os.fsencode(self._path), "wb"))
            writer = parquet.ParquetWriter(sink, table.schema, use_dictionary=text)
            self._writer = self._stack.enter_context(writer)
        if len(table):
            self._writer.write_table(table)
