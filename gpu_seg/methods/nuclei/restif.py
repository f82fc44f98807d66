"""Restif's method as published: a global, a local and an inner threshold, then seed growing.

Everything works on bin numbers. `docs/methods.md` lists the points that the paper leaves open.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.options import NucleiOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.kernels import em
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.content_sampling import estimate_from_content
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.nuclei.estimation import estimate_nuclei
from gpu_seg.methods.nuclei.tiling import get_nucleus_tiling
from gpu_seg.methods.protocols import UNESTIMATED_HALO_PX, Estimate, Labels
from gpu_seg.methods.sampling import Sample, Window
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch, map_windows

BINS = 256
ORDERS = 6
ITERATIONS = 100
RANGE_QUANTILES = (0.0005, 0.9995)
MIN_REGION_PX = 20  # fewer pixels make no histogram
SMALL_FRACTION = 0.15  # of the typical area: a smaller part is over-segmented
LARGE_FRACTION = 2.0  # and a larger object under-segmented


@dataclass(frozen=True)
class RestifParameters:
    normalization: Normalization
    """Maps the file's units to bins."""
    radius: float
    background: float
    """I_b."""
    threshold: int
    """Theta global: the last bin that is background."""

    @property
    def crops_unscanned(self) -> bool:
        return self.normalization.zero_is_nodata

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": self.normalization.to_json(),
            "radius": self.radius,
            "background": self.background,
            "threshold": self.threshold,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RestifParameters":
        """Return the parameters that `to_json` stored."""
        normalization = Normalization.from_json(stored["levels"])
        return cls(normalization, stored["radius"], stored["background"], stored["threshold"])


@dataclass(frozen=True)
class RestifDetector:
    """Restif's detector of nuclei in one fluorescence channel."""

    channel: int
    options: NucleiOptions

    name: ClassVar[str] = "restif"
    version: ClassVar[int] = 2
    parameters_type: ClassVar = RestifParameters

    @property
    def channels(self) -> tuple[int, ...]:
        return (self.channel,)

    def estimate_parameters(
        self, backend: Backend, source: ImageSource
    ) -> Estimate[RestifParameters]:
        estimator = partial(self._estimate, backend)
        return estimate_from_content(backend, source.get_channel(self.channel), estimator)

    def _estimate(
        self, backend: Backend, sample: Sample
    ) -> tuple[RestifParameters | None, list[int]]:
        # EM splits pure noise into classes, so the test for an empty field comes from outside it.
        radius, dark = self.options.nucleus_radius, self.options.dark_nuclei
        found, counts = estimate_nuclei(backend, sample, radius, dark)
        if found is None:
            return None, counts
        normalization = binning(sample, found.normalization)
        windows = [window for window, count in zip(sample.windows, counts, strict=True) if count]
        model = fit_field(backend, windows, normalization)
        background = float(model.parameters[0, em.MEAN])
        return RestifParameters(normalization, found.radius, background, model.threshold), counts

    def get_tiling(self, parameters: RestifParameters | None) -> Tiling:
        if parameters is None:
            return Tiling(UNESTIMATED_HALO_PX)
        return get_nucleus_tiling(parameters.radius, alignment=1)

    def segment(self, batch: TileBatch, parameters: RestifParameters) -> Labels:
        backend = batch.backend
        values = parameters.normalization.apply(backend, batch.load(self.channel))
        regions, count = backend.label_components(values >= parameters.threshold + 1)
        local, inner = _region_thresholds(backend, values, regions, count, parameters.background)
        mask = backend.threshold_regions(values, regions, local)
        seeds = backend.threshold_regions(values, regions, inner) & mask
        typical = math.pi * parameters.radius**2
        labels, count = _grow(backend, seeds, mask, typical)

        # The paper's remedy for under-segmentation: seed large objects again, higher up.
        area, mean = _measure(backend, labels, count, values)
        higher = np.where(area > LARGE_FRACTION * typical, mean, -np.inf).astype(np.float32)
        seeds &= backend.threshold_regions(values, labels, backend.upload(higher))
        return Labels(*_grow(backend, seeds, mask, typical))


class FieldModel(NamedTuple):
    histogram: NDArray[np.int32]
    parameters: NDArray[np.float64]
    threshold: int
    inner: int


