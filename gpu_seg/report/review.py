"""A person's review of one result, kept in `exclusions.csv`."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io.exclusions import EXCLUSIONS_FILE, Exclusion, read_exclusions, write_exclusions
from gpu_seg.io.results import CENTROID_TOLERANCE_PX, Result, apply_exclusions, open_results
from gpu_seg.io.spreadsheets import normalize_text

logger = logging.getLogger(__name__)


class Review:
    """Rejects and restores objects. Each change rereads the file, so other edits are kept."""

    def __init__(self, result: Result) -> None:
        self.result = replace(result, excluded_ids=())
        self.path = result.folder.parent / EXCLUSIONS_FILE

    def read_rejected(self) -> pd.DataFrame:
        """Return the `id`, `y` and `x` of each rejected object."""
        (reviewed,) = apply_exclusions([self.result], self.path.parent)
        if not reviewed.excluded_ids:
            return pd.DataFrame({"id": [], "y": [], "x": []})
        return reviewed.excluded_objects[["id", "y", "x"]]

    def find_centroid(self, object_id: int) -> tuple[float, float]:
        filters = [("id", "==", object_id)]
        rows = self.result.table(self.result.object_table, filters, columns=["y", "x"])
        if rows.empty:
            raise InputError(f"{self.result.folder} has no id {object_id}")
        return float(rows["y"].iloc[0]), float(rows["x"].iloc[0])

    def find_object(self, y: float, x: float) -> int:
        """Return the id at the pixel nearest to (y, x), or 0."""
        box = Box(0, 0, 1, 1).translate(round(y), round(x)).intersect(self.result.field.box)
        is_inside = self.result.has_objects and 0 not in box.shape
        return int(self.result.pyramid[0][box.slices][0, 0]) if is_inside else 0

    def toggle(self, object_id: int) -> bool:
        """Reject `object_id`, or restore it if it is rejected. Return whether it now is."""
        name, rows = self.result.folder.name, read_exclusions(self.path.parent)
        key = normalize_text(name).casefold(), object_id
        others = [row for row in rows if (row.result.casefold(), row.id) != key]
        is_rejected = len(others) == len(rows)
        added = [Exclusion(name, object_id, self.find_centroid(object_id))] if is_rejected else []
        write_exclusions(self.path.parent, others + added)
        return is_rejected


@contextmanager
def track_exclusions(output_directory: Path, result_directories: Iterable[Path]) -> Iterator[None]:
    """Keep exclusions on their nuclei while this context replaces `result_directories`.

    Ids change when a result is computed again. So each affected row first gets its centroid,
    and afterwards the id at that position. If the process is killed in between, the centroid
    makes a reader refuse the row.
    """
    has_file = (output_directory / EXCLUSIONS_FILE).exists()
    replaced = {
        normalize_text(path.name).casefold(): path
        for path in (result_directories if has_file else ())
        if path.exists()
    }
    rows = read_exclusions(output_directory) if replaced else []
    if not any(row.result.casefold() in replaced for row in rows):
        yield
        return

    def update_rows(update: Callable[[Review, Exclusion], Exclusion | None]) -> None:
        open_review = cache(lambda path: Review(open_results(path, exclusions=False)[0]))
        updated: list[Exclusion | None] = []
        for row in read_exclusions(output_directory):
            path = replaced.get(row.result.casefold())
            try:
                updated.append(update(open_review(path), row) if path else row)
            except InputError:  # a damaged result has no positions
                updated.append(row)
        write_exclusions(output_directory, filter(None, updated))

    update_rows(
        lambda review, row: replace(row, centroid=row.centroid or review.find_centroid(row.id))
    )
    try:
        yield
    finally:
        update_rows(_relocate_exclusion)


def _relocate_exclusion(review: Review, row: Exclusion) -> Exclusion | None:
    """Return `row` for the object that is now at its centroid, or None if there is none."""
    if row.centroid is None:
        return row
    with suppress(InputError):
        if math.dist(review.find_centroid(row.id), row.centroid) <= CENTROID_TOLERANCE_PX:
            return row
    if object_id := review.find_object(*row.centroid):
        return replace(row, id=object_id, centroid=review.find_centroid(object_id))
    logger.warning(
        "%s now has no object at y=%.0f, x=%.0f, so its row was removed from %s.",
        *(row.result, *row.centroid, review.path),
    )
    return None
