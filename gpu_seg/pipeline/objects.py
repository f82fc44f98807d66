"""From the fragments of stored tiles to whole objects."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.core.rle import LABEL, Runs
from gpu_seg.pipeline.tile_results import TileResults, concatenate_columns
from gpu_seg.pipeline.workflows.base import Objects


class Strip(NamedTuple):
    """Tiles in one row of one block, with the final id of each of their fragments."""

    tiles: Box
    results: TileResults
    ids: NDArray[np.int32]


def merge_fragments(
    own_strips: Sequence[Strip],
    reached_strips: Sequence[Strip],
    ids: range,
    accumulators: Mapping[str, np.ufunc],
) -> Objects:
    """Return the objects with `ids`, which start in `own_strips`, and those strips' points.

    Fragments merge in the order of their tiles, so sums are the same for any blocks and workers.
    """
    occupied = [strip for strip in (*own_strips, *reached_strips) if len(strip.ids)] or own_strips[
        :1
    ]
    fragments = concatenate_columns([strip.results.fragments for strip in occupied])
    rows = np.concatenate([strip.ids for strip in occupied]) - ids.start
    own = np.flatnonzero((rows >= 0) & (rows < len(ids)))
    # Objects are numbered in the order of their first fragments.
    is_first = np.diff(np.maximum.accumulate(rows[own]), prepend=-1) > 0
    first, later = own[is_first], own[~is_first]
    columns = {name: column[first] for name, column in fragments.items()}
    for name, merge in accumulators.items():
        merge.at(columns[name], rows[later], fragments[name][later])

    joined_rows = np.unique(rows[later])
    return Objects(
        np.arange(ids.start, ids.stop, dtype=np.uint32),
        columns,
        joined_rows,
        partial(_load_runs, occupied, ids.start + joined_rows),
        concatenate_columns(list(map(_get_points, own_strips))),
        concatenate_columns([strip.results.tile_sums for strip in own_strips]),
    )


def _get_points(strip: Strip) -> Columns:
    points = dict(strip.results.points)
    if (labels := points.pop("fragment", None)) is not None:
        ids = np.append(0, strip.ids).astype(np.uint32)
        points["id"] = ids[np.maximum(labels - (strip.results.first_label - 1), 0)]
    return points


def _load_runs(strips: Sequence[Strip], ids: NDArray[np.int64]) -> Runs:
    """Return the runs of the objects with the ascending `ids`, labelled by their index there."""
    parts = []
    for _, results, strip_ids in strips:
        indices = np.searchsorted(ids, strip_ids).clip(max=len(ids) - 1)
        fragments = results.runs[:, LABEL] - results.first_label
        selected = np.flatnonzero((ids[indices] == strip_ids).take(fragments))
        runs = results.runs.take(selected, axis=0)
        runs[:, LABEL] = indices[fragments[selected]]
        parts.append(runs)
    return np.concatenate(parts)