def fit_field(
    backend: Backend, windows: Sequence[Window], normalization: Normalization
) -> FieldModel:
    """The model of the windows' joint histogram, with theta global and theta inner."""
    nonempty = [window for window in windows if window.size]
    counts = map_windows(backend, partial(_histograms, backend, normalization), nonempty)
    histogram = np.sum(counts, axis=0).astype(np.int32)
    unused = backend.upload(np.zeros(1))
    models = backend.fit_models(backend.upload(histogram[None]), unused, True, ORDERS, ITERATIONS)
    (parameters,), ((threshold, inner),) = backend.download_all(
        models, backend.compute_model_thresholds(models)
    )
    return FieldModel(
        histogram, parameters, int(max(threshold, parameters[0, em.MEAN])), int(inner)
    )


def binning(sample: Sample, nuclei: Normalization) -> Normalization:
    """Bins over a robust range. Each spans whole grey levels, or the histogram would be a comb."""
    sign = math.copysign(1, nuclei.gain)
    low, high = sorted(sign * sample.get_quantile(share) for share in RANGE_QUANTILES)
    typical = sign * nuclei.offset + 1 / abs(nuclei.gain)
    high = max(high, typical)  # sparse nuclei lie past the quantile
    step = sample.get_quantization_step() or (high - low)
    width = step * math.ceil((high - low + step) / step / BINS)
    edge = high + step / 2 - BINS * width
    return replace(nuclei, offset=sign * edge, gain=sign / width)


def _unit_bins(backend: Backend, count: int) -> Array:
    return backend.upload(np.tile(np.array([0, 1], np.float32), (count, 1)))


def _histograms(backend: Backend, normalization: Normalization, stack: Array) -> list[Any]:
    values = normalization.apply(backend, stack)
    counts = backend.download(
        backend.compute_image_histograms(values, _unit_bins(backend, stack.shape[0]), BINS)
    )
    counts[:, 0] *= not normalization.zero_is_nodata  # pixels without data land in this bin
    return list(counts)


def _region_thresholds(
    backend: Backend, values: Array, regions: Array, count: int, background: float
) -> tuple[Array, Array]:
    """For each region, the lowest values above theta local and above theta inner."""
    area, _ = _measure(backend, regions, count, values)
    fitted = area >= MIN_REGION_PX
    rows = backend.upload((np.cumsum(fitted) * fitted).astype(np.int32))
    bins = _unit_bins(backend, int(fitted.sum()))
    spans = backend.encode_runs(regions)
    histograms = backend.compute_region_histograms(values, regions, spans, rows, bins, BINS)
    backgrounds = backend.upload(np.full(int(fitted.sum()), background))
    models = backend.fit_models(histograms, backgrounds, False, ORDERS, ITERATIONS)
    lowest = np.full((2, count + 1), np.inf, np.float32)
    lowest[:, fitted] = backend.download(backend.compute_model_thresholds(models)).T + 1
    return backend.upload(lowest[0]), backend.upload(lowest[1])


def _grow(backend: Backend, seeds: Array, mask: Array, typical: float) -> tuple[Array, int]:
    """Grow the seeds, with the paper's remedy for over-segmentation.

    Small parts lose their seeds, and their neighbours grow over them. The largest part of each
    component stays, unless the whole component is small.
    """
    numbered, count = backend.label_components(seeds)
    parts = backend.grow_seeds(numbered, mask)
    components = backend.label_components(parts > 0)[0].astype(np.float64)
    area, mean = _measure(backend, parts, count, components)
    component = np.rint(mean).astype(np.int64)
    order = np.lexsort((-area, component))
    largest = order[np.unique(component[order], return_index=True)[1]]
    area[largest] = np.bincount(component, area)[component[largest]]
    stays = np.where(area >= SMALL_FRACTION * typical, -np.inf, np.inf).astype(np.float32)
    kept = backend.threshold_regions(components.astype(np.float32), numbered, backend.upload(stays))
    return backend.grow_seeds(numbered * kept, mask), count


def _measure(
    backend: Backend, labels: Array, count: int, values: Array
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The area and the mean value of each label from 0."""
    runs = backend.encode_runs(labels)
    sums = backend.download(backend.sum_runs(values, runs))
    _, length, label = backend.download(runs).T
    area = np.bincount(label, length, count + 1).astype(np.float64)
    return area, np.bincount(label, sums, count + 1) / np.maximum(area, 1)
