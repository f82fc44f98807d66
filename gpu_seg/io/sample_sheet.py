"""The sample sheet: the sample and the group of each input."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpu_seg.core.errors import InputError
from gpu_seg.io.names import format_names
from gpu_seg.io.results import Result
from gpu_seg.io.spreadsheets import Row, normalize_text, read_spreadsheet

REQUIRED_COLUMNS = ("input", "sample", "group")

_IMAGE_SUFFIX = re.compile(r"(\.ome)?\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    """One unit of replication, with all of its fields."""

    name: str
    group: str
    pair: str
    """Shared by matched samples of different groups. Empty without a `pair` column."""
    results: tuple[Result, ...]


@dataclass(frozen=True)
class SampleSheet:
    path: Path
    samples: tuple[Sample, ...]
    """In the order of their first rows."""
    unlisted: tuple[Result, ...]
    """The results that no row matches."""

    @property
    def groups(self) -> list[str]:
        """The group names, in the order of their first rows."""
        return list(dict.fromkeys(sample.group for sample in self.samples))

    @property
    def is_paired(self) -> bool:
        return any(sample.pair for sample in self.samples)

    def describe_unlisted(self) -> str:
        """Return a sentence that names the unlisted results, or "" if there are none."""
        if not self.unlisted:
            return ""
        names = format_names(result.name for result in self.unlisted)
        return f"Not in {self.path.name}, so left out: {names}."


def read_sample_sheet(path: str | os.PathLike[str], results: Sequence[Result]) -> SampleSheet:
    """Assign `results` to the samples of the CSV, TSV or XLSX file at `path`.

    The columns are `input`, `sample` and `group`, and optionally `pair` and `field`. `input` is a
    path, its last components, a file name without its suffix, a directory, a well or a result's
    name.

    Raises
    ------
    InputError
        Naming the line, if a row is incomplete, matches no input or several, or contradicts an
        earlier row.
    """
    path = Path(path).expanduser()
    rows = read_spreadsheet(path, REQUIRED_COLUMNS)
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    index = _InputIndex(results, path.parent)
    is_paired = any(row.cells.get("pair") for row in rows)
    first_rows: dict[tuple[str, str], Row] = {}
    rows_by_result: dict[Result, Row] = {}
    members: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for row in rows:
        try:
            _check_row(row, first_rows, is_paired)
            for result in index.find_results(row.cells["input"], row.cells.get("field", "")):
                earlier = rows_by_result.setdefault(result, row)
                if earlier is row:
                    members[_get_sample_key(row)].append(result)
                elif _get_sample_key(earlier) != _get_sample_key(row):
                    raise InputError(
                        f"input {row.cells['input']!r} is already in sample "
                        f"{earlier.cells['sample']!r} on line {earlier.line}"
                    )
        except InputError as error:
            raise InputError(f"{path}, line {row.line}: {error}") from None
    samples = tuple(Sample(*key, tuple(own)) for key, own in members.items())
    return SampleSheet(path, samples, tuple(r for r in results if r not in rows_by_result))


def _get_sample_key(row: Row) -> tuple[str, str, str]:
    return row.cells["sample"], row.cells["group"], row.cells.get("pair", "")


def _check_row(row: Row, first_rows: dict[tuple[str, str], Row], is_paired: bool) -> None:
    """Check `row` against the earlier ones, which `first_rows` indexes, and add it there."""
    for column in (*REQUIRED_COLUMNS, *["pair"] * is_paired):
        value = row.cells[column]
        if not value:
            raise InputError(f"the column {column!r} is empty")
        if column == "input":
            continue
        earlier = first_rows.setdefault((column, "".join(value.casefold().split())), row)
        if earlier.cells[column] != value:
            raise InputError(
                f"{column} {value!r} differs only in case or spacing from "
                f"{earlier.cells[column]!r} on line {earlier.line}; use one spelling"
            )
    sample, group, pair = _get_sample_key(row)
    earlier = first_rows.setdefault(("sample identity", f"{sample}\0{group * is_paired}"), row)
    if earlier.cells["group"] != group:
        raise InputError(
            f"sample {sample!r} is in group {group!r}, but in {earlier.cells['group']!r} on line "
            f"{earlier.line}. Give independent samples different names, or add a column 'pair' "
            "that names what matched samples share"
        )
    if is_paired:
        if earlier.cells["pair"] != pair:
            raise InputError(
                f"sample {sample!r} is in pair {pair!r}, but in {earlier.cells['pair']!r} on line "
                f"{earlier.line}"
            )
        earlier = first_rows.setdefault(("pair member", f"{pair}\0{group}"), row)
        if earlier.cells["sample"] != sample:
            raise InputError(
                f"pair {pair!r} already has sample {earlier.cells['sample']!r} of group {group!r} "
                f"on line {earlier.line}"
            )


def _to_posix(location: str) -> str:
    return str(PurePosixPath(normalize_text(location).replace("\\", "/")))


class _InputIndex:
    """Results by every spelling of their input, in tiers from the most exact to the least."""

    def __init__(self, results: Sequence[Result], sheet_directory: Path) -> None:
        self._results, self._sheet_directory = results, sheet_directory
        # Each tier maps a spelling to the files or directories that it can mean, then to results.
        self._tiers: list[dict[str, dict[str, list[Result]]]] = [{} for _ in range(5)]
        files, folded_files, stems, result_names, directories = self._tiers
        for result in results:
            location = _to_posix(result.input)
            members = map(_to_posix, result.metadata.image_locations)
            for tail in {tail for each in (location, *members) for tail in _list_tails(each)}:
                _add_result(files, tail, location, result)
                _add_result(folded_files, tail.casefold(), location, result)
                _add_result(stems, _IMAGE_SUFFIX.sub("", tail).casefold(), location, result)
            _add_result(result_names, result.name.casefold(), location, result)
            if result.field.well:
                _add_result(
                    result_names, result.field.well.casefold(), result.metadata.specimen, result
                )
            for parent in map(str, PurePosixPath(location).parents[:-1]):
                for tail in _list_tails(parent):
                    _add_result(directories, tail.casefold(), parent, result)

    def find_results(self, spelling: str, field: str) -> list[Result]:
        """Return the results of one input or directory, only those of `field` if it is given."""
        results = self._find_input(spelling)
        if not field:
            return results
        pattern = re.compile(rf"{re.escape(field)}($|[\W_])", re.IGNORECASE)
        selected = [
            result for result in results if field in (result.field.name, result.field.well)
        ] or [result for result in results if pattern.match(result.field.name)]
        if not selected:
            names = format_names(repr(result.field.well or result.field.name) for result in results)
            raise InputError(f"input {spelling!r} has no field {field!r}; it has {names}")
        return selected

    def _find_input(self, spelling: str) -> list[Result]:
        relative = _to_posix(spelling)
        tails = _list_tails(relative)
        keys = [relative]
        if len(tails) > 1:
            # A path may be relative to the sheet, or come from a machine with another root.
            paths = (base / Path(relative).expanduser() for base in (self._sheet_directory, Path()))
            keys = [*(_to_posix(str(path.resolve())) for path in paths), relative]
            if self._is_foreign(relative):
                keys += tails[1:]
        for key in keys:
            for tier_index, tier in enumerate(self._tiers):
                matches = tier.get(key.casefold() if tier_index else key, {})
                if len(matches) > 1:
                    raise InputError(
                        f"input {spelling!r} matches {' and '.join(list(matches)[:2])}; "
                        "give more of its path"
                    )
                if matches:
                    return next(iter(matches.values()))
        inputs = list(dict.fromkeys(result.input for result in self._results))
        raise InputError(
            f"input {spelling!r} matches no result; the results' inputs are {format_names(inputs)}"
        )

    @staticmethod
    def _is_foreign(location: str) -> bool:
        """Whether `location` is absolute, and its directory is not on this machine."""
        is_absolute = re.match(r"/|[A-Za-z]:/", location) is not None
        return is_absolute and not Path(location).parent.is_dir()


def _list_tails(location: str) -> list[str]:
    """Return `location`, then each shorter run of its last components."""
    parts = location.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _add_result(
    tier: dict[str, dict[str, list[Result]]], spelling: str, target: str, result: Result
) -> None:
    tier.setdefault(spelling, {}).setdefault(target, []).append(result)
