"""The histograms of all images, or of all regions, in one launch."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    PREFETCH_SPANS,
    Array,
    atomic_add,
    column_step,
    f32,
    first_column,
    first_image,
    first_item,
    first_row,
    get_span,
    i32,
    image_step,
    item_step,
    prefetch_span,
    rawkernel,
    rawkernel_helper,
    row_step,
    u32,
    u64,
)


@rawkernel_helper
def _increment_bin(histogram: Array, lower_edge: float, bins_per_unit: float, value: float) -> None:
    bin_index = min(
        max((value - lower_edge) * bins_per_unit, f32(0.0)), f32(i32(histogram.shape[0] - 1))
    )
    atomic_add(histogram, u32(i32(bin_index)), i32(1))


@rawkernel
def _accumulate_images(values: Array, binning: Array, histograms: Array) -> None:
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row(), values.shape[1], row_step()):
            for x in range(first_column(), values.shape[2], column_step()):
                _increment_bin(histograms[n], binning[n, 0], binning[n, 1], values[n, y, x])


@rawkernel
def _accumulate_regions(
    values: Array, labels: Array, spans: Array, regions: Array, binning: Array, histograms: Array
) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        prefetch_span(values, spans, index + PREFETCH_SPANS)
        prefetch_span(labels, spans, index + PREFETCH_SPANS)
        flat_index, stop = get_span(spans, index)
        while flat_index < stop:
            label = labels[u64(flat_index)]
            region = regions[u32(label)]
            if region == 0:
                flat_index += 1
                continue
            histogram = histograms[u32(region - 1)]
            lower_edge, bins_per_unit = binning[u32(region - 1), 0], binning[u32(region - 1), 1]
            while flat_index < stop and labels[u64(flat_index)] == label:
                _increment_bin(histogram, lower_edge, bins_per_unit, values[u64(flat_index)])
                flat_index += 1


def compute_image_histograms(
    device: Device, values: Array, binning: Array, bin_count: int
) -> Array:
    """Return (n_images, bin_count) int32 histograms of the float32 batch `values`.

    `binning` has a float32 row for each histogram: the first bin's lower edge, and bins per
    unit. Values out of range count in the end bins.
    """
    histograms = device.zeros((values.shape[0], bin_count), np.int32)
    device.launch_per_pixel(_accumulate_images, values.shape, values, binning, histograms)
    return histograms


def compute_region_histograms(
    device: Device,
    values: Array,
    labels: Array,
    spans: Array,
    regions: Array,
    binning: Array,
    bin_count: int,
) -> Array:
    """Return (n_regions, bin_count) int32 histograms of `values` under the int32 `labels`.

    `regions` maps each label to a region from 1, or to 0 for none. `spans` covers the labelled
    pixels, and `binning` has a row for each region, as in `compute_image_histograms`.
    """
    histograms = device.zeros((binning.shape[0], bin_count), np.int32)
    flattened = values.ravel(), labels.ravel()
    device.launch_per_item(
        _accumulate_regions, spans.shape[0], *flattened, spans, regions, binning, histograms
    )
    return histograms
