"""CSV files, in which users' names stay text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from gpu_seg.io.atomic import open_atomic

_FORMULA_START = r"^([=+\-@\t\r])"


def write_csv(path: Path, batches: Iterable[pd.DataFrame]) -> None:
    """Write `batches` under one header. Text that starts like a formula gets a leading quote."""
    with open_atomic(path) as file:
        for index, batch in enumerate(batches):
            table = pa.Table.from_pandas(batch, preserve_index=False)
            escaped = pa.table(list(map(_escape_formulas, table.columns)), table.column_names)
            csv.write_csv(
                escaped, file, csv.WriteOptions(include_header=not index, quoting_header="needed")
            )


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return compute.replace_substring_regex(column, _FORMULA_START, r"'\1")
