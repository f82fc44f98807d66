"""The spill level of each pixel: the least, over paths from a marker, of the highest elevation.

Pixels descend into basins. All basins that hold a marker form one component, and each other basin
starts as its own. In each round of Borůvka's algorithm, every unmarked component joins a neighbour
across its lowest saddle, so their number at least halves. Ties between saddles change no level.

Arrays here are flat, with a border of masked pixels around each image.
"""

from functools import partial

import numpy as np

from gpu_seg.kernels.basins import spread_labels
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    atomic_cas,
    find_root,
    first_item,
    get_neighbor,
    get_span,
    i32,
    item_step,
    join,
    rawkernel,
    rawkernel_helper,
    u32,
)

MARKED_COMPONENT = 1
NO_EDGE = -1
_SOURCE, _TARGET, _SADDLE_INDEX = range(3)
"""Columns of an edge: the basins on its two sides, and the flat index of its higher pixel."""


@rawkernel
def _find_descent_parents(
    elevation: Array,
    markers: Array,
    spans: Array,
    width: int,
    parent_indices: Array,
    basins: Array,
    count: Array,
) -> None:
    """Link each pixel to its lowest neighbour. Ties link to an earlier pixel, to avoid cycles."""
    for index in range(first_item(), spans.shape[0], item_step()):
        start, stop = get_span(spans, index)
        for flat_index in range(start, stop):
            min_height = elevation[flat_index]
            parent = u32(flat_index)
            for side in range(3, -1, -1):
                other = get_neighbor(flat_index, side, width)
                height = elevation[other]
                is_lower = (height <= min_height if side < 2 else height < min_height) & (
                    markers[other] >= 0
                )
                min_height = height if is_lower else min_height
                parent = other if is_lower else parent
            parent_indices[flat_index] = parent
        for flat_index in range(start, stop):  # separate, so that the first loop vectorises
            if parent_indices[flat_index] == flat_index:
                basins[flat_index] = MARKED_COMPONENT + 1 + atomic_add(count, 0, i32(1))


