"""The default detector: local thresholds, basins, and an outline from each nucleus's histogram."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.options import NucleiOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.selection import SCORE
from gpu_seg.methods.content_sampling import estimate_from_content
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.nuclei.background import Camera, estimate_background, prepare_values
from gpu_seg.methods.nuclei.candidates import find_candidates
from gpu_seg.methods.nuclei.estimation import estimate_nuclei
from gpu_seg.methods.nuclei.outlines import label_nuclei
from gpu_seg.methods.nuclei.regional import Segmentation, revise_regions
from gpu_seg.methods.nuclei.scale import Scale
from gpu_seg.methods.nuclei.tiling import get_nucleus_tiling
from gpu_seg.methods.protocols import UNESTIMATED_HALO_PX, Estimate, Labels
from gpu_seg.methods.sampling import Sample
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch

MIN_WORKING_SIGMAS = 4.0  # nuclei less far above a working pixel's noise are denoised


@dataclass(frozen=True)
class AdaptiveParameters:
    """What all tiles share. Background, noise and thresholds are local, so they are not here."""

    normalization: Normalization
    """Puts a typical nucleus 1 above its background, for the sake of fixed-point arithmetic."""
    radius: float
    noise: float
    """Typical of the field, in normalised units. It only selects the smoothing."""
    quantization_step: float
    """One grey level, in normalised units."""

    @property
    def crops_unscanned(self) -> bool:
        return self.normalization.zero_is_nodata

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": self.normalization.to_json(),
            "radius": self.radius,
            "noise": self.noise,
            "step": self.quantization_step,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "AdaptiveParameters":
        """Return the parameters that `to_json` stored."""
        normalization = Normalization.from_json(stored["levels"])
        return cls(normalization, stored["radius"], stored["noise"], stored["step"])

    def get_scale(self, radius: float) -> Scale:
        """Return the scale for nuclei of `radius` pixels at this field's noise."""
        scale = Scale.from_radius(radius)
        if MIN_WORKING_SIGMAS * self.noise > scale.reduction:
            return scale.add_denoising()
        return scale


@dataclass(frozen=True)
class AdaptiveDetector:
    """The default detector of nuclei in one fluorescence channel."""

    channel: int
    options: NucleiOptions

    name: ClassVar[str] = "adaptive"
    version: ClassVar[int] = 2
    parameters_type: ClassVar = AdaptiveParameters

    @property
    def channels(self) -> tuple[int, ...]:
        return (self.channel,)

    def estimate_parameters(
        self, backend: Backend, source: ImageSource
    ) -> Estimate[AdaptiveParameters]:
        estimator = partial(self._estimate, backend)
        return estimate_from_content(backend, source.get_channel(self.channel), estimator)

    def _estimate(
        self, backend: Backend, sample: Sample
    ) -> tuple[AdaptiveParameters | None, list[int]]:
        radius, is_dark = self.options.nucleus_radius, self.options.dark_nuclei
        estimate, counts = estimate_nuclei(backend, sample, radius, is_dark)
        return AdaptiveParameters(**vars(estimate)) if estimate else None, counts

    def get_tiling(self, parameters: AdaptiveParameters | None) -> Tiling:
        if parameters is None:
            return Tiling(UNESTIMATED_HALO_PX)
        radius = parameters.radius
        return get_nucleus_tiling(radius, parameters.get_scale(radius).alignment)

    def segment(self, batch: TileBatch, parameters: AdaptiveParameters) -> Labels:
        backend, radius = batch.backend, parameters.radius
        values = prepare_values(backend, batch.load(self.channel), parameters.normalization, radius)
        segment = partial(_segment_values, backend, parameters)
        found = segment(values, radius)
        if found is None:
            return Labels(backend.zeros(batch.shape, np.int32), 0)
        if self.options.nucleus_radius:
            return Labels(found.labels, found.label_count)
        return revise_regions(backend, values, found, segment)


def _segment_values(
    backend: Backend, parameters: AdaptiveParameters, values: Array, radius: float
) -> Segmentation | None:
    """Segment a batch from `prepare_values` for nuclei of `radius` pixels. None if it is empty."""
    scale = parameters.get_scale(radius)
    reduced = backend.downsample(values, scale.reduction)
    camera = Camera.from_normalization(parameters.normalization, parameters.quantization_step)
    background = estimate_background(backend, reduced, scale, camera)
    if not backend.download(background.has_signal).any():  # synchronises
        return None
    candidates = find_candidates(backend, background, scale)
    del background, reduced
    numbers = backend.xp.cumsum(candidates.features[:, SCORE] > 0, dtype=np.int32)
    last, cells = backend.download_all(numbers[-1:], candidates.cells)  # synchronises
    count = int(last[0])
    labels, rows = label_nuclei(backend, candidates, numbers, count, scale.reduction, values.shape)
    return Segmentation(labels, count, radius, scale, cells, candidates.features, rows)
