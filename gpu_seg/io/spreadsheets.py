"""Tables that people type or save from a spreadsheet: CSV, TSV and XLSX."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers import wrap_read_errors

type NumberedRows = Iterator[tuple[int, list[str]]]
"""The cells of each row, with its line number from 1."""

DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")
MAX_FILE_BYTES = 2**26
MAX_TITLE_ROWS = 100

_FORMULA_GUARD = re.compile(r"^'(?=[=+\-@])")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    """Stripped text by lower-case column name. An absent cell is empty."""
    delimiter: str | None = None
    """None in a workbook."""


def read_spreadsheet(path: Path, required_columns: Collection[str]) -> list[Row]:
    """Return all rows of `iter_spreadsheet`."""
    return list(iter_spreadsheet(path, required_columns))


def iter_spreadsheet(
    path: Path,
    required_columns: Collection[str],
    *,
    rename_columns: Callable[[list[str]], list[str]] = list,
    max_bytes: int = MAX_FILE_BYTES,
) -> Iterator[Row]:
    """Return the rows below the first row that names all of `required_columns`, in any case.

    The delimiter, or the worksheet, is the first that gives such a header. Blank rows and
    repeated headers are skipped. `rename_columns` maps a lower-case header to the column names.

    Raises
    ------
    InputError
        If the file is unreadable, has no such header, or has a row that is longer than it.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: {path.suffix} is not supported; save it as .csv or .xlsx")
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path}: size {size:,} bytes exceeds the maximum of {max_bytes:,}")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    closest_header: set[str] = set()
    sheets = _read_worksheets(path) if is_workbook else _split_text(path)
    for rows, delimiter in zip(sheets, repeat(None) if is_workbook else DELIMITERS, strict=False):
        for line, cells in rows:
            titles = [cell.casefold() for cell in cells]
            header = rename_columns(titles)
            if set(required_columns) <= set(header):
                return _parse_rows(path, titles, header, rows, delimiter)
            closest_header = max(closest_header, set(header) & set(required_columns), key=len)
            if line > MAX_TITLE_ROWS:
                break
    missing = [name for name in required_columns if name not in closest_header]
    raise InputError(
        f"{path} needs a header row with the columns {', '.join(required_columns)}; "
        f"missing: {', '.join(missing)}"
    )


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC with plain spaces, and without surrounding blanks."""
    return (
        unicodedata.normalize("NFC", text)
        .replace("\xa0", " ")
        .strip()
        .strip("\ufeff\u200b")
        .strip()
    )


def _parse_rows(
    path: Path, titles: list[str], header: list[str], rows: NumberedRows, delimiter: str | None
) -> Iterator[Row]:
    if duplicates := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has more than one column named {duplicates[0]!r}")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around a cell that contains the delimiter"
            )
        padded = [*cells, *[""] * len(header)][: len(header)]
        if any(padded) and [cell.casefold() for cell in padded] != titles:
            named = {name: cell for name, cell in zip(header, padded, strict=True) if name}
            yield Row(line, named, delimiter)


def _normalize_cells(values: Iterable[object]) -> list[str]:
    """Also removes the quote that `write_csv` puts before text that starts like a formula."""
    texts = ("" if value is None else normalize_text(str(value)) for value in values)
    return [_FORMULA_GUARD.sub("", text) for text in texts]


def _split_text(path: Path) -> Iterator[NumberedRows]:
    """Yield the rows of a text file once for each delimiter."""
    from charset_normalizer import from_bytes

    # The library's own ranking can prefer Windows-1252 for a short file that is valid UTF-8.
    matches = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf)
    text = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if text is None:
        raise InputError(f"{path} is not a text file; save it as CSV in UTF-8")

    def split_rows(delimiter: str) -> NumberedRows:
        lines = io.StringIO(str(text), newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with wrap_read_errors(f"{path} cannot be read"):
            for cells in reader:
                if not (cells and cells[0].startswith("# ")):
                    yield reader.line_num, _normalize_cells(cells)

    return map(split_rows, DELIMITERS)


def _read_worksheets(path: Path) -> Iterator[NumberedRows]:
    """Yield the rows of each worksheet. A merged cell repeats its value in every row."""
    from openpyxl import load_workbook

    # openpyxl warns of workbook features that it does not load, such as data validation.
    with wrap_read_errors(f"{path} cannot be read"), warnings.catch_warnings(action="ignore"):
        workbook = load_workbook(path, data_only=True)
    for worksheet in workbook.worksheets:
        if worksheet.sheet_state != "visible":
            continue
        for merged in list(worksheet.merged_cells.ranges):
            worksheet.unmerge_cells(merged.coord)
            value = worksheet.cell(merged.min_row, merged.min_col).value
            for row in range(merged.min_row, merged.max_row + 1):
                worksheet.cell(row, merged.min_col, value)
        yield enumerate(map(_normalize_cells, worksheet.iter_rows(values_only=True)), 1)
