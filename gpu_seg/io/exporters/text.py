"""Text built a column at a time, since a Python loop over a million nuclei takes minutes."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

type StringArray = Any
"""An Arrow array of large strings, with a row for each object."""

ROWS_PER_TASK = 2048  # on each thread


def split_tables(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yield non-empty slices of `tables`, of at most `ROWS_PER_TASK` rows."""
    for table in tables:
        for start in range(0, len(table), ROWS_PER_TASK):
            yield table[start : start + ROWS_PER_TASK]


def format_column(column: Any, escape: Callable[[str], str] | None = None) -> StringArray:
    """Format numbers, with null for NaN and infinity, or else strings through `escape`."""
    if escape:
        codes, names = pd.factorize(column)
        return pa.array(list(map(escape, names)), pa.large_string()).take(codes)
    values = np.asarray(column)
    return pa.array(values, mask=~np.isfinite(values)).cast(pa.large_string())


def concatenate_strings(*parts: StringArray | str, skip_nulls: bool = False) -> StringArray:
    """Concatenate row by row. A null part makes its row null, unless `skip_nulls` omits it."""
    large = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, ""))
    return compute.binary_join_element_wise(
        *large, null_handling="replace" if skip_nulls else "emit_null"
    )


def join_groups(rows: StringArray, starts: NDArray[Any], separator: str) -> StringArray:
    """Return one string for each `rows[starts[i] : starts[i + 1]]`."""
    groups = pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), rows)
    return compute.binary_join(groups, pa.scalar(separator, pa.large_string()))


def write_rows(file: IO[bytes], rows: StringArray) -> None:
    file.write(join_groups(rows, np.array([0, len(rows)]), "")[0].as_buffer())
