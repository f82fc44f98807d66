"""Classes of regions, by their mean and deviation. Class 1 is the darkest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.options import TissueOptions
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.regions import AREA, DEVIATION, MEAN
from gpu_seg.methods.tissue.kmeans import find_centres
from gpu_seg.methods.tissue.regions import Regions

SAMPLED_REGION_COUNT = 4000
DEVIATION_WEIGHT = 0.7  # relative to the mean, after both are standardised


@dataclass(frozen=True)
class RegionClassifier:
    """The nearest of `centres`, in features that are multiplied by `gains`.

    As published the features are raw. Otherwise the deviation is replaced by its square root, both
    are standardised, and a region counts by its area.
    """

    published: bool
    gains: tuple[float, ...]
    centres: tuple[tuple[float, ...], ...]

    @property
    def class_count(self) -> int:
        return len(self.centres)

    @classmethod
    def fit(cls, table: NDArray[Any], options: TissueOptions) -> "RegionClassifier":
        """Cluster a systematic sample of the rows of `table`, a result of `describe_regions`."""
        cumulative_weights = np.cumsum(
            table[:, AREA] > 0 if options.published else table[:, AREA], dtype=float
        )
        sampled_rows = np.searchsorted(
            cumulative_weights,
            (np.arange(SAMPLED_REGION_COUNT) + 0.5) * cumulative_weights[-1] / SAMPLED_REGION_COUNT,
        )
        rows, weights = np.unique(sampled_rows, return_counts=True)
        points, gains = (
            _compute_features(np, table[rows].astype(float), options.published),
            np.ones(2),
        )
        if not options.published:
            deviations = points - np.average(points, axis=0, weights=weights)
            sigmas = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
            gains = np.array([1, DEVIATION_WEIGHT]) / np.maximum(sigmas, 1e-6)
        centres = find_centres(points * gains, weights, options.classes, options.fuzzy_kmeans)
        darkest_first = sorted(map(tuple, centres.tolist()), reverse=True)
        return cls(options.published, tuple(gains.tolist()), tuple(darkest_first))

    def to_json(self) -> dict[str, Any]:
        return {"published": self.published, "gains": self.gains, "centres": self.centres}

    def classify(self, backend: Backend, regions: Regions) -> Array:
        """Return each pixel's class from 1, as uint8."""
        gains, centres = (
            backend.upload(np.array(a, np.float32)) for a in (self.gains, self.centres)
        )
        features = _compute_features(backend.xp, regions.table, self.published) * gains
        return regions.rasterize(backend.assign_clusters(features, centres))


def _compute_features(xp: Any, table: Array, published: bool) -> Array:
    deviation = table[:, DEVIATION]
    return xp.stack([table[:, MEAN], deviation if published else xp.sqrt(deviation)], axis=1)
