"""The seeded watershed: compute spill levels, then follow each pixel's descent to its marker."""

import numpy as np

from gpu_seg.kernels.basins import spread_labels
from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    atomic_cas,
    first_item,
    get_neighbor,
    get_span,
    i32,
    item_step,
    rawkernel,
    u32,
)
from gpu_seg.kernels.runs import encode_runs, stripes
from gpu_seg.kernels.spill_levels import compute_spill_levels

MASKED = -1
"""The marker of a pixel that is excluded from the watershed."""
# The state of a pixel with no lower neighbour has a bit for each side with an equal level. Above
# those bits is its breadth-first depth from the plateau's exit, which cycles through 1, 2 and 3.
_SIDE_BITS = 15
_DEPTH_UNIT = 16
_UNREACHED = 4 * _DEPTH_UNIT


@rawkernel
def _find_lower_neighbors(
    levels: Array, markers: Array, spans: Array, width: int, parent_indices: Array, states: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        start, stop = get_span(spans, index)
        for flat_index in range(start, stop):
            min_level = levels[flat_index]
            parent = u32(flat_index)
            sides = i32(0)
            for side in range(4):
                neighbor = get_neighbor(flat_index, side, width)
                is_unmasked = markers[neighbor] >= 0
                is_lower = (levels[neighbor] < min_level) & is_unmasked
                sides = i32(
                    sides | i32((levels[neighbor] == levels[flat_index]) & is_unmasked) << side
                )
                min_level = levels[neighbor] if is_lower else min_level
                parent = neighbor if is_lower else parent
            parent_indices[flat_index] = parent
            states[flat_index] = (_UNREACHED + sides) * i32(parent == flat_index)


@rawkernel
def _enqueue_plateau_exits(
    spans: Array, width: int, states: Array, queue: Array, queue_length: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        start, stop = get_span(spans, index)
        for flat_index in range(start, stop):
            exit_sides = i32(0)
            for side in range(4):
                exit_sides = i32(
                    exit_sides | i32(states[get_neighbor(flat_index, side, width)] == 0) << side
                )
            if (states[flat_index] & exit_sides) != 0:
                states[flat_index] = _DEPTH_UNIT + (states[flat_index] & _SIDE_BITS)
                queue[atomic_add(queue_length, 0, i32(1))] = flat_index


@rawkernel
def _advance_front(
    width: int,
    start_index: int,
    stop: int,
    previous_depth: int,
    next_depth: int,
    parent_indices: Array,
    states: Array,
    queue: Array,
    queue_length: Array,
) -> None:
    """Link each queued pixel to a neighbour of the previous depth, and enqueue the next depth."""
    for index in range(start_index + first_item(), stop, item_step()):
        flat_index = u32(queue[index])
        sides = states[flat_index]
        for side in range(3, -1, -1):
            if (sides >> side) & 1:
                neighbor = get_neighbor(flat_index, side, width)
                state = states[neighbor]
                if (state & ~_SIDE_BITS) == previous_depth:
                    parent_indices[flat_index] = neighbor
                elif state >= _UNREACHED and (
                    atomic_cas(states, neighbor, state, i32(next_depth + (state & _SIDE_BITS)))
                    == state
                ):
                    queue[u32(atomic_add(queue_length, 0, i32(1)))] = neighbor


def flood(device: Device, elevation: Array, markers: Array) -> Array:
    """Return int32 labels, by a 4-connected watershed of the batch `elevation` from `markers`.

    `markers` is int32: a label above 0, 0 for a pixel to label, or `MASKED`. A pixel takes the
    label of the neighbour with the lowest spill level. On a plateau it takes the shortest path to
    an exit or a marker. Any other tie goes to the first neighbour in raster order. Pixels that are
    `MASKED`, or that no marker reaches, get 0.
    """
    xp, padding = device.xp, ((0, 0), (1, 1), (1, 1))
    padded = xp.pad(markers, padding, constant_values=MASKED)
    spans, width = encode_runs(device, stripes(device, padded == 0)), padded.shape[2]
    span_count, flat_markers = spans.shape[0], padded.ravel()
    parent_indices, states = (
        device.empty(flat_markers.size, np.int32),
        device.zeros(flat_markers.size, np.int32),
    )
    levels = compute_spill_levels(
        device, xp.pad(elevation, padding).ravel(), flat_markers, spans, width, parent_indices
    )

    queue, queue_length = device.empty(flat_markers.size, np.int32), device.zeros(1, np.int32)
    device.launch_per_item(
        _find_lower_neighbors,
        span_count,
        levels,
        flat_markers,
        spans,
        width,
        parent_indices,
        states,
    )
    device.launch_per_item(
        _enqueue_plateau_exits, span_count, spans, width, states, queue, queue_length
    )
    start, previous_depth, depth = 0, 0, 1
    while (stop := int(device.download(queue_length)[0])) > start:
        next_depth = depth % 3 + 1
        front = width, start, stop, previous_depth * _DEPTH_UNIT, next_depth * _DEPTH_UNIT
        device.launch_per_item(
            _advance_front, stop - start, *front, parent_indices, states, queue, queue_length
        )
        start, previous_depth, depth = stop, depth, next_depth
    spread_labels(device, parent_indices, spans, flat_markers)
    return xp.maximum(padded[:, 1:-1, 1:-1], 0)
