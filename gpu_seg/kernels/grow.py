"""Thresholding by region, and geodesic growth of seeds inside a mask."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    clamp_stop,
    column_step,
    first_column,
    first_image,
    first_item,
    first_row,
    i32,
    i64,
    image_step,
    item_step,
    rawkernel,
    row_step,
)

# Chamfer lengths of a step: 7 / 5 approximates the square root of two.
SIDE_STEP = 5
DIAGONAL_STEP = 7
_UNREACHED = 2**62
_LABEL_BITS = 31
_SWEEPS_PER_CHECK = 4


@rawkernel
def _threshold_regions(values: Array, labels: Array, thresholds: Array, mask: Array) -> None:
    for flat_index in range(first_item(), values.shape[0], item_step()):
        label = labels[flat_index]
        mask[flat_index] = label > 0 and values[flat_index] >= thresholds[label]


def threshold_regions(device: Device, values: Array, labels: Array, thresholds: Array) -> Array:
    """Return a bool mask of the pixels with a label above 0 and a value >= `thresholds[label]`."""
    mask = device.empty(values.shape, np.bool_)
    device.launch_per_item(
        _threshold_regions, values.size, values.ravel(), labels.ravel(), thresholds, mask.ravel()
    )
    return mask


@rawkernel
def _initialize_keys(seeds: Array, keys: Array) -> None:
    for flat_index in range(first_item(), seeds.shape[0], item_step()):
        keys[flat_index] = i64(seeds[flat_index]) if seeds[flat_index] > 0 else i64(_UNREACHED)


@rawkernel
def _relax_keys(mask: Array, backward: bool, keys: Array, changed: Array) -> None:
    """A key packs a distance above a label. Keys only decrease, so any order converges alike."""
    height = mask.shape[1]
    width = mask.shape[2]
    for n in range(first_image(), mask.shape[0], image_step()):
        for row in range(first_row(), height, row_step()):
            y = height - 1 - row if backward else row
            for column in range(first_column(), width, column_step()):
                x = width - 1 - column if backward else column
                if not mask[n, y, x] or keys[n, y, x] >> _LABEL_BITS == 0:
                    continue
                min_key = keys[n, y, x]
                for other_y in range(max(y - 1, 0), clamp_stop(y + 2, height)):
                    for other_x in range(max(x - 1, 0), clamp_stop(x + 2, width)):
                        step = i64(
                            DIAGONAL_STEP if other_y != y and other_x != x else i64(SIDE_STEP)
                        )
                        min_key = min(min_key, keys[n, other_y, other_x] + (step << _LABEL_BITS))
                if min_key < keys[n, y, x]:
                    keys[n, y, x] = min_key
                    changed[0] = 1


@rawkernel
def _extract_labels(keys: Array, labels: Array) -> None:
    for flat_index in range(first_item(), keys.shape[0], item_step()):
        labels[flat_index] = i32(keys[flat_index] & (2**_LABEL_BITS - 1))


def grow_seeds(device: Device, seeds: Array, mask: Array) -> Array:
    """Return int32 labels: each pixel of the bool `mask` gets its geodesically nearest seed.

    `seeds` is an int32 batch, 0 outside seeds. A tie goes to the lower label, and pixels that no
    seed reaches stay 0.
    """
    keys = device.empty(seeds.shape, np.int64)
    labels = device.empty(seeds.shape, np.int32)
    device.launch_per_item(_initialize_keys, seeds.size, seeds.ravel(), keys.ravel())
    converged = False
    while not converged:
        for sweep in range(_SWEEPS_PER_CHECK):
            changed = device.zeros(1, np.int32)
            device.launch_per_pixel(_relax_keys, seeds.shape, mask, sweep % 2 == 1, keys, changed)
        converged = not device.download(changed)[0]
    device.launch_per_item(_extract_labels, seeds.size, keys.ravel(), labels.ravel())
    return labels