@rawkernel
def _list_edges(
    elevation: Array, basins: Array, spans: Array, width: int, counter: Array, edges: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        start, stop = get_span(spans, index)
        for flat_index in range(start, stop):
            basin = basins[flat_index]
            for side in range(4):
                other = get_neighbor(flat_index, side, width)
                other_basin = basins[other]
                if (other_basin < basin) & (other_basin > 0):
                    row = u32(atomic_add(counter, 0, i32(1)))
                    if row < edges.shape[0]:
                        edges[row, _SOURCE] = basin
                        edges[row, _TARGET] = other_basin
                        edges[row, _SADDLE_INDEX] = (
                            other if elevation[other] > elevation[flat_index] else u32(flat_index)
                        )


@rawkernel_helper
def _update_minimum_edge(
    elevation: Array, edges: Array, index: int, component: int, min_edges: Array
) -> None:
    height = elevation[u32(edges[index, _SADDLE_INDEX])]
    current = min_edges[component]
    while current == NO_EDGE or height < elevation[u32(edges[u32(current), _SADDLE_INDEX])]:
        observed = i32(atomic_cas(min_edges, component, current, i32(index)))
        if observed == current:
            return
        current = observed


@rawkernel
def _find_minimum_edges(elevation: Array, edges: Array, min_edges: Array) -> None:
    for index in range(first_item(), edges.shape[0], item_step()):
        for side in range(2):
            if edges[index, side] != MARKED_COMPONENT:
                _update_minimum_edge(elevation, edges, index, u32(edges[index, side]), min_edges)


@rawkernel
def _join_components(
    elevation: Array, edges: Array, min_edges: Array, saddle_heights: Array, forest: Array
) -> None:
    for component in range(first_item(), min_edges.shape[0], item_step()):
        if min_edges[component] != NO_EDGE:
            edge = edges[u32(min_edges[component])]
            saddle_heights[component] = elevation[u32(edge[_SADDLE_INDEX])]
            join(forest, edge[_SOURCE], edge[_TARGET])


@rawkernel
def _update_basins(
    min_edges: Array,
    saddle_heights: Array,
    forest: Array,
    components: Array,
    is_first_round: bool,
    basin_levels: Array,
) -> None:
    """Raise each basin's level to its component's saddle, and record its new component."""
    for basin in range(first_item(), components.shape[0], item_step()):
        component = u32(components[basin])
        if min_edges[component] != NO_EDGE:
            basin_levels[basin] = (
                saddle_heights[component]
                if is_first_round
                else max(basin_levels[basin], saddle_heights[component])
            )
            root = find_root(forest, component)
            forest[component] = root
            components[basin] = root


@rawkernel
def _remove_internal_edges(
    edges: Array, components: Array, counter: Array, remaining: Array
) -> None:
    for index in range(first_item(), edges.shape[0], item_step()):
        source = components[u32(edges[index, _SOURCE])]
        target = components[u32(edges[index, _TARGET])]
        if source != target:
            row = u32(atomic_add(counter, 0, i32(1)))
            remaining[row, _SOURCE] = source
            remaining[row, _TARGET] = target
            remaining[row, _SADDLE_INDEX] = edges[index, _SADDLE_INDEX]


@rawkernel
def _write_spill_levels(
    elevation: Array, basins: Array, spans: Array, basin_levels: Array, spill_levels: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        start, stop = get_span(spans, index)
        for flat_index in range(start, stop):
            if basins[flat_index] > MARKED_COMPONENT:
                spill_levels[flat_index] = max(
                    elevation[flat_index], basin_levels[u32(basins[flat_index])]
                )


def compute_spill_levels(
    device: Device,
    elevation: Array,
    markers: Array,
    spans: Array,
    width: int,
    parent_indices: Array,
) -> Array:
    """Return the flat spill levels, in the dtype of `elevation`.

    `spans` covers the pixels whose marker is 0, `width` is the row length in px, and
    `parent_indices` is int32 scratch of the size of `elevation`.
    """
    xp, span_count = device.xp, spans.shape[0]
    basins, minimum_count = (markers > 0).astype(np.int32), device.zeros(1, np.int32)
    device.launch_per_item(
        _find_descent_parents,
        span_count,
        elevation,
        markers,
        spans,
        width,
        parent_indices,
        basins,
        minimum_count,
    )
    spread_labels(device, parent_indices, spans, basins)
    basin_count = MARKED_COMPONENT + 1 + int(device.download(minimum_count)[0])
    list_edges = partial(
        device.launch_per_item, _list_edges, span_count, elevation, basins, spans, width
    )
    edges = device.gather(
        list_edges, min(12 * basin_count + elevation.size // 8, 2 * elevation.size), 3
    )

    forest, components = (
        xp.arange(basin_count, dtype=np.int32),
        xp.arange(basin_count, dtype=np.int32),
    )
    saddle_heights, basin_levels = (
        device.empty(basin_count, elevation.dtype),
        device.zeros(basin_count, elevation.dtype),
    )
    is_first_round = True
    while edge_count := edges.shape[0]:
        min_edges = xp.full(basin_count, NO_EDGE, np.int32)
        device.launch_per_item(_find_minimum_edges, edge_count, elevation, edges, min_edges)
        device.launch_per_item(
            _join_components, basin_count, elevation, edges, min_edges, saddle_heights, forest
        )
        device.launch_per_item(
            _update_basins,
            basin_count,
            min_edges,
            saddle_heights,
            forest,
            components,
            is_first_round,
            basin_levels,
        )
        is_first_round = False
        edges = device.gather(
            partial(device.launch_per_item, _remove_internal_edges, edge_count, edges, components),
            edge_count,
            3,
        )
    spill_levels = elevation.copy()
    device.launch_per_item(
        _write_spill_levels, span_count, elevation, basins, spans, basin_levels, spill_levels
    )
    return spill_levels
