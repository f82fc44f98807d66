"""One label image laid over another."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    f64,
    first_item,
    i32,
    item_step,
    rawkernel,
    u32,
)

_AREA, _COVERED = range(2)


@rawkernel
def _count_overlaps(lower: Array, upper: Array, is_selected: Array, counts: Array) -> None:
    for index in range(first_item(), lower.shape[0], item_step()):
        if lower[index] > 0:
            atomic_add(counts[u32(lower[index])], _AREA, i32(1))
            if is_selected[u32(upper[index])]:
                atomic_add(counts[u32(lower[index])], _COVERED, i32(1))


@rawkernel
def _overlay_labels(
    lower: Array,
    offset: int,
    upper: Array,
    is_selected: Array,
    counts: Array,
    max_overlap: float,
    out: Array,
) -> None:
    for index in range(first_item(), lower.shape[0], item_step()):
        own = counts[u32(lower[index])]
        label = lower[index] if f64(own[_COVERED]) <= max_overlap * f64(own[_AREA]) else i32(0)
        out[index] = i32(upper[index] + offset) if is_selected[u32(upper[index])] else label


def overlay_labels(
    device: Device, lower: Array, count: int, upper: Array, is_selected: Array, max_overlap: float
) -> Array:
    """Return the int32 labels `lower`, which go up to `count`, under the selected ones of `upper`.

    `is_selected` is boolean, by label from 0, and those labels are raised by `count`. An object of
    `lower` is dropped whole if they cover more than the fraction `max_overlap` of it.
    """
    counts, out = device.zeros((count + 1, 2), np.int32), device.empty(lower.shape, np.int32)
    below, above = lower.ravel(), upper.ravel()
    device.launch_per_item(_count_overlaps, out.size, below, above, is_selected, counts)
    device.launch_per_item(
        _overlay_labels,
        out.size,
        below,
        count,
        above,
        is_selected,
        counts,
        max_overlap,
        out.ravel(),
    )
    return out
