"""Names in results and messages."""

from collections.abc import Iterable
from string import ascii_uppercase

MAX_LISTED_NAMES = 10


def format_names(names: Iterable[str]) -> str:
    """Join the first few of `names`, and count the rest."""
    listed = list(names)
    excess = len(listed) - MAX_LISTED_NAMES
    return ", ".join(listed[:MAX_LISTED_NAMES]) + (f" and {excess:,} more" if excess > 0 else "")


def format_well(row: int, column: int) -> str:
    """Return a name such as "B03" or "AF48", for a row and a column that count from 0."""
    prefix, letter = divmod(row, len(ascii_uppercase))
    return (
        f"{ascii_uppercase[prefix - 1] if prefix else ''}{ascii_uppercase[letter]}{column + 1:02}"
    )
