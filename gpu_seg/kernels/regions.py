"""The mean and standard deviation of each region, and its nearest cluster."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    atomic_add,
    f32,
    f64,
    first_item,
    i64,
    item_step,
    rawkernel,
    sqrt,
    u32,
    u64,
)

AREA, MEAN, DEVIATION = range(3)
FIXED_POINT_SCALE = 4096  # sums are integers, so the order of threads cannot change them
MAX_MAGNITUDE = 16  # values are clipped to plus or minus this


@rawkernel
def _sum_regions(labels: Array, values: Array, sums: Array) -> None:
    for flat_index in range(first_item(), labels.shape[0], item_step()):
        value = min(max(values[flat_index], f32(-MAX_MAGNITUDE)), f32(MAX_MAGNITUDE))
        fixed_point = i64(value * f32(FIXED_POINT_SCALE)) + MAX_MAGNITUDE * FIXED_POINT_SCALE
        row = sums[u32(labels[flat_index])]
        atomic_add(row, 0, u64(1))
        atomic_add(row, 1, u64(fixed_point))
        atomic_add(row, 2, u64(fixed_point * fixed_point))


@rawkernel
def _describe_regions(sums: Array, table: Array) -> None:
    for label in range(first_item(), table.shape[0], item_step()):
        area = max(f64(sums[label, 0]), f64(1.0))
        mean = f64(sums[label, 1]) / area
        variance = max(f64(sums[label, 2]) / area - mean * mean, f64(0.0))
        table[label, AREA] = sums[label, 0]
        table[label, MEAN] = mean / FIXED_POINT_SCALE - MAX_MAGNITUDE
        table[label, DEVIATION] = sqrt(variance) / FIXED_POINT_SCALE


def describe_regions(device: Device, labels: Array, count: int, values: Array) -> Array:
    """Return (count + 1, 3) float32 rows for the labels 0 to `count`: area in px, mean, deviation.

    `labels` is an int32 batch, and `values` a float32 batch of the same shape.
    """
    sums, table = device.zeros((count + 1, 3), np.uint64), device.empty((count + 1, 3), np.float32)
    device.launch_per_item(_sum_regions, labels.size, labels.ravel(), values.ravel(), sums)
    device.launch_per_item(_describe_regions, count + 1, sums, table)
    return table


@rawkernel
def _assign_clusters(features: Array, centres: Array, nearest: Array) -> None:
    for index in range(first_item(), features.shape[0], item_step()):
        min_distance = f64(HUGE)
        for centre in range(centres.shape[0]):
            squared_distance = f64(0.0)
            for axis in range(centres.shape[1]):
                difference = f64(features[index, axis] - centres[centre, axis])
                squared_distance += difference * difference
            if squared_distance < min_distance:
                min_distance = squared_distance
                nearest[index] = u32(centre + 1)


def assign_clusters(device: Device, features: Array, centres: Array) -> Array:
    """Return the uint8 index, from 1, of the nearest of `centres` for each row of `features`.

    Both are float32, with a column for each feature. The first centre wins a tie.
    """
    nearest = device.zeros(features.shape[0], np.uint8)
    device.launch_per_item(_assign_clusters, features.shape[0], features, centres, nearest)
    return nearest
