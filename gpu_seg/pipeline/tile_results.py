"""What some tiles found: the value that passes from the workers to stitching and writing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.core.rle import LABEL, Runs, Y, create_empty_runs
from gpu_seg.kernels.fragments import BORDER_LINES
from gpu_seg.kernels.intrinsics import Array

FRAGMENTS, RUNS, POINTS = range(3)
"""Columns of `TileResults.offsets`."""


@dataclass(frozen=True)
class TileResults:
    """The rows of each tile follow those of the tile before. Coordinates are the field's."""

    offsets: NDArray[np.int64]
    """Shape (tiles + 1, 3): the counts of fragments, runs and points before each tile."""
    runs: Array = field(default_factory=create_empty_runs)
    """Labelled by fragment. Only a workflow without tables leaves them on a GPU."""
    border_runs: Runs = field(default_factory=create_empty_runs)
    """From `encode_borders`."""
    fragments: Columns = field(default_factory=dict)
    """A row for each fragment."""
    points: Columns = field(default_factory=dict)
    """A row for each point. A column `fragment` has the label under it, or 0."""
    tile_sums: Columns = field(default_factory=dict)
    """A row for each tile, of values that add up over the field."""
    thumbnail: NDArray[Any] = field(default_factory=lambda: np.empty((0, 0, 0), np.uint8))
    """Shape (layer, y, x): a strided copy of the tiles' interiors."""
    first_label: int = 1
    """The label of the first fragment."""

    @property
    def tile_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def fragment_count(self) -> int:
        return int(self.offsets[-1, FRAGMENTS])

    def select(self, start: int, stop: int) -> "TileResults":
        """Return views of the tiles from `start` to `stop`, without borders and thumbnail."""
        fragments, runs, points = map(slice, *self.offsets[[start, stop]].tolist())
        return TileResults(
            self.offsets[start : stop + 1] - self.offsets[start],
            self.runs[runs],
            fragments={name: column[fragments] for name, column in self.fragments.items()},
            points={name: column[points] for name, column in self.points.items()},
            tile_sums={name: column[start:stop] for name, column in self.tile_sums.items()},
            first_label=self.first_label + fragments.start,
        )

    @classmethod
    def concatenate(
        cls, backend: Backend, parts: Sequence["TileResults"], axis: int
    ) -> "TileResults":
        """Join `parts`, which lie along `axis` (0 for y). Their arrays are modified."""
        if len(parts) == 1:
            return parts[0]
        tile_count, before, shifted = 0, np.zeros(3, np.int64), []
        for part in parts:
            label_shift = int(before[FRAGMENTS])
            part.runs[:, LABEL] += label_shift
            part.border_runs[:, LABEL] += label_shift
            part.border_runs[:, Y] += tile_count * BORDER_LINES
            if (labels := part.points.get("fragment")) is not None:
                labels += (labels > 0) * labels.dtype.type(label_shift)
            shifted.append(replace(part, offsets=part.offsets[1:] + before))
            tile_count, before = tile_count + part.tile_count, before + part.offsets[-1]
        return cls(
            np.concatenate([parts[0].offsets[:1], *(part.offsets for part in shifted)]),
            (backend.xp if backend.is_resident(parts[0].runs) else np).concatenate(
                [part.runs for part in parts]
            ),
            np.concatenate([part.border_runs for part in parts]),
            concatenate_columns([part.fragments for part in parts]),
            concatenate_columns([part.points for part in parts]),
            concatenate_columns([part.tile_sums for part in parts]),
            np.concatenate([part.thumbnail for part in parts], axis=axis + 1),
        )


def concatenate_columns(tables: Sequence[Columns]) -> Columns:
    """Return the rows of all `tables`, which have the same arrays or none, as one table."""
    tables = [table for table in tables if table] or [{}]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
