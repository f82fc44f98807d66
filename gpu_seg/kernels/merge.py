"""Merge basins into nuclei, over their adjacency graph.

Edges live in a hash table. Paths of steepest ascent never cross, so the graph is planar: it has
fewer than three edges a basin, and a table with four slots a basin cannot fill.
"""

import math
from typing import NamedTuple

import numpy as np

from gpu_seg.kernels.basin_statistics import (
    AREA,
    DIPS,
    FIXED_POINT_SCALE,
    INTENSITY,
    MAX_INTENSITY,
    PEAK,
    PERIMETER,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
)
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    Array,
    atomic_add,
    atomic_cas,
    atomic_max,
    column_step,
    f32,
    f64,
    fabs,
    first_column,
    first_item,
    first_span,
    i64,
    item_step,
    log,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    span_step,
    sqrt,
    u64,
    unravel_index,
)


class MergeWeights(NamedTuple):
    """Two adjacent basins merge when this weighted sum of their features is above 0.

    Sizes are logarithms of an area over the typical area.
    """

    bias: float
    neck: float
    """The saddle's height over the lower peak's."""
    no_neck: float
    """From 0 to 1 as `neck` rises from `NO_NECK`. It keeps long and giant nuclei whole."""
    peak_ratio: float
    """The lower peak's height over the higher one's."""
    union_residual: float
    """The root of the fraction by which the union's area is below that of its ellipse."""
    parts_residual: float
    """The same for the parts, weighted by area."""
    union_elongation: float
    """The root of the logarithm of the mean of the ellipse's aspect ratio and its inverse."""
    parts_elongation: float
    union_size: float
    """From 0 up."""
    larger_size: float
    smaller_size: float
    """From `MIN_SIZE` up, where it is 0."""
    contact: float
    """The fraction of the smaller part's free perimeter and contact that is contact."""
    dark_path: float
    """The dip along the contact, relative to itself and the dips inside the parts: -1 to 1."""
    bright_path: float
    """How far the contact's intensity over the dimmer part's mean is above `BRIGHT_PATH`."""
    texture: float
    """The root of the mean dip inside the parts over their mean intensity."""
    contrast: float
    """The difference of the parts' means over their sum."""


RESIDUAL, ELONGATION = range(2)
"""Columns of the shapes that `merge_basins` returns, as in `MergeWeights`."""

NO_NECK = 0.9
BRIGHT_PATH = 0.9
MAX_BRIGHT_PATH = 0.4
MAX_TEXTURE = 0.5
MIN_SIZE = -1.5
TEXTURE_DIPS = 4.0  # a dark path counts half at this many mean dips,
MIN_DIP_FRACTION = 0.02  # plus this fraction of the mean intensity
STEPS_PER_SCORE = 1024

_PAIR, _LENGTH, _INTENSITY, _BLURRED, _SADDLE = range(5)
_EDGE_COLUMNS = 5
_LOW_HALF = 2**31 - 1


@rawkernel_helper
def _add_edge(
    edges: Array, a: int, b: int, length: int, intensity: int, blurred: int, saddle: int
) -> None:
    pair = u64((min(a, b) << 31) + max(a, b))
    slot = (min(a, b) * 40503 + max(a, b) * 9973) % edges.shape[0]
    holder = u64(atomic_cas(edges, (slot, _PAIR), u64(0), pair))
    while holder != u64(0) and holder != pair:
        slot = (slot + 1) % edges.shape[0]
        holder = u64(atomic_cas(edges, (slot, _PAIR), u64(0), pair))
    atomic_add(edges, (slot, _LENGTH), u64(length))
    atomic_add(edges, (slot, _INTENSITY), u64(intensity))
    atomic_add(edges, (slot, _BLURRED), u64(blurred))
    atomic_max(edges, (slot, _SADDLE), u64(saddle))


@rawkernel_helper
def _to_fixed_point(value: float) -> int:
    return i64(min(max(value, f32(0.0)), f32(MAX_INTENSITY)) * f32(FIXED_POINT_SCALE))


