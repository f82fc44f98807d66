"""`summary.csv`: a row for each field of a batch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from gpu_seg.io.metadata import RunMetadata
from gpu_seg.io.writers.csv import write_csv

_FIRST_COLUMNS = "input", "field", "folder", "status"
_LAST_COLUMNS = "warnings", "error"


@dataclass(frozen=True)
class Outcome:
    """What became of one field, or of an input that could not be opened.

    `status` is "pending" only in a dry run, for a field that a real run would compute.
    """

    input: str
    field_name: str
    status: Literal["done", "skipped", "failed", "pending"]
    folder: Path | None = None
    error: str = ""
    description: dict[str, Any] = field(default_factory=dict, repr=False)
    """The result's `run.json`. If it is pending, this has only `input` and `options`."""

    @classmethod
    def from_metadata(
        cls, status: Literal["done", "skipped"], directory: Path, metadata: RunMetadata
    ) -> "Outcome":
        description = dict(metadata.document)
        return cls(metadata.location, metadata.field_name, status, directory, "", description)

    @property
    def counts(self) -> dict[str, Any]:
        return self.description.get("counts", {})

    @property
    def warnings(self) -> list[str]:
        return self.description.get("warnings", [])

    @property
    def title(self) -> str:
        return f"{self.input} [{self.field_name}]" if self.field_name else self.input


def escape_surrogates(text: str) -> str:
    """Make a file name whose bytes are not UTF-8 encodable."""
    return text.encode(errors="backslashreplace").decode()


def write_summary(path: Path, outcomes: Iterable[Outcome]) -> None:
    """Write the table. It has `well` and `site` only if a field does."""
    rows = list(map(_create_row, outcomes))
    names = (name for row in rows for name in row if name not in _LAST_COLUMNS)
    columns = [*dict.fromkeys((*_FIRST_COLUMNS, *names)), *_LAST_COLUMNS]
    write_csv(path, [pd.DataFrame(rows, columns=columns, dtype=object)])


def write_ignored_files(path: Path, reasons: dict[str, str]) -> None:
    files = list(map(escape_surrogates, reasons))
    write_csv(path, [pd.DataFrame({"ignored_file": files, "reason": list(reasons.values())})])


def _create_row(outcome: Outcome) -> dict[str, Any]:
    stored_input = outcome.description.get("input", {})
    return {
        "input": escape_surrogates(outcome.input),
        "field": escape_surrogates(outcome.field_name),
        "folder": outcome.folder.name if outcome.folder else "",
        "status": outcome.status,
        **{key: escape_surrogates(v) for key in ("well", "site") if (v := stored_input.get(key))},
        **outcome.counts,
        **{f"mean_{name}": mean for name, mean in outcome.description.get("means", {}).items()},
        "warnings": escape_surrogates(" ".join(outcome.warnings)),
        "error": escape_surrogates(outcome.error),
    }
