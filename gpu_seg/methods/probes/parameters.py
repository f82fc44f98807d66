"""What the adaptive detector knows of one channel of a field."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.probes.detection import ProbeImages, ProbeScale
from gpu_seg.methods.protocols import Labels


class Leak(NamedTuple):
    """A channel that is subtracted from the probe channel."""

    channel: int
    coefficient: float
    offset: float
    """That channel's background, in the file's units."""


class CandidateHistogram(NamedTuple):
    """The amplitudes of the sample's candidates, in the file's units."""

    edges: tuple[float, ...] = ()
    kept: tuple[int, ...] = ()
    rejected: tuple[int, ...] = ()
    threshold: float | None = None
    """The median of their regions' amplitude thresholds."""
    marginal_count: int = 0
    """How many lie close to their threshold, on either side."""


@dataclass(frozen=True)
class AdaptiveProbeParameters:
    """Intensities are in the units of `normalization`, unless stated otherwise."""

    normalization: Normalization
    saturation_level: float
    min_noise: float
    zero_is_mask: bool
    """Whether regions of zeros were cut out of the image, along outlines of any shape."""
    scales: tuple[ProbeScale, ...] = ()
    leaks: tuple[Leak, ...] = ()
    unmixing_gain: float = 1.0
    """Restores the part of the channel's own signal that subtracting `leaks` takes away."""
    unit_amplitude: float = 0.0
    unit_intensity: float = 0.0
    """These two are of a single copy, and 0 if the sample had no signal."""
    histogram: CandidateHistogram = field(default_factory=CandidateHistogram)

    @property
    def crops_unscanned(self) -> bool:
        return self.normalization.zero_is_nodata and not self.zero_is_mask

    @property
    def signal_count(self) -> int:
        """How many signals the sample held."""
        return sum(self.histogram.kept)

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": self.normalization.to_json(),
            "ceiling": self.saturation_level,
            "min_noise": self.min_noise,
            "zero_is_mask": self.zero_is_mask,
            "width": self.scales[0].sigma,
            "significance": self.scales[0].significance,
            "scales": [
                {
                    "sigma": scale.sigma,
                    "significance": scale.significance,
                    "speckle_significance": scale.speckle_significance,
                    "fraction": scale.fraction,
                    "typical_response": scale.typical_response,
                    "min_sigma": scale.min_sigma,
                    "max_sigma": scale.max_sigma,
                }
                for scale in self.scales
            ],
            "leaks": [
                {"channel": channel, "coefficient": coefficient, "offset": offset}
                for channel, coefficient, offset in self.leaks
            ],
            "unmixing_gain": self.unmixing_gain,
            "single_copy": [self.unit_amplitude, self.unit_intensity],
            "candidates": {
                "edges": list(self.histogram.edges),
                "kept": list(self.histogram.kept),
                "rejected": list(self.histogram.rejected),
                "threshold": self.histogram.threshold,
                "marginal_count": self.histogram.marginal_count,
            },
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "AdaptiveProbeParameters":
        """Return the parameters that `to_json` stored."""
        candidates = stored["candidates"]
        return cls(
            Normalization.from_json(stored["levels"]),
            stored["ceiling"],
            stored["min_noise"],
            stored["zero_is_mask"],
            tuple(ProbeScale(**scale) for scale in stored["scales"]),
            tuple(Leak(**leak) for leak in stored["leaks"]),
            stored["unmixing_gain"],
            stored["single_copy"][0],
            stored["single_copy"][1],
            CandidateHistogram(
                tuple(candidates["edges"]),
                tuple(candidates["kept"]),
                tuple(candidates["rejected"]),
                candidates["threshold"],
                candidates["marginal_count"],
            ),
        )

    def prepare_images(
        self, backend: Backend, load: Callable[[int], Array], channel: int, nuclei: Labels | None
    ) -> ProbeImages:
        """Normalise, unmix and mask `channel`. `load` returns the raw windows of a channel."""
        raw = load(channel)
        values = mixed = self.normalization.apply(backend, raw)
        for leak in self.leaks:
            source = replace(self.normalization, offset=leak.offset, zero_is_nodata=False)
            other = source.apply(backend, load(leak.channel))
            values = backend.add_scaled(values, other, -leak.coefficient)
        labels, label_count = None, 0
        if nuclei is not None:
            assert nuclei.max_label is not None
            labels, label_count = nuclei.labels, nuclei.max_label + 1
        elif self.zero_is_mask:
            labels = ((raw > 0) | (raw < 0)).astype(np.int32)
        gain = self.normalization.gain / self.unmixing_gain
        levels = gain, self.saturation_level, self.min_noise
        return ProbeImages.create(backend, values, mixed, labels, label_count, *levels)