@rawkernel
def _find_edges(
    labels: Array,
    spans: Array,
    elevation: Array,
    values: Array,
    blurred: Array,
    seed_height: int,
    edges: Array,
) -> None:
    """Of two adjacent pixels, the darker one counts. The first counts in a tie."""
    for index in range(first_span(), spans.shape[0], span_step()):
        prefetch_span(labels, spans, index + PREFETCH_SPANS)
        n, y, first = unravel_index(labels, spans[index, 0])
        last = first + i64(spans[index, 1]) - 1
        lower = min(y + 1, labels.shape[1] - 1)
        row = labels[n, y]
        below = labels[n, lower]
        for x in range(max(first, 0) + first_column(), last + 1, column_step()):
            label = row[x]
            if (row[u64(min(x + 1, last))] == label) & ((below[x] == label) | (below[x] == 0)):
                continue
            for down in range(2):
                v = lower if down else y
                u = x if down else min(x + 1, last)
                saddle = i64(min(elevation[n, y, x], elevation[n, v, u])) - seed_height
                if labels[n, v, u] != label and saddle >= 0:
                    own, other = values[n, y, x], values[n, v, u]
                    mean = _to_fixed_point(blurred[n, y, x] if own <= other else blurred[n, v, u])
                    value = _to_fixed_point(min(own, other))
                    _add_edge(edges, i64(label), i64(labels[n, v, u]), i64(1), value, mean, saddle)


@rawkernel
def _contract_edges(edges: Array, roots: Array, contracted: Array) -> None:
    for slot in range(first_item(), edges.shape[0], item_step()):
        edge = edges[slot]
        a = i64(roots[i64(edge[_PAIR]) >> 31])
        b = i64(roots[i64(edge[_PAIR]) & _LOW_HALF])
        if a != b:
            value, mean = i64(edge[_INTENSITY]), i64(edge[_BLURRED])
            _add_edge(contracted, a, b, i64(edge[_LENGTH]), value, mean, i64(edge[_SADDLE]))


@rawkernel_helper
def _fit_ellipse(first: Array, second: Array) -> tuple[float, float]:
    """Return the squares of the residual and the elongation of the union of two table rows."""
    area = f64(first[AREA] + second[AREA])
    y = f64(first[SUM_Y] + second[SUM_Y]) / area
    x = f64(first[SUM_X] + second[SUM_X]) / area
    yy = f64(first[SUM_YY] + second[SUM_YY]) / area - y * y + f64(1 / 12)
    xx = f64(first[SUM_XX] + second[SUM_XX]) / area - x * x + f64(1 / 12)
    xy = f64(first[SUM_XY] + second[SUM_XY]) / area - x * y
    spread = sqrt(yy * xx - xy * xy)
    residual = f64(1.0) - area / (f64(4 * math.pi) * spread)
    return max(residual, f64(0.0)), max(log((yy + xx) / (2 * spread)), f64(0.0))


@rawkernel_helper
def _score_edge(edge: Array, a: Array, b: Array, zeros: Array, typical: float, w: Array) -> float:
    """`w` is a `MergeWeights`, whose fields the terms follow."""
    area_a, area_b, length = f64(a[AREA]), f64(b[AREA]), f64(edge[_LENGTH])
    area = area_a + area_b
    mean_a, mean_b = f64(a[INTENSITY]) / area_a + 1, f64(b[INTENSITY]) / area_b + 1
    mean = f64(a[INTENSITY] + b[INTENSITY]) / area + 1
    low_peak = max(f64(min(a[PEAK], b[PEAK])), f64(1.0))
    neck = f64(edge[_SADDLE]) / low_peak
    residual, elongation = _fit_ellipse(a, b)
    residual_a, elongation_a = _fit_ellipse(a, zeros)
    residual_b, elongation_b = _fit_ellipse(b, zeros)
    perimeter = f64(a[PERIMETER] if area_a < area_b else b[PERIMETER])
    path = f64(edge[_INTENSITY]) / length
    dip, inner_dip = f64(edge[_BLURRED]) / length - path, f64(a[DIPS] + b[DIPS]) / area
    excess = max(path / min(mean_a, mean_b) - f64(BRIGHT_PATH), f64(0.0))
    return f64(
        w[0]
        + w[1] * neck
        + w[2] * max(neck - f64(NO_NECK), f64(0.0)) / f64(1 - NO_NECK)
        + w[3] * low_peak / max(f64(max(a[PEAK], b[PEAK])), f64(1.0))
        + w[4] * sqrt(residual)
        + w[5] * sqrt((area_a * residual_a + area_b * residual_b) / area)
        + w[6] * sqrt(elongation)
        + w[7] * sqrt((area_a * elongation_a + area_b * elongation_b) / area)
        + w[8] * max(log(area / typical), f64(0.0))
        + w[9] * log(max(area_a, area_b) / typical)
        + w[10] * max(log(min(area_a, area_b) / typical) - f64(MIN_SIZE), f64(0.0))
        + w[11] * length / (length + perimeter)
        + w[12] * dip / (fabs(dip) + f64(TEXTURE_DIPS) * inner_dip + f64(MIN_DIP_FRACTION) * mean)
        + w[13] * min(excess, f64(MAX_BRIGHT_PATH))
        + w[14] * min(sqrt(inner_dip / mean), f64(MAX_TEXTURE))
        + w[15] * fabs(mean_a - mean_b) / (mean_a + mean_b)
    )


