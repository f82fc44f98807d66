"""The sample of windows from which a method estimates its parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.geometry import SAMPLE_WINDOW_PX, Box, spread_windows
from gpu_seg.core.images import Image, read_window, read_windows, to_host
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.protocols import Estimate, Parameters
from gpu_seg.tiling.tile_batch import map_windows

type Window = Array
"""Raw pixels with axes y and x, on the host or on the GPU."""
type Estimator[P] = Callable[["Sample"], tuple[P | None, list[int]]]
"""Returns the parameters, or None for an empty sample, and the object count of each window."""

MAX_COMPLETE_PIXELS = 4 * SAMPLE_WINDOW_PX**2  # a field up to this size is its own sample
SAMPLED_FRACTION = 1 / 16
WINDOWS_PER_ROUND = (4, 16)
MAX_ROUNDS = 8
MIN_OBJECTS = 20

QUANTILE_PIXELS = 8192  # a window's quantiles come from about this many
STRAIGHT_EDGE_PX = 48  # longer than the flattest part of a round outline
MIN_NOISY_FRACTION = 0.1  # of neighbouring pixels differ, where a camera took them


@dataclass(frozen=True)
class Sample:
    """Windows without their unscanned margins, and a strided sample of their values."""

    windows: list[Window]
    """A window that was not scanned at all is empty."""
    values: NDArray[np.float64]
    """Sorted, finite, and without pixels that hold no data. Empty if every window is constant."""
    zero_is_nodata: bool
    minimum: float
    maximum: float
    """These two are of all finite pixels."""

    @classmethod
    def from_windows(cls, backend: Backend, windows: Sequence[Window]) -> "Sample":
        """Zeros hold no data if they end at a straight edge, or if the background is above them."""
        statistics = _compute_statistics(backend, windows)
        has_edge = any(
            not each.is_positive and _has_unscanned_edge(to_host(each.window))
            for each in statistics
        )
        if has_edge:
            cropped = [_crop_unscanned(each.window) for each in statistics]
            statistics = _compute_statistics(backend, cropped)
        varying = [each.values for each in statistics if each.maximum > each.minimum]
        values = np.concatenate(varying or [np.empty(0)])
        values.sort(kind="stable" if values.itemsize <= 2 else None)  # that is a radix sort
        values = values[np.isfinite(values)]
        zero_is_nodata = has_edge or bool(len(values) and values[0] > 0)
        resident, _, minima, maxima, _ = zip(*statistics, strict=True)
        values = (values[values != 0] if zero_is_nodata else values).astype(np.float64)
        return cls(list(resident), values, zero_is_nodata, min(minima), max(maxima))

    def get_quantile(self, fraction: float) -> float:
        return float(self.values[int(fraction * (len(self.values) - 1))])

    def get_quantization_step(self) -> float:
        """Return the least difference between two values: one grey level, whatever the gain."""
        gaps = np.diff(self.values)
        return float(gaps[gaps > 0].min()) if gaps.any() else 0.0

    def get_range(self) -> float:
        """Return the robust range of the values, as a scale for arithmetic. It is never 0."""
        spread = self.get_quantile(0.999) - self.get_quantile(0.001)
        return spread or self.maximum - self.minimum or 1.0


def estimate_from_sample[P: Parameters](
    backend: Backend, image: Image, estimator: Estimator[P]
) -> Estimate[P]:
    """Apply `estimator` to a fixed, evenly spread sample of `image`.

    A sparse field gets more rounds. Each keeps the earlier windows that held an object.
    """
    height, width = image.shape
    if height * width <= MAX_COMPLETE_PIXELS:
        sample = Sample.from_windows(backend, [read_window(image, Box(0, 0, height, width))])
        return Estimate(estimator(sample)[0], is_complete=True)

    size = int(np.clip(SAMPLED_FRACTION * height * width / SAMPLE_WINDOW_PX**2, *WINDOWS_PER_ROUND))
    boxes = spread_windows(height, width, MAX_ROUNDS * size + 1)
    nonempty: list[Window] = []
    best = None
    for new_boxes in batched(boxes[: MAX_ROUNDS * size], size):
        windows = nonempty + read_windows(image, new_boxes)
        parameters, counts = estimator(Sample.from_windows(backend, windows))
        best = parameters or best
        if sum(counts) >= MIN_OBJECTS:
            break
        nonempty = [window for window, count in zip(windows, counts, strict=True) if count]
    return Estimate(best, is_complete=len(boxes) <= MAX_ROUNDS * size)


def get_sample_stride(pixel_count: int) -> int:
    """Return an odd stride along y and x, which matches no pattern of a sensor or a codec."""
    return int((pixel_count / QUANTILE_PIXELS) ** 0.5) | 1


class _WindowStatistics(NamedTuple):
    window: Window
    """In the back end's memory, so that it is uploaded once."""
    values: NDArray[Any]
    minimum: float
    maximum: float
    is_positive: bool
    """Whether every pixel is finite and above 0."""


def _compute_statistics(backend: Backend, windows: Sequence[Window]) -> list[_WindowStatistics]:
    nonempty = [window for window in windows if window.size]
    results = iter(map_windows(backend, partial(_compute_batch_statistics, backend), nonempty))
    of_empty = np.empty(0), math.inf, -math.inf, True
    return [next(results) if w.size else _WindowStatistics(w, *of_empty) for w in windows]


def _compute_batch_statistics(backend: Backend, batch: Array) -> list[_WindowStatistics]:
    stride = get_sample_stride(batch.shape[1] * batch.shape[2])
    values, minima, maxima = backend.download_all(
        batch[:, ::stride, ::stride], batch.min(axis=(1, 2)), batch.max(axis=(1, 2))
    )
    statistics = []
    for index, (low, high) in enumerate(zip(minima.tolist(), maxima.tolist(), strict=True)):
        is_positive = math.isfinite(high - low) and low > 0
        if not math.isfinite(high - low):
            pixels = backend.download(batch[index])
            finite = pixels[np.isfinite(pixels)]
            low, high = finite.min(initial=math.inf), finite.max(initial=-math.inf)
        statistics.append(
            _WindowStatistics(
                batch[index], values[index].ravel(), float(low), float(high), is_positive
            )
        )
    return statistics


def _crop_unscanned(window: Window) -> Window:
    """Return the smallest box of `window` that holds every pixel but zeros and NaN."""
    is_scanned = np.abs(to_host(window)) > 0
    rows, columns = (np.flatnonzero(is_scanned.any(axis=axis)).tolist() for axis in (1, 0))
    return window[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if rows else window[:0, :0]


def _has_unscanned_edge(window: NDArray[Any]) -> bool:
    is_scanned = (window > 0) | (window < 0)
    length = min(STRAIGHT_EDGE_PX, *window.shape)
    if not length <= np.count_nonzero(is_scanned) <= is_scanned.size - length:
        return False
    differs = (window[::4, 1:] != window[::4, :-1]) & is_scanned[::4, 1:] & is_scanned[::4, :-1]
    if np.count_nonzero(differs) < MIN_NOISY_FRACTION * np.count_nonzero(is_scanned[::4]):
        return False  # synthetic shapes on zeros
    for lines in (is_scanned, is_scanned.T):
        segments = lines[:, : lines.shape[1] // length * length].reshape(len(lines), -1, length)
        counts = np.einsum("lsp->ls", segments.view(np.uint8))  # faster than `sum` on short rows
        is_full, is_empty = counts == length, counts == 0
        if (is_full[1:] & is_empty[:-1]).any() or (is_full[:-1] & is_empty[1:]).any():
            return True
    return False
