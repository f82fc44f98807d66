"""The fitted parameters of either marker method, and the watershed from its markers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.filter_kernels import square
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.tissue.appearance import LOOSE_CONTRASTS, AppearanceModel
from gpu_seg.methods.tissue.content import STAINED_ABSORPTION
from gpu_seg.methods.tissue.features import Classifier, FeatureCache
from gpu_seg.methods.tissue.fuzzy import FuzzyRules
from gpu_seg.methods.tissue.regions import dilate_mask, erode_mask
from gpu_seg.methods.tissue.stain import SAMPLE_PX, StainMap
from gpu_seg.tiling.grid import Boxes

# Radii of discs. Each pair is for the default steps, then for the published ones.
OPENING_RADII_PX = (3.0, 5.0)
CLOSING_RADII_PX = (2.0, 5.0)
INNER_EROSION_RADII_PX = (1.5, 2.0)
OUTER_EROSION_RADII_PX = (1.0, 4.0)
OUTER_MARKER, INNER_MARKER = 1, 2
NO_CLASS = 0

MIN_TISSUE_DARKNESS = 0.08
MIN_TISSUE_ABSORPTION = 0.04  # keeps the noise of glass from counting as tissue
GAP_RADIUS_SAMPLES = 5  # tissue includes gaps, such as fat cells, of up to this radius
HALO_PX = 96


@dataclass(frozen=True)
class TissueParameters:
    """The method, fitted to one field."""

    normalization: Normalization
    """From raw pixels to darkness."""
    stain_map: StainMap
    classifier: Classifier
    object_class: int
    appearance: AppearanceModel | None
    """None for the published steps, and if `object_class` is `NO_CLASS`."""
    published: bool

    crops_unscanned = False

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": self.normalization.to_json(),
            "stain_gains": [float(self.stain_map.gains.min()), float(self.stain_map.gains.max())],
            "sorter": self.classifier.to_json(),
            "object_class": self.object_class,
            "likeness": self.appearance and self.appearance.to_json(),
            "published": self.published,
        }

    @property
    def opaque_darkness(self) -> float:
        """The darkness of a pixel that transmits nothing."""
        return abs(self.normalization.offset * self.normalization.gain)

    def is_blank(self, windows: Boxes) -> bool:
        """Return whether all `windows` are glass, and glass cannot be the object."""
        if model := self.appearance:
            min_darkness = model.darkness - LOOSE_CONTRASTS[0] * model.contrast
            if (
                min_darkness
                < STAINED_ABSORPTION * self.opaque_darkness * self.stain_map.gains.max()
            ):
                return False
        elif self.object_class != NO_CLASS:
            return False
        return not self.stain_map.has_stain(windows)

    def compute_features(self, backend: Backend, batch: Array, windows: Boxes) -> FeatureCache:
        """Return the features of the raw grey `batch`, which shows `windows` of the field."""
        darkness = self.normalization.apply(backend, batch)
        if (gains := self.stain_map.sample_gains(windows)) is not None:
            darkness *= backend.upsample(backend.upload(gains), SAMPLE_PX, batch.shape)
        return FeatureCache(backend, darkness, self.published)

    def find_initial_mask(self, features: FeatureCache) -> Array:
        """Return the bool object mask before the watershed, opened and then closed."""
        backend = features.backend
        if self.appearance:
            mask = self.appearance.find_object(backend, features.texture)
        else:
            mask = features.classify(self.classifier) == self.object_class
        if self.published and isinstance(self.classifier, FuzzyRules):
            return dilate_mask(backend, erode_mask(backend, mask, 2**0.5), 2**0.5)  # Step 6: 3 x 3
        opening, closing = OPENING_RADII_PX[self.published], CLOSING_RADII_PX[self.published]
        mask = dilate_mask(backend, erode_mask(backend, mask, opening), opening)
        return erode_mask(backend, dilate_mask(backend, mask, closing), closing)

    def find_objects(self, features: FeatureCache) -> Array:
        """Return the bool mask of the pixels that the watershed gives to the inner markers."""
        backend, mask = features.backend, self.find_initial_mask(features)
        inner = erode_mask(backend, mask, INNER_EROSION_RADII_PX[self.published])
        outer = erode_mask(backend, ~mask, OUTER_EROSION_RADII_PX[self.published])
        markers = inner.view(np.int8) * INNER_MARKER + outer.view(np.int8) * OUTER_MARKER
        return backend.flood(features.gradient, markers.astype(np.int32)) == INNER_MARKER

    def find_tissue(self, features: FeatureCache, windows: Boxes) -> Array:
        """Return the bool mask of the sections: everything but ink and the glass around them."""
        backend, footprint = features.backend, square(GAP_RADIUS_SAMPLES)
        samples = backend.downsample(features.darkness, SAMPLE_PX)
        if (is_ink := self.stain_map.sample_ink(windows)).any():
            samples *= backend.upload((~is_ink).astype(np.float32))
        closed = backend.erode(backend.dilate(samples, footprint), footprint)
        threshold = max(MIN_TISSUE_DARKNESS, MIN_TISSUE_ABSORPTION * self.opaque_darkness)
        return backend.upsample(closed, SAMPLE_PX, features.darkness.shape) > threshold
