"""`exclusions.csv`: the nuclei that a person rejected, by result name and id."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpu_seg.core.errors import InputError
from gpu_seg.io.atomic import open_atomic
from gpu_seg.io.spreadsheets import read_spreadsheet

EXCLUSIONS_FILE = "exclusions.csv"
REQUIRED_COLUMNS = ("result", "id")

_ID = re.compile(r"(\d{1,18})([.,]0{1,2})?")


@dataclass(frozen=True)
class Exclusion:
    result: str
    id: int
    centroid: tuple[float, float] | None = None
    """(y, x) in pixels. Where it is given, it shows whether `id` is still the same nucleus."""
    other_cells: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The user's own columns, which are kept when the file is written again."""
    line: int = field(default=0, compare=False)


def read_exclusions(directory: Path) -> list[Exclusion]:
    """Return the rows of `directory/exclusions.csv`, or none if it is absent or empty."""
    path = directory / EXCLUSIONS_FILE
    if not path.exists() or not path.stat().st_size:
        return []
    exclusions = []
    for row in read_spreadsheet(path, REQUIRED_COLUMNS):
        cells = dict(row.cells)
        result, id_text, y, x = (cells.pop(name, "") for name in ("result", "id", "y", "x"))
        if not (match := _ID.fullmatch(id_text)):
            raise InputError(f"{path}, line {row.line}: id {id_text!r} is not a positive integer")
        try:
            centroid = (float(y.replace(",", ".")), float(x.replace(",", "."))) if y or x else None
        except ValueError:
            raise InputError(f"{path}, line {row.line}: y={y!r}, x={x!r} is no position") from None
        exclusions.append(Exclusion(result, int(match[1]), centroid, cells, row.line))
    return exclusions


def write_exclusions(directory: Path, exclusions: Iterable[Exclusion]) -> None:
    """Replace `directory/exclusions.csv` atomically."""
    rows = [
        {"result": each.result, "id": str(each.id)}
        | {axis: f"{value:.2f}" for axis, value in zip("yx", each.centroid or (), strict=False)}
        | dict(each.other_cells)
        for each in exclusions
    ]
    columns = dict.fromkeys([*REQUIRED_COLUMNS, "y", "x", *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    # A leading quote keeps a spreadsheet from evaluating a name as a formula.
    writer.writerows(
        {name: re.sub(r"^(?=[=+\-@])", "'", cell) for name, cell in row.items()} for row in rows
    )
    with open_atomic(directory / EXCLUSIONS_FILE) as file:
        file.write(text.getvalue().encode())
