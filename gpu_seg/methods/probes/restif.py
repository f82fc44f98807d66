"""Restif's dome finder as published: on raw pixels, with no threshold of any kind."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.core.options import NucleiOptions
from gpu_seg.core.sources import ImageSource
from gpu_seg.kernels import photometry
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.probe_selection import AMPLITUDE
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.probes.table import (
    build_table,
    estimate_normalization,
    estimate_saturation_level,
    is_saturated,
    unravel_indices,
)
from gpu_seg.methods.protocols import UNESTIMATED_HALO_PX, Estimate, Labels, NucleusFinder, Probes
from gpu_seg.methods.sampling import Sample, estimate_from_sample
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch

APERTURE_PX = 3.5  # covers the dome and its downhill neighbours
HALO_PX = int(APERTURE_PX + photometry.ANNULUS_PX) + 1


@dataclass(frozen=True)
class RestifProbeParameters:
    normalization: Normalization
    saturation_level: float
    """In normalised units."""

    @property
    def crops_unscanned(self) -> bool:
        return self.normalization.zero_is_nodata

    def to_json(self) -> dict[str, Any]:
        return {"levels": self.normalization.to_json(), "ceiling": self.saturation_level}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "RestifProbeParameters":
        """Return the parameters that `to_json` stored."""
        return cls(Normalization.from_json(stored["levels"]), stored["ceiling"])


@dataclass(frozen=True)
class RestifProbeDetector:
    """As published, it uses neither the probe width in `options` nor the other channels."""

    channel: int
    options: NucleiOptions
    nuclear_channel: int | None = None
    other_channels: tuple[int, ...] = ()

    name: ClassVar[str] = "restif"
    version: ClassVar[int] = 2
    uses_nuclei: ClassVar[bool] = False
    parameters_type: ClassVar = RestifProbeParameters

    @property
    def channels(self) -> tuple[int, ...]:
        return (self.channel,)

    def estimate_parameters(
        self, backend: Backend, source: ImageSource, nuclei: NucleusFinder | None = None
    ) -> Estimate[RestifProbeParameters]:
        return estimate_from_sample(backend, source.get_channel(self.channel), _estimate)

    def get_tiling(self, parameters: RestifProbeParameters | None) -> Tiling:
        return Tiling(HALO_PX if parameters else UNESTIMATED_HALO_PX)

    def detect(
        self,
        batch: TileBatch,
        parameters: RestifProbeParameters,
        nuclei: Labels | None = None,
        *,
        excluded: Array | None = None,
    ) -> Probes:
        backend = batch.backend
        values = parameters.normalization.apply(backend, batch.load(self.channel))
        domes = backend.find_domes(values)
        signals = backend.measure_probes(values, domes, APERTURE_PX)
        tiles, y, x = unravel_indices(domes[:, 0], values.shape)
        table = build_table(
            backend,
            parameters.normalization,
            y=y,
            x=x,
            area=domes[:, 1],
            intensity=signals[photometry.TOTAL],
            amplitude=signals[photometry.AMPLITUDE],
            saturated=is_saturated(signals[photometry.TOP], parameters.saturation_level),
            significance=np.nan,
            sigma=np.nan,
            cluster=False,
            copies=1,
        )
        threshold = self.options.get_probe_threshold(self.channel) or -np.inf
        return Probes(tiles, table, table[AMPLITUDE] >= threshold)


def _estimate(sample: Sample) -> tuple[RestifProbeParameters | None, list[int]]:
    """Any scanned pixel counts as an object, since any sample gives the normalisation."""
    if not len(sample.values):
        return None, [0] * len(sample.windows)
    normalization = estimate_normalization(sample)
    parameters = RestifProbeParameters(
        normalization, estimate_saturation_level(sample, normalization)
    )
    return parameters, [window.size for window in sample.windows]
