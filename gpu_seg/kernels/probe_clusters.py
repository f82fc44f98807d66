"""Amplified clusters: signals that are both larger and brighter than a single copy."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    atomic_add,
    clamp_stop,
    column_step,
    f64,
    first_column,
    first_image,
    first_item,
    first_row,
    i64,
    image_step,
    item_step,
    rawkernel,
    rawkernel_helper,
    row_step,
    u64,
    unravel_index,
)
from gpu_seg.kernels.probe_selection import AMPLITUDE, CLUSTER, COPIES, INTENSITY

BASELINE_STRIDE_PX = 3
BASELINE_ROUNDS = 3
SEGMENT_PX = 48  # a thread sums this much of a row
FIXED_POINT_SCALE = 2.0**20
MIN_EXCESS_AMPLITUDES = 0.5  # a pixel this far above the baseline is signal
APERTURE_SIGMAS = 3.0  # within this, every pixel counts
MAX_RADIUS_SIGMAS = 10.0
MAX_NEIGHBORS = 32
MIN_COPIES = 3.0
MIN_EMBEDDED_COPIES = 1.5  # for a peak that stands on other signal
MIN_AREA_SIGMAS2 = 8.0  # above half maximum, where a single signal covers 4.4
MIN_EXAMINED_COPIES = 1.5  # in the aperture of a peak that stands on no other signal


@rawkernel_helper
def _get_mean(sums: Array, k: int, label: int) -> float:
    """The sum is signed, in two's complement, since a GPU adds only unsigned 64-bit integers."""
    return f64(i64(sums[k, label, 1])) / (
        f64(FIXED_POINT_SCALE) * max(f64(sums[k, label, 0]), f64(1))
    )


@rawkernel
def _sum_baselines(values: Array, labels: Array, k: int, margin: float, sums: Array) -> None:
    stride = i64(BASELINE_STRIDE_PX)
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row() * stride, values.shape[1], row_step() * stride):
            row, label_row = values[n, y], labels[n, y]
            for left in range(
                first_column() * SEGMENT_PX, row.shape[0], column_step() * SEGMENT_PX
            ):
                x, stop = left, clamp_stop(left + SEGMENT_PX, row.shape[0])
                while x < stop:
                    label = i64(label_row[u64(x)])
                    if label <= 0:
                        x += stride
                        continue
                    limit = _get_mean(sums, k - 1, label) + margin if k > 0 else f64(HUGE)
                    count, total = i64(0), i64(0)
                    while x < stop and label_row[u64(x)] == label:
                        if f64(row[u64(x)]) <= limit:
                            count += 1
                            total += i64(f64(row[u64(x)]) * f64(FIXED_POINT_SCALE))
                        x += stride
                    atomic_add(sums, (k, label, 0), u64(count))
                    atomic_add(sums, (k, label, 1), u64(total))


@rawkernel_helper
def _list_neighbors(
    values: Array, peaks: Array, is_kept: Array, index: int, distance: int, neighbors: Array
) -> int:
    """Store (dy, dx, is earlier) of the nucleus's other probes within `distance` along y and x."""
    _, y, x = unravel_index(values, peaks[index, 0])
    max_gap, count = (distance + 1) * i64(values.shape[2]), i64(0)
    for step in range(1, peaks.shape[0]):
        is_in_range = False
        for sign in range(-1, 2, 2):
            other = index + sign * step
            if other < 0 or other >= peaks.shape[0]:
                continue
            if sign * (i64(peaks[other, 0]) - i64(peaks[index, 0])) > max_gap:
                continue
            is_in_range = True
            if is_kept[other] and peaks[other, 1] == peaks[index, 1] and count < MAX_NEIGHBORS:
                _, v, u = unravel_index(values, peaks[other, 0])
                if max(v - y, y - v, u - x, x - u) <= distance:
                    neighbors[count, 0] = v - y
                    neighbors[count, 1] = u - x
                    neighbors[count, 2] = i64(sign < 0)
                    count += 1
        if not is_in_range:
            break
    return count


