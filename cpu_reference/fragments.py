"""The part of its labels and of its probes that a tile keeps."""

import numpy as np

from cpu_reference.intrinsics import Array
from cpu_reference.runs import encode_runs


def extract_fragments(
    labels: Array, spans: Array, keys: Array, max_key: int, boxes: Array, border_length: int
) -> tuple[Array, Array, Array, Array]:
    """Return the runs, offsets, source labels and borders of the labels in each interior."""
    borders = np.zeros((len(labels), 8, border_length), np.int32)
    source_labels: list[int] = []
    runs, counts = [], [(0, 0)]
    for window, border, (top, left, bottom, right, *corner) in zip(
        labels, borders, boxes, strict=True
    ):
        # The interior with one pixel around it. There are no labels outside the window.
        y, x = np.ogrid[top - 1 : bottom + 1, left - 1 : right + 1]
        padded = np.pad(window, 1)[y - corner[0] + 1, x - corner[1] + 1]
        interior = padded[1:-1, 1:-1]
        present, first_pixels = np.unique(interior[interior != 0], return_index=True)
        present = present[np.argsort(first_pixels)]
        numbers = {label: len(source_labels) + 1 + n for n, label in enumerate(present.tolist())}
        unique, inverse = np.unique(padded, return_inverse=True)
        fragments = np.array([numbers.get(label, 0) for label in unique.tolist()])[inverse]

        index, length, fragment = encode_runs(fragments[None, 1:-1, 1:-1]).T
        row, column = np.divmod(index, right - left)
        runs.append(np.stack([row + top, column + left, length, fragment], axis=1))
        source_labels += present.tolist()
        counts.append((len(present), len(index)))
        border[:4, : right - left] = fragments[[0, 1, -2, -1], 1:-1]
        border[4:, : bottom - top] = fragments[1:-1, [0, 1, -2, -1]].T
    return (
        np.concatenate(runs).astype(np.int32),
        np.cumsum(counts, axis=0),
        np.array(source_labels, np.int32),
        borders,
    )


def group_runs(runs: Array, fragment_count: int) -> tuple[Array, Array]:
    """Return `runs` sorted stably by label, and each label's first row followed by the count."""
    counts = np.bincount(runs[:, 3], minlength=fragment_count + 1)
    return runs[np.argsort(runs[:, 3], kind="stable")], np.cumsum(counts, dtype=np.int32)


def assign_probes(
    positions: Array, tiles: Array, is_kept: Array, boxes: Array, labels: Array, corners: Array
) -> tuple[Array, Array]:
    """Return the probes' positions in the field, and the label under each, or -1 if dropped."""
    interior_start, interior_stop, start, stop = np.split(boxes[tiles].T, 4)
    located = np.minimum(np.maximum(positions, 0) + start, stop - 1)
    nearest = np.rint(located).astype(np.int64)
    is_inside = ((nearest >= interior_start) & (nearest < interior_stop)).all(axis=0)
    y, x = np.clip(nearest.T - corners[tiles], 0, np.array(labels.shape[1:]) - 1).T
    owners = np.maximum(labels[tiles, y, x].astype(np.int64), 0)
    return located, np.where(is_kept & is_inside, owners, -1)
