"""Tables as dictionaries of columns, before they become Arrow tables or DataFrames."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Categorical(NamedTuple):
    """A column of text with few distinct values. NumPy's strings would be slow to convert."""

    codes: NDArray[Any]
    categories: tuple[str, ...]


type Columns = dict[str, Any]
"""Arrays with a row for each object along their first axis, or `Categorical`s, by name."""
