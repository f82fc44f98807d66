"""Merging of adjacent basins into nuclei."""

from collections import defaultdict

import numpy as np

from cpu_reference.basin_statistics import (
    AREA,
    DIPS,
    INTENSITY,
    PEAK,
    PERIMETER,
    SUM_XY,
    SUM_Y,
    to_fixed_point,
)
from cpu_reference.intrinsics import Array, shift


def _list_adjacent_pixels(
    labels: Array, elevation: Array, values: Array, blurred: Array, seed_height: int
) -> list[list[int]]:
    """Return a row for each 4-adjacent seed pair of two labels.

    It has both labels, the darker pixel's value and blurred value, and the lower height.
    """
    pairs = []
    for offset in (0, 1), (1, 0):
        other = shift(labels, *offset)
        height = np.minimum(elevation, shift(elevation, *offset)) - seed_height
        is_darker = values <= shift(values, *offset)
        value, mean = (
            to_fixed_point(np.where(is_darker, image, shift(image, *offset)))
            for image in (values, blurred)
        )
        touching = (labels != other) & (height >= 0)
        columns = labels, other, value, mean, height
        pairs += np.stack([column[touching] for column in columns], 1).tolist()
    return pairs


def _fit_ellipse(sums: Array) -> Array:
    """Return the squared residual and the squared elongation of the ellipse with these moments."""
    y, x, yy, xx, xy = sums[SUM_Y : SUM_XY + 1] / sums[AREA]
    yy, xx, xy = yy - y * y + 1 / 12, xx - x * x + 1 / 12, xy - x * y
    spread = np.sqrt(yy * xx - xy * xy)
    return np.maximum([1 - sums[AREA] / (4 * np.pi * spread), np.log((yy + xx) / (2 * spread))], 0)


def compute_merge_features(a: Array, b: Array, edge: Array, typical_area: float) -> list[float]:
    """Return the features that `weights` scores, for the table rows `a` and `b`."""
    path, blurred, height = edge.T
    both, (smaller, larger) = a + b, ((a, b) if a[AREA] < b[AREA] else (b, a))
    mean_a, mean_b, mean = (sums[INTENSITY] / sums[AREA] + 1 for sums in (a, b, both))
    low_peak, high_peak = sorted((max(a[PEAK], 1), max(b[PEAK], 1)))
    neck = height.max() / low_peak
    union = np.sqrt(_fit_ellipse(both))
    parts = np.sqrt((a[AREA] * _fit_ellipse(a) + b[AREA] * _fit_ellipse(b)) / both[AREA])
    dip, inner_dip = blurred.mean() - path.mean(), both[DIPS] / both[AREA]
    return [
        1,
        neck,
        max(neck - 0.9, 0) / (1 - 0.9),
        low_peak / high_peak,
        union[0],
        parts[0],
        union[1],
        parts[1],
        max(np.log(both[AREA] / typical_area), 0),
        np.log(larger[AREA] / typical_area),
        max(np.log(smaller[AREA] / typical_area) + 1.5, 0),
        len(edge) / (len(edge) + smaller[PERIMETER]),
        dip / (abs(dip) + 4 * inner_dip + 0.02 * mean),
        min(max(path.mean() / min(mean_a, mean_b) - 0.9, 0), 0.4),
        min(np.sqrt(inner_dip / mean), 0.5),
        abs(mean_a - mean_b) / (mean_a + mean_b),
    ]


def merge_basins(
    labels: Array,
    spans: Array,
    elevation: Array,
    values: Array,
    blurred: Array,
    seed_height: int,
    table: Array,
    typical_area: float,
    weights: Array,
    round_count: int,
) -> tuple[Array, Array, Array]:
    """Return each basin's int32 root, `table` with every sum moved to its root, and the shapes.

    In each round, two basins merge if each is the other's best match with a positive score.
    """
    sums, roots = table.astype(np.int64), np.arange(len(table), dtype=np.int32)
    pixel_pairs = _list_adjacent_pixels(labels, elevation, values, blurred, seed_height)
    for _ in range(round_count):
        edges = defaultdict(list)
        for first, second, *pair in pixel_pairs:
            a, b = sorted((roots[first], roots[second]))
            if a != b:
                edges[a, b].append(pair)

        candidates = defaultdict(list)
        for (a, b), edge in edges.items():
            features = compute_merge_features(sums[a], sums[b], np.array(edge), typical_area)
            score = int(1024 * (weights @ features))
            if score > 0:
                candidates[a].append((-score, b))
                candidates[b].append((-score, a))

        best_match = {basin: min(scores)[1] for basin, scores in candidates.items()}
        for a, b in best_match.items():
            if a < b and best_match[b] == a:
                sums[a, :PEAK] += sums[b, :PEAK]
                sums[b, :PEAK] = 0
                sums[a, PEAK] = max(sums[a, PEAK], sums[b, PEAK])
                roots[roots == b] = a
    shapes = np.array([np.sqrt(_fit_ellipse(row)) if row[AREA] else (0.0, 0.0) for row in sums])
    return roots, sums.astype(np.uint64), shapes
