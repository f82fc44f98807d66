"""k-means and fuzzy k-means, on a sample of regions. Nothing in either is random."""

import numpy as np
from numpy.typing import NDArray

MAX_ROUNDS = 60
TOLERANCE = 1e-3  # a shift of the centres below this many standard deviations ends the iteration


def find_centres(
    points: NDArray[np.float64], weights: NDArray[np.int64], cluster_count: int, fuzzy: bool
) -> NDArray[np.float64]:
    """Return (cluster_count, 2) centres for the (n, 2) `points`, which count by their `weights`.

    Centres start at evenly spaced quantiles of the first feature. These are unweighted, or a wide
    area of glass would make all centres coincide. If `fuzzy`, the fuzzifier is 2.
    """
    order = np.argsort(points[:, 0], kind="stable")
    centres = points[order[(2 * np.arange(cluster_count) + 1) * len(order) // (2 * cluster_count)]]
    spread, (first, second) = points.std(axis=0).max(), np.ascontiguousarray(points.T)
    for _ in range(MAX_ROUNDS):
        squared_distances = (first - centres[:, :1]) ** 2 + (second - centres[:, 1:]) ** 2
        if fuzzy:
            inverse_distances = 1 / (squared_distances + 1e-12)
            memberships = (inverse_distances / inverse_distances.sum(axis=0)) ** 2 * weights
        else:
            memberships = (squared_distances == squared_distances.min(axis=0)) * weights
        total = memberships.sum(axis=1, keepdims=True)
        previous = centres
        centres = np.divide(memberships @ points, total, out=previous.copy(), where=total > 0)
        if np.abs(centres - previous).max() <= TOLERANCE * spread:
            break
    return centres
