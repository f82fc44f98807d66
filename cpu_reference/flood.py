"""The seeded watershed, by immersion from the markers (Vincent and Soille)."""

import heapq

import numpy as np

from cpu_reference.intrinsics import (
    NEIGHBORS_4,
    Array,
)


def flood(elevation: Array, markers: Array) -> Array:
    """Return int32 labels. Pixels are visited by flood level, then by distance across a plateau.

    A negative marker masks its pixel, which then gets the label 0.
    """
    labels = np.pad(markers, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    elevations = np.pad(elevation, ((0, 0), (1, 1), (1, 1))).tolist()
    arrivals = {(n, y, x): (elevations[n][y][x], 0) for n, y, x in np.argwhere(labels > 0).tolist()}
    queue = sorted((arrival, pixel) for pixel, arrival in arrivals.items())
    while queue:
        (level, distance), (n, y, x) = heapq.heappop(queue)
        neighbors = [(n, y + dy, x + dx) for dy, dx in NEIGHBORS_4]
        if labels[n, y, x] == 0:
            earlier = [
                other
                for other in neighbors
                if other in arrivals and arrivals[other] < (level, distance)
            ]
            labels[n, y, x] = labels[min(earlier, key=lambda other: arrivals[other][0])]
        for _, neighbor_y, neighbor_x in neighbors:
            if (
                labels[n, neighbor_y, neighbor_x] == 0
                and (n, neighbor_y, neighbor_x) not in arrivals
            ):
                neighbor_level = elevations[n][neighbor_y][neighbor_x]
                arrivals[n, neighbor_y, neighbor_x] = (
                    (neighbor_level, 0) if neighbor_level > level else (level, distance + 1)
                )
                heapq.heappush(
                    queue, (arrivals[n, neighbor_y, neighbor_x], (n, neighbor_y, neighbor_x))
                )
    return np.maximum(labels[:, 1:-1, 1:-1], 0)