@rawkernel
def _find_best_matches(
    edges: Array, table: Array, typical_area: float, weights: Array, matches: Array
) -> None:
    for slot in range(first_item(), edges.shape[0], item_step()):
        edge = edges[slot]
        if edge[_PAIR] == u64(0):
            continue
        a = i64(edge[_PAIR]) >> 31
        b = i64(edge[_PAIR]) & _LOW_HALF
        score = _score_edge(edge, table[a], table[b], table[0], typical_area, weights)
        steps = i64(score * f64(STEPS_PER_SCORE))
        if steps > 0:
            atomic_max(matches, a, u64((steps << 31) + _LOW_HALF - b))
            atomic_max(matches, b, u64((steps << 31) + _LOW_HALF - a))


@rawkernel_helper
def _get_partner(matches: Array, label: int) -> int:
    """Return the basin that `label` merges with in this round, or `label`."""
    if matches[label] == u64(0):
        return i64(label)
    other = _LOW_HALF - (i64(matches[label]) & _LOW_HALF)
    return i64(other) if _LOW_HALF - (i64(matches[other]) & _LOW_HALF) == label else i64(label)


@rawkernel
def _merge_matches(matches: Array, table: Array, roots: Array) -> None:
    for label in range(first_item(), roots.shape[0], item_step()):
        root = i64(roots[label])
        partner = _get_partner(matches, root)
        if partner < root:
            roots[label] = partner
            if label == root:
                table[partner, PEAK] = max(table[partner, PEAK], table[root, PEAK])
                for column in range(PEAK):
                    table[partner, column] += table[root, column]
                    table[root, column] = u64(0)


@rawkernel
def _measure_ellipses(table: Array, shapes: Array) -> None:
    for label in range(first_item(), table.shape[0], item_step()):
        if table[label, AREA] > u64(0):
            residual, elongation = _fit_ellipse(table[label], table[0])
            shapes[label, RESIDUAL] = sqrt(residual)
            shapes[label, ELONGATION] = sqrt(elongation)


def merge_basins(
    device: Device,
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
    """In each round, merge the pairs that are each other's best match and score above 0.

    `table` is from `measure_basins`, and `weights` is a `MergeWeights` as float64. A tie goes to
    the lower label. Returns each basin's int32 root, which is the lowest label of its region;
    `table` with every sum moved to the root; and the (basin, 2) float64 shapes of the roots.
    """
    table = table.copy()
    count = table.shape[0]
    roots = device.xp.arange(count, dtype=np.int32)
    edges = device.zeros((4 * count, _EDGE_COLUMNS), np.uint64)
    images = labels, spans, elevation, values, blurred, seed_height
    device.launch_per_span(_find_edges, spans.shape[0], *images, edges)
    matches = device.zeros((round_count, count), np.uint64)
    for index in range(round_count):
        if index:
            edges, previous = device.zeros(edges.shape, np.uint64), edges
            device.launch_per_item(_contract_edges, 4 * count, previous, roots, edges)
        device.launch_per_item(
            _find_best_matches, 4 * count, edges, table, typical_area, weights, matches[index]
        )
        device.launch_per_item(_merge_matches, count, matches[index], table, roots)
    shapes = device.zeros((count, 2), np.float64)
    device.launch_per_item(_measure_ellipses, count, table, shapes)
    return roots, table, shapes
