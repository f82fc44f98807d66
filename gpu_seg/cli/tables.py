"""Tables on standard output."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

MAX_ROWS_SHOWN = 20
MAX_WIDTH = 10_000  # columns; a cell is never wrapped or truncated to fit the terminal


def format_interval(row: Mapping[Any, Any], name: str, style: str = ".3g") -> str:
    """Format the column `name` of `row`, with its interval if it has one."""
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    interval = f" ({low:{style}} to {high:{style}})" if low == low else ""
    return f"{value:{style}}{interval}" if value == value else "-"


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print `rows`, of which the first is the header. Only the first column is left-aligned."""
    header, *body = ([str(cell) for cell in row] for row in rows)
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left")
    for row in body:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=MAX_WIDTH).print(table)
