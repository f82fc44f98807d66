"""The images that the tissue methods derive from a batch of raw windows.

Pixels are converted to darkness: 0 for glass, and about 1 for the darkest stain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.tissue.appearance import TextureFeatures
from gpu_seg.methods.tissue.clustering import RegionClassifier
from gpu_seg.methods.tissue.fuzzy import FuzzyRules
from gpu_seg.methods.tissue.regions import Regions, compute_gradient

type Classifier = RegionClassifier | FuzzyRules


@dataclass(frozen=True)
class FeatureCache:
    """Features of the float32 batch `darkness`. Each is computed when it is first needed."""

    backend: Backend
    darkness: Array
    published: bool

    @cached_property
    def gradient(self) -> Array:
        return compute_gradient(self.backend, self.darkness, self.published)

    @cached_property
    def regions(self) -> Regions:
        return Regions.from_gradient(self.backend, self.darkness, self.gradient)

    @cached_property
    def texture(self) -> TextureFeatures:
        return TextureFeatures.from_regions(self.backend, self.regions, self.gradient)

    def classify(self, classifier: Classifier) -> Array:
        """Return each pixel's uint8 class from 1. Fuzzy rules give 1 for object, 2 for the rest."""
        if isinstance(classifier, RegionClassifier):
            return classifier.classify(self.backend, self.regions)
        return 2 - classifier.find_object(self.backend, self.darkness).astype(np.uint8)
