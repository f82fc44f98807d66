"""The outline and perimeter of each object. Runs are rows of y, x, length and object."""

from itertools import pairwise

import numpy as np

from cpu_reference.intrinsics import NEIGHBORS_4, NEIGHBORS_8, Array


def list_pixels(runs: Array) -> set[tuple[int, int]]:
    """Return the (y, x) of every pixel of `runs`."""
    return {(y, x + step) for y, x, length, _ in runs.tolist() for step in range(length)}


def trace_outlines(runs: Array, offsets: Array) -> Array:
    """Return (2 n_runs, 2) int32 rows: each run end in the order of its ring, and its ring.

    The traversal follows pixel edges, with the object on its left.
    """
    rows = []
    for first, stop in pairwise(offsets.tolist()):
        pixels = list_pixels(runs[first:stop])
        ends = {}  # by pixel and heading
        for index, (y, x, length, _) in enumerate(runs[first:stop].tolist(), first):
            ends[y, x, 1, 0], ends[y, x + length - 1, -1, 0] = 2 * index, 2 * index + 1
        while ends:
            (y, x, dy, dx), ring = next(iter(ends.items()))
            while dx or (y, x, dy, dx) in ends:
                if not dx:
                    rows.append((ends.pop((y, x, dy, dx)), ring))
                if (y + dy + dx, x + dx - dy) in pixels:  # turn right, across a corner
                    y, x, dy, dx = y + dy + dx, x + dx - dy, dx, -dy
                elif (y + dy, x + dx) in pixels:
                    y, x = y + dy, x + dx
                else:
                    dy, dx = -dx, dy
    return np.array(rows, np.int32).reshape(-1, 2)


def measure_perimeters(runs: Array, left: int, right: int) -> Array:
    """Return each run's float64 part of the perimeter, over the columns `left` <= x < `right`.

    Benkrid and Crookes weight a boundary pixel by its counts of side and corner neighbors.
    """
    weights = {(sides, corners): 1.0 for sides in (2, 3) for corners in (0, 1, 2)}
    weights |= dict.fromkeys([(0, 2), (1, 3)], 2**0.5)
    weights |= dict.fromkeys([(1, 1), (1, 2)], (1 + 2**0.5) / 2)
    lengths = np.zeros(len(runs))
    for label in np.unique(runs[:, 3]):
        pixels = list_pixels(runs[runs[:, 3] == label])
        boundary = {
            (y, x)
            for y, x in pixels
            if any((y + dy, x + dx) not in pixels for dy, dx in NEIGHBORS_4)
        }
        for index in np.flatnonzero(runs[:, 3] == label):
            for y, x in list_pixels(runs[index, None]) & boundary:
                is_side = [
                    (dy, dx) in NEIGHBORS_4
                    for dy, dx in NEIGHBORS_8
                    if (y + dy, x + dx) in boundary
                ]
                neighbor_counts = is_side.count(True), is_side.count(False)
                lengths[index] += weights.get(neighbor_counts, 0) * (left <= x < right)
    return lengths