@rawkernel_helper
def _is_nearest(neighbors: Array, count: int, dy: int, dx: int) -> bool:
    for k in range(count):
        v, u = dy - i64(neighbors[k, 0]), dx - i64(neighbors[k, 1])
        if v * v + u * u < dy * dy + dx * dx + i64(neighbors[k, 2]):
            return False
    return True


@rawkernel
def _measure_clusters(
    values: Array,
    labels: Array,
    peaks: Array,
    is_kept: Array,
    sums: Array,
    sigma: float,
    unit_amplitude: float,
    unit_intensity: float,
    gain: float,
    scratch: Array,
    table: Array,
) -> None:
    radius, min_excess = i64(MAX_RADIUS_SIGMAS * sigma), MIN_EXCESS_AMPLITUDES * unit_amplitude
    for index in range(first_item(), peaks.shape[0], item_step()):
        if not is_kept[index]:
            continue
        n, y, x = unravel_index(values, peaks[index, 0])
        label = i64(peaks[index, 1])
        baseline = _get_mean(sums, i64(BASELINE_ROUNDS - 1), label)
        height = f64(values[n, y, x]) - baseline
        is_raised = height - table[AMPLITUDE, index] * gain > f64(0.5) * min_excess
        if not (is_raised or table[INTENSITY, index] * gain > MIN_EXAMINED_COPIES * unit_intensity):
            continue
        neighbors = scratch[first_item()]
        count = _list_neighbors(values, peaks, is_kept, index, 2 * radius, neighbors)
        total, area = f64(0.0), f64(0.0)
        for v in range(max(y - radius, i64(0)), clamp_stop(y + radius + 1, values.shape[1])):
            for u in range(max(x - radius, i64(0)), clamp_stop(x + radius + 1, values.shape[2])):
                excess = f64(values[n, v, u]) - baseline
                squared = f64((v - y) * (v - y) + (u - x) * (u - x))
                is_signal = squared <= f64(APERTURE_SIGMAS * APERTURE_SIGMAS) * sigma * sigma or (
                    excess > min_excess and squared <= f64(radius * radius)
                )
                if (
                    is_signal
                    and labels[n, v, u] == label
                    and _is_nearest(neighbors, count, v - y, u - x)
                ):
                    total += excess
                    area += f64(excess + excess >= max(height, unit_amplitude))
        is_large = total >= MIN_COPIES * unit_intensity and area >= MIN_AREA_SIGMAS2 * sigma * sigma
        if is_large or (is_raised and count > 0 and total >= MIN_EMBEDDED_COPIES * unit_intensity):
            table[CLUSTER, index] = f64(1.0)
            table[COPIES, index] = total / unit_intensity


def measure_clusters(
    device: Device,
    values: Array,
    labels: Array,
    label_count: int,
    peaks: Array,
    table: Array,
    is_kept: Array,
    sigma: float,
    unit_amplitude: float,
    unit_intensity: float,
    gain: float,
) -> Array:
    """Return a copy of the probe `table` with its rows `CLUSTER` and `COPIES` filled in.

    A nucleus's baseline is its mean, iteratively without the pixels that are signal. Each pixel
    belongs to the nearest probe of its nucleus, and a cluster's copy number is the sum of its
    pixels above the baseline over `unit_intensity`. `sigma` (px), `unit_amplitude` and
    `unit_intensity` describe a single copy in the units of `values`, which are `gain` times those
    of `table`. Labels are below `label_count`.
    """
    sums = device.zeros((BASELINE_ROUNDS, label_count, 2), np.uint64)
    batch_size, height, width = values.shape
    shape = batch_size, -(-height // BASELINE_STRIDE_PX), -(-width // SEGMENT_PX)
    margin = MIN_EXCESS_AMPLITUDES * unit_amplitude
    for k in range(BASELINE_ROUNDS):
        device.launch_per_pixel(_sum_baselines, shape, values, labels, k, margin, sums)
    scratch, table = device.empty((peaks.shape[0], MAX_NEIGHBORS, 3), np.int16), table.copy()
    single_copy = sigma, unit_amplitude, unit_intensity
    arguments = values, labels, peaks, is_kept, sums, *single_copy, gain, scratch, table
    device.launch_per_item(_measure_clusters, peaks.shape[0], *arguments)
    return table
