"""The check of the field's radius against each tile, and a second pass where they disagree.

A pass measures the nuclei that it finds, in cells of a few nuclei each. It measures them about
right even when its radius is off by a factor of three. Where a region's nuclei are far larger or
smaller than the radius, the window is segmented again at theirs, and that region is replaced.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.kernels import selection
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.filter_kernels import snap
from gpu_seg.methods.nuclei.scale import RADIUS_RANGE_PX, RADIUS_STEPS_PER_OCTAVE, Scale
from gpu_seg.methods.protocols import Labels

MAX_RADIUS_RATIO = 1.4  # of measured to expected, or its inverse, in a region that agrees
MIN_COVERAGE = 0.02  # of a region is nuclei, or it has no say: debris on glass covers less
MIN_CELLS = 4  # of one window must disagree
RATIO_POWER = 1.3  # a pass pulls what it measures toward its own radius, which this undoes
OWN_CELL_WEIGHT = 8.0  # against each neighbour's 1, where a cell chooses its pass
MAX_OVERLAP = 0.3  # of an earlier nucleus may lie under later ones, or it is dropped


class Segmentation(NamedTuple):
    """One pass over a batch. `cells` is on the host, and the other arrays on the device."""

    labels: Array
    label_count: int
    radius: float
    """In pixels of the image."""
    scale: Scale
    cells: NDArray[np.uint64]
    features: Array
    """These two are from the stage `score_regions`."""
    rows: Array
    """The row of `features` for each label from 1."""


type Segmenter = Callable[[Array, float], Segmentation | None]
"""Segments a batch for a radius in pixels."""


def revise_regions(
    backend: Backend, values: Array, first: Segmentation, segment: Segmenter
) -> Labels:
    """Return the labels of `first`, with the regions that disagree with its radius replaced."""
    labels, count = first.labels, first.label_count
    radii = []
    for radius, selections in _plan_passes(first).items():
        indices = np.array(list(selections))
        second = segment(values[indices], radius)
        if second is None:
            continue
        is_selected = _select_nuclei(backend, second, np.stack(list(selections.values())), first)
        labels[indices] = backend.overlay_labels(
            labels[indices], count, second.labels, is_selected, MAX_OVERLAP
        )
        radii.append((count + 1, count + second.label_count + 1, radius))
        count += second.label_count
    return Labels(labels, count, tuple(radii))


def _sum_neighbors(cells: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sums over the 3 x 3 cells around each of the (n, y, x) `cells`."""
    padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)))
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return np.asarray(rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:], np.float64)


def _plan_passes(first: Segmentation) -> dict[float, dict[int, NDArray[np.bool_]]]:
    """Return, by radius and then by window, the cells whose nuclei should come from that radius."""
    weights = first.cells[..., selection.NUCLEUS_AREA] / selection.SUM_SCALE
    sums = first.cells[..., selection.SIZE_SUM] / selection.SUM_SCALE
    sums = (sums - selection.LOG_OFFSET * weights) / 2  # of the logarithm of a ratio of radii
    region_weights, region_sums = _sum_neighbors(weights), _sum_neighbors(sums)
    has_support = region_weights > MIN_COVERAGE * 9 * first.scale.neighborhood_cell**2
    limits = math.log(MAX_RADIUS_RATIO) * region_weights
    passes: dict[float, dict[int, NDArray[np.bool_]]] = defaultdict(dict)
    for sign in 1, -1:
        disagrees = has_support & (sign * region_sums > limits)
        for index in np.flatnonzero(disagrees.sum(axis=(1, 2)) >= MIN_CELLS).tolist():
            where = disagrees[index]
            ratio = region_sums[index][where].sum() / region_weights[index][where].sum()
            radius = float(np.clip(first.radius * math.exp(RATIO_POWER * ratio), *RADIUS_RANGE_PX))
            own_sums = region_sums[index] + (OWN_CELL_WEIGHT - 1) * sums[index]
            own_weights = region_weights[index] + (OWN_CELL_WEIGHT - 1) * weights[index]
            is_nearer = sign * (own_sums - ratio / 2 * own_weights) >= 0
            is_adjacent = _sum_neighbors(_sum_neighbors(where[None].astype(int)))[0] > 0
            passes[snap(radius, RADIUS_STEPS_PER_OCTAVE)][index] = is_nearer & is_adjacent
    return dict(sorted(passes.items()))


def _select_nuclei(
    backend: Backend, second: Segmentation, cells: NDArray[np.bool_], first: Segmentation
) -> Array:
    """Return for each label of `second` from 0 whether its centroid is in one of `cells`."""
    features = backend.download(second.features[second.rows])
    side = first.scale.neighborhood_cell * first.scale.reduction
    image, y, x = features[:, [selection.IMAGE, selection.Y, selection.X]].astype(int).T
    reduction = second.scale.reduction
    return backend.upload(
        np.append(False, cells[image, y * reduction // side, x * reduction // side])
    )
