"""The shape of each object, from its pixels. Runs are rows of y, x, length and object."""

from itertools import pairwise

import numpy as np
from scipy.spatial import ConvexHull

from cpu_reference.contours import list_pixels
from cpu_reference.intrinsics import NEIGHBORS_4, Array

HARMONIC_COUNT = 3


def _compute_eccentricity(pixels: Array) -> float:
    count, sums = len(pixels), pixels.sum(axis=0)
    minor, major = np.linalg.eigvalsh(count * pixels.T @ pixels - np.outer(sums, sums))
    return float(np.sqrt(1 - minor / major)) if major else 0.0


def _compute_solidity(pixels: Array) -> float:
    hull = ConvexHull((pixels[:, None] + np.array(NEIGHBORS_4) / 2).reshape(-1, 2))
    box = np.argwhere(np.ones(np.ptp(pixels, axis=0) + 1)) + pixels.min(axis=0)
    inside = (box @ hull.equations[:, :2].T + hull.equations[:, 2] < 1e-9).all(axis=1)
    return float(len(pixels) / inside.sum())


def _is_hull_vertex(runs: Array, end: int) -> bool:
    """Return whether a line through this run end has all other ends of its side strictly inside."""
    y, x, length, _ = runs.T
    extent = x + length - 1 if end % 2 else -x
    dy, dx = y - y[end // 2], extent - extent[end // 2]
    steepest_after = np.max(dx[dy > 0] / dy[dy > 0], initial=-np.inf)
    flattest_before = np.min(dx[dy < 0] / dy[dy < 0], initial=np.inf)
    return bool(steepest_after < flattest_before and (dx[dy == 0] <= 0).all())


def _compute_concavity_depths(polygon: Array, vertices: list[int]) -> Array:
    """Return the greatest distance of `polygon` inside the chord between each two `vertices`."""
    depths = []
    for before, after in pairwise([*vertices, len(polygon) - 1]):
        (dy, dx), (y, x) = polygon[after] - polygon[before], (polygon - polygon[before]).T
        depths.append((x * dy - y * dx)[before:after].max() / max(np.sqrt(dy**2 + dx**2), 1))
    return np.array(depths)


def _compute_fourier_residual(polygon: Array) -> float:
    """Return the RMS distance of `polygon` from its first harmonics, by arc length."""
    z = polygon @ (1j, 1)
    steps = np.diff(z)
    arc_position = np.append(0, np.cumsum(abs(steps))) / abs(steps).sum()
    arc_fraction = np.diff(arc_position)
    a, b = z[:-1], z[1:]
    variance = arc_fraction @ (abs(a) ** 2 + (a * b.conj()).real + abs(b) ** 2) / 3
    variance -= abs(arc_fraction @ (a + b) / 2) ** 2
    for k in (*range(-HARMONIC_COUNT, 0), *range(1, HARMONIC_COUNT + 1)):
        coefficient = (
            steps
            / arc_fraction
            @ np.diff(np.exp(-2j * np.pi * k * arc_position))
            / (2 * np.pi * k) ** 2
        )
        variance -= abs(coefficient) ** 2
    return float(np.sqrt(max(variance, 0)))


def measure_shapes(runs: Array, offsets: Array, outlines: Array) -> Array:
    """Return (n_objects, 5) float64 shape measures.

    The columns are eccentricity, solidity, the greatest concavity depth in px, the concavity
    count, and the Fourier residual in radii.
    """
    table = np.zeros((len(offsets) - 1, 5))
    for row, (first, stop) in zip(table, pairwise(offsets.tolist()), strict=True):
        object_runs = runs[first:stop] - (*runs[first, :2], 0, 0)
        pixels = np.array(list(list_pixels(object_runs)))
        radius = np.sqrt(len(pixels) / np.pi)
        ends, rings = outlines[2 * first : 2 * stop].T - 2 * first
        ends = ends[rings == np.bincount(rings[rings % 2 == 0]).argmax()]
        y, x, length, _ = object_runs[np.append(ends, ends[0]) // 2].T
        polygon = np.stack([y, x + length * (np.append(ends, ends[0]) % 2)], axis=1)
        vertices = [n for n, end in enumerate(ends) if n == 0 or _is_hull_vertex(object_runs, end)]
        depths = _compute_concavity_depths(polygon, vertices)
        row[:2] = _compute_eccentricity(pixels), _compute_solidity(pixels)
        row[2:4] = depths.max(), np.count_nonzero(depths > max(1.5, radius / 8))
        row[4] = _compute_fourier_residual(polygon) / radius
    return table
