"""Draw each nucleus's outline at its own threshold, and carry it to full resolution."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    Array,
    clamp_stop,
    column_step,
    f64,
    first_column,
    first_image,
    first_row,
    first_span,
    get_span,
    i32,
    image_step,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    row_step,
    sharpen,
    span_step,
    u32,
)

SURE_MARGIN = 0.1  # of the threshold: how far a decided pixel counts as being from it


@rawkernel
def _outline(
    basins: Array,
    spans: Array,
    uphill: Array,
    relief: Array,
    core: int,
    flat: Array,
    wide: Array,
    sharpening: float,
    nuclei: Array,
    thresholds: Array,
    labels: Array,
) -> None:
    for index in range(first_span(), spans.shape[0], span_step()):
        prefetch_span(basins, spans, index + PREFETCH_SPANS)
        prefetch_span(uphill, spans, index + PREFETCH_SPANS)
        prefetch_span(relief, spans, index + PREFETCH_SPANS)
        prefetch_span(flat, spans, index + PREFETCH_SPANS)
        prefetch_span(wide, spans, index + PREFETCH_SPANS)
        prefetch_span(labels, spans, index + PREFETCH_SPANS)
        start, stop = get_span(spans, index)
        for position in range(start + first_column(), stop, column_step()):
            nucleus = nuclei[u32(basins[position])]
            step = u32(position)
            while relief[step] < core and (
                sharpen(flat[step], wide[step], sharpening) > thresholds[u32(nucleus)]
            ):
                step = u32(uphill[step])
            if relief[step] >= core:
                labels[position] = nucleus


def threshold_nuclei(
    device: Device,
    basins: Array,
    spans: Array,
    uphill: Array,
    relief: Array,
    core: int,
    flat: Array,
    wide: Array,
    sharpening: float,
    nuclei: Array,
    thresholds: Array,
) -> Array:
    """Label each nucleus's core, and the fringe that climbs to it above its threshold.

    `nuclei` maps basins to nuclei (0 for none), and `thresholds` is indexed by nucleus,
    with infinity for none. Since whole paths are kept, each nucleus is one connected piece.
    """
    labels = device.zeros(basins.shape, np.int32)
    device.launch_per_span(
        _outline,
        spans.shape[0],
        *(basins.ravel(), spans, uphill.ravel(), relief.ravel(), core),
        *(flat.ravel(), wide.ravel(), sharpening, nuclei, thresholds, labels.ravel()),
    )
    return labels


@rawkernel_helper
def _margin(
    labels: Array, flat: Array, wide: Array, y: int, x: int, sharpening: float, threshold: float
) -> float:
    """How far a coarse pixel is above the threshold, with the sign that its label implies."""
    margin = f64(sharpen(flat[y, x], wide[y, x], sharpening) - threshold)
    sure = f64(SURE_MARGIN) * f64(threshold)
    return max(margin, sure) if labels[y, x] > 0 else min(margin, -sure)


@rawkernel_helper
def _nearest_label(
    labels: Array,
    y0: int,
    y1: int,
    x0: int,
    x1: int,
    up: float,
    down: float,
    back: float,
    right: float,
) -> int:
    """The label of the labelled corner with the most bilinear weight; the first in a tie."""
    label = i32(0)
    most = f64(-1.0)
    for corner in range(4):
        candidate = labels[y1 if corner >= 2 else y0, x1 if corner & 1 else x0]
        weight = (down if corner >= 2 else up) * (right if corner & 1 else back)
        if candidate > 0 and weight > most:
            label = candidate
            most = weight
    return label


@rawkernel
def _upsample_labels(
    labels: Array,
    flat: Array,
    wide: Array,
    sharpening: float,
    thresholds: Array,
    factor: int,
    out: Array,
) -> None:
    """Each thread takes the cell between four coarse pixels, so empty cells cost one test."""
    for p in range(first_image(), labels.shape[0], image_step()):
        plane = labels[p]
        for row in range(first_row(), labels.shape[1] + 1, row_step()):
            y0 = max(row - 1, 0)
            y1 = min(row, labels.shape[1] - 1)
            top = (row - 1) * factor + factor // 2
            for column in range(first_column(), labels.shape[2] + 1, column_step()):
                x0 = max(column - 1, 0)
                x1 = min(column, labels.shape[2] - 1)
                highest = max(plane[y0, x0], plane[y0, x1], plane[y1, x0], plane[y1, x1])
                if highest == 0:
                    continue
                uniform = min(plane[y0, x0], plane[y0, x1], plane[y1, x0], plane[y1, x1]) == highest
                threshold = thresholds[highest]
                a = _margin(plane, flat[p], wide[p], y0, x0, sharpening, threshold)
                b = _margin(plane, flat[p], wide[p], y0, x1, sharpening, threshold)
                c = _margin(plane, flat[p], wide[p], y1, x0, sharpening, threshold)
                d = _margin(plane, flat[p], wide[p], y1, x1, sharpening, threshold)
                left = (column - 1) * factor + factor // 2
                for y in range(max(top, 0), clamp_stop(top + factor, out.shape[1])):
                    down = f64(2 * (y - top) + 1 - factor % 2)
                    up = f64(2 * factor) - down
                    for x in range(max(left, 0), clamp_stop(left + factor, out.shape[2])):
                        right = f64(2 * (x - left) + 1 - factor % 2)
                        back = f64(2 * factor) - right
                        if uniform:
                            out[p, y, x] = highest
                        elif up * (back * a + right * b) + down * (back * c + right * d) > 0:
                            out[p, y, x] = _nearest_label(
                                plane, y0, y1, x0, x1, up, down, back, right
                            )


def upsample_labels(
    device: Device,
    labels: Array,
    flat: Array,
    wide: Array,
    sharpening: float,
    thresholds: Array,
    factor: int,
    shape: tuple[int, int, int],
) -> Array:
    """Labels at `factor` times the size, with outlines where the threshold is crossed.

    Between coarse pixels the brightness is bilinear, so outlines do not come out in steps.
    """
    planes, height, width = labels.shape
    out = device.zeros(shape, np.int32)
    cells = (planes, height + 1, width + 1)
    device.launch_per_pixel(
        _upsample_labels, cells, labels, flat, wide, sharpening, thresholds, factor, out
    )
    return out
