"""A model of the object's darkness and roughness, and the mask of the pixels that match it.

A class alone includes too much (dark debris) and too little (thin or pale trabeculae). So seeds
must match the model closely over a wide patch, and a looser match counts near them. Constants
that end in `_CONTRASTS` are fractions of the object's contrast with the glass.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.regions import MEAN
from gpu_seg.methods.filter_kernels import gaussian
from gpu_seg.methods.tissue.regions import (
    FRACTION_CELL_PX,
    GRADIENT_SCALE,
    Regions,
    compute_local_fraction,
    dilate_mask,
)

ROUGHNESS_SIGMA_PX = 2.0
SEED_SIGMA_PX = 6.0
SEED_FRACTION = 0.78
SEED_CONTRASTS = (0.25, 0.25)
"""How much paler and darker than the object a seed's region may be."""
SEED_ROUGHNESS_CONTRASTS = 0.19
MAX_SEED_DISTANCE_PX = 30
LOOSE_CONTRASTS = (0.3, 0.35)
LOOSE_ROUGHNESS_CONTRASTS = 0.25
BOUNDARY_PX = 3.0  # an object's boundary is rough, and is included up to this width
MASK_SIGMA_PX = 5.5
MASK_FRACTION = 0.65
MIN_ROUGHNESS_FRACTION = 0.25  # of the object's roughness
MIN_CONTRAST_SIGMAS = 8.0  # a mottled object needs wider limits than its contrast gives


@dataclass(frozen=True)
class TextureFeatures:
    """Float32 batches: the mean darkness of each pixel's region, and the blurred gradient."""

    darkness: Array
    roughness: Array

    @classmethod
    def from_regions(cls, backend: Backend, regions: Regions, gradient: Array) -> "TextureFeatures":
        taps = gaussian(ROUGHNESS_SIGMA_PX)
        roughness = backend.blur(
            gradient.astype(np.float32), taps / np.float32(GRADIENT_SCALE**0.5)
        )
        return cls(regions.rasterize(regions.table[:, MEAN]), roughness)


@dataclass(frozen=True)
class AppearanceModel:
    """The median darkness and roughness of the object, and the contrast that scales limits."""

    darkness: float
    roughness: float
    contrast: float
    scale: float
    """Multiplies the sigmas and distances of `find_object`, for a thin object."""

    @classmethod
    def fit(
        cls, darkness: NDArray[np.float32], roughness: NDArray[np.float32], scale: float
    ) -> "AppearanceModel":
        """Fit to the 1D features of pixels where the object is solid."""
        low, median, high = np.quantile(darkness, (0.16, 0.5, 0.84)).tolist()
        sigma = min(high - median, median - low)
        contrast = max(median, MIN_CONTRAST_SIGMAS * sigma, 0.25)
        return cls(median, float(np.median(roughness)), contrast, scale)

    def to_json(self) -> dict[str, float]:
        return {
            "darkness": self.darkness,
            "roughness": self.roughness,
            "contrast": self.contrast,
            "scale": self.scale,
        }

    def find_object(self, backend: Backend, texture: TextureFeatures) -> Array:
        """Return the bool mask of the pixels of `texture` that match the model."""
        is_close = self._match_darkness(texture, SEED_CONTRASTS) & self._match_roughness(
            texture, SEED_ROUGHNESS_CONTRASTS
        )
        unseeded = (
            compute_local_fraction(backend, is_close, SEED_SIGMA_PX * self.scale) <= SEED_FRACTION
        )
        max_distance = round(MAX_SEED_DISTANCE_PX * self.scale / FRACTION_CELL_PX)
        is_near = (
            backend.compute_distance_transform(unseeded.view(np.int8), max_distance + 1)
            <= max_distance
        )

        is_loose = self._match_darkness(texture, LOOSE_CONTRASTS)
        is_loose &= dilate_mask(
            backend,
            is_loose & self._match_roughness(texture, LOOSE_ROUGHNESS_CONTRASTS),
            BOUNDARY_PX,
        )
        cells = backend.downsample(is_loose.astype(np.float32), FRACTION_CELL_PX) * is_near
        cells = backend.blur(cells, gaussian(MASK_SIGMA_PX * self.scale / FRACTION_CELL_PX))
        return backend.upsample(cells, FRACTION_CELL_PX, is_loose.shape) > MASK_FRACTION

    def _match_darkness(self, texture: TextureFeatures, limits: tuple[float, float]) -> Array:
        paler, darker = (limit * self.contrast for limit in limits)
        return (texture.darkness > self.darkness - paler) & (
            texture.darkness < self.darkness + darker
        )

    def _match_roughness(self, texture: TextureFeatures, limit: float) -> Array:
        max_roughness = self.roughness + limit * self.contrast
        return (texture.roughness >= MIN_ROUGHNESS_FRACTION * self.roughness) & (
            texture.roughness < max_roughness
        )
