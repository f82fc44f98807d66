"""Thresholding by region, and geodesic growth of seeds."""

import heapq

import numpy as np

from cpu_reference.intrinsics import (
    NEIGHBORS_8,
    Array,
)


def threshold_regions(values: Array, labels: Array, thresholds: Array) -> Array:
    """Return a mask of the labelled pixels whose value is at least `thresholds[label]`."""
    return np.asarray((labels > 0) & (values >= thresholds[labels]))


def grow_seeds(seeds: Array, mask: Array) -> Array:
    """Run Dijkstra's algorithm within `mask`, with steps of 5 and 7. The lower label wins a tie."""
    labels = np.zeros(seeds.shape, np.int32)
    free = np.pad(mask & (seeds == 0), ((0, 0), (1, 1), (1, 1)))
    queue = sorted((0, int(seeds[n, y, x]), n, y, x) for n, y, x in np.argwhere(seeds).tolist())
    while queue:
        distance, label, n, y, x = heapq.heappop(queue)
        if labels[n, y, x]:
            continue
        labels[n, y, x] = label
        for dy, dx in NEIGHBORS_8:
            if free[n, y + dy + 1, x + dx + 1]:
                heapq.heappush(
                    queue, (distance + (7 if dy and dx else 5), label, n, y + dy, x + dx)
                )
    return labels
