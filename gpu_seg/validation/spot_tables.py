"""Spot positions from tables as spreadsheets, ImageJ, napari and gpu-seg save them."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers import wrap_read_errors
from gpu_seg.io.spreadsheets import WORKBOOK_SUFFIXES, iter_spreadsheet

type DecimalMark = Literal[".", ","]

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", *WORKBOOK_SUFFIXES}
MAX_TEXT_BYTES = 2**30

_ALIASES = {"y": ("row",), "x": ("col", "column")}
_IMAGE_COLUMNS = ("result", "input", "field")
_PIXEL_UNIT = re.compile(r"\s*[(\[](px|pixels?)[)\]]$")
_NAPARI_AXIS = re.compile(r"axis-\d+")
_TOTAL_LABEL = re.compile(r"((grand |sub-? ?)?totals?|sum)\s*:?", re.IGNORECASE)
_STATISTIC_LABEL = re.compile(r"(mean|average|median|sd|std|min|max|count)\s*:?", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{separator}\s'\u2019]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, separator in (".,", ",.")
}
"""By decimal mark. The other mark, a space or an apostrophe may separate thousands."""


class _TextRow(NamedTuple):
    line: int
    cells: dict[str, str]
    is_total: bool
    is_statistic: bool


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def read_spots(path: Path, decimal: DecimalMark | None = None) -> pd.DataFrame:
    """Return the float64 columns `y` and `x` in px, and `channel` if the table has one.

    `decimal` is the decimal mark of a text file. By default the positions must settle it.
    """
    if path.suffix.lower() != ".parquet":
        return select_spots(_read_text_table(path, decimal), str(path))
    with wrap_read_errors(f"{path} cannot be read"):
        return select_spots(pd.read_parquet(path), str(path))


def select_spots(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Validate the spots of one image, and return the columns of `read_spots`.

    `name` identifies `table` in errors.
    """
    columns = _rename_columns([str(column).strip().casefold() for column in table.columns])
    if columns.count("y") != 1 or columns.count("x") != 1:
        raise InputError(f"{name} needs one column y and one column x, but has {columns}")
    table = table.set_axis(columns, axis="columns")
    for column in filter(_identifies_image, columns):
        if (count := table[column].nunique()) > 1:
            raise InputError(
                f"{name}: column {column} has {count} different values, so the table holds several "
                "images or planes. Save one to a file or, for z planes that were projected, delete "
                "that column and name the others y and x"
            )
    spots = table[["y", "x"]].apply(pd.to_numeric, errors="coerce").astype(np.float64)
    if len(invalid := np.argwhere(~np.isfinite(spots.to_numpy()))):
        row, index = invalid[0]
        value = table["yx"[index]].iloc[row]
        raise InputError(f"{name}: {value!r} in row {table.index[row]} is not a position")
    if "channel" in columns:
        spots["channel"] = table["channel"].astype(str)
    return spots


def _identifies_image(column: str) -> bool:
    return column in _IMAGE_COLUMNS or bool(_NAPARI_AXIS.fullmatch(column))


def _is_used(column: str) -> bool:
    return column in ("y", "x", "channel") or _identifies_image(column)


def _rename_columns(header: list[str]) -> list[str]:
    """Name the position columns of a lower-case `header` y and x. napari's are its last axes."""
    names = [_PIXEL_UNIT.sub("", name) for name in header]
    if names and not names[0]:
        names[0] = "#"  # ImageJ's row numbers, and the labels of its summary rows
    axes = sorted(filter(_NAPARI_AXIS.fullmatch, names), key=lambda name: int(name[5:]))
    replacements: dict[str, str] = {}
    for (position, aliases), axis in zip(_ALIASES.items(), ["", "", *axes][-2:], strict=True):
        if position not in names:
            replacements |= {alias: position for alias in (*aliases, axis) if alias}
    return [replacements.get(name, name) for name in names]


def _read_text_table(path: Path, decimal: DecimalMark | None) -> pd.DataFrame:
    """Return the rows without totals, indexed by line number, with `y` and `x` parsed."""
    rows, delimiter = [], None
    for row in iter_spreadsheet(
        path, ["y", "x"], rename_columns=_rename_columns, max_bytes=MAX_TEXT_BYTES
    ):
        delimiter = row.delimiter
        labels = [
            cell for name, cell in row.cells.items() if name != "channel" and cell[:1].isalpha()
        ]
        cells = {name: cell for name, cell in row.cells.items() if _is_used(name)}
        is_total, is_statistic = (
            any(map(pattern.fullmatch, labels)) for pattern in (_TOTAL_LABEL, _STATISTIC_LABEL)
        )
        rows.append(_TextRow(row.line, cells, is_total, is_statistic))
    # A word that is in every row, such as the kind of projection, labels no summary.
    rows = [row for row in rows if not row.is_total] or rows
    if not all(row.is_statistic for row in rows):
        while rows[-1].is_statistic:
            rows.pop()
    if not rows:
        return pd.DataFrame(columns=["y", "x"])
    table = pd.DataFrame([row.cells for row in rows], index=[row.line for row in rows])
    marks = [decimal] if decimal else _infer_decimal_marks([*table["y"], *table["x"]], delimiter)
    for column in "y", "x":
        table[column] = [
            _parse_number(cell, marks, path, line) for line, cell in table[column].items()
        ]
    _reject_unlabelled_total(table, path)
    return table


def _infer_decimal_marks(cells: Iterable[str], delimiter: str | None) -> list[DecimalMark]:
    """Return the decimal marks that are possible, for cells such as 1,234 that fit both."""
    votes: Counter[DecimalMark] = Counter()
    used_marks: set[str] = set()
    for cell in cells:
        used_marks.update(mark for mark in ".," if mark in cell)
        matches: list[DecimalMark] = [m for m in (".", ",") if _NUMBERS[m].fullmatch(cell)]
        if len(matches) == 1:
            votes[matches[0]] += 1
    if len(votes) == 1:
        return list(votes)
    # Files are delimited by semicolons where the decimal mark is the comma.
    customary: DecimalMark = "," if delimiter == ";" else "."
    return [customary] if not votes and used_marks <= {customary} else [".", ","]


def _parse_number(cell: str, marks: list[DecimalMark], path: Path, line: object) -> float:
    text = cell.replace("\u2212", "-")
    values = {
        float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
        for mark in marks
        if _NUMBERS[mark].fullmatch(text)
    }
    if not values:
        raise InputError(f"{path}: {cell!r} in row {line} is not a position")
    if len(values) > 1:
        raise InputError(
            f"{path}: {cell!r} in row {line} is ambiguous: {min(values):g} or {max(values):g}. "
            "Give the decimal mark with --decimal . or --decimal , (decimal=)"
        )
    return values.pop()


def _reject_unlabelled_total(table: pd.DataFrame, path: Path) -> None:
    positions = table[["y", "x"]].to_numpy()
    if len(table) > 2 and np.allclose(positions[-1], positions[:-1].sum(axis=0), rtol=1e-4, atol=0):
        raise InputError(
            f"{path}: row {table.index[-1]} is the sum of the rows above it. "
            "Delete it if it is a total, or move it up if it is a spot"
        )
