"""Fit the classes or the rules to a sample of a field, and the appearance of its object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.options import TissueOptions
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.filter_kernels import gaussian
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.sampling import Sample, Window
from gpu_seg.methods.tissue import fuzzy
from gpu_seg.methods.tissue.appearance import SEED_SIGMA_PX, AppearanceModel
from gpu_seg.methods.tissue.clustering import RegionClassifier
from gpu_seg.methods.tissue.features import Classifier, FeatureCache
from gpu_seg.methods.tissue.method import NO_CLASS, TissueParameters
from gpu_seg.methods.tissue.stain import StainMap

GLASS_QUANTILE = 0.98
DARKEST_QUANTILE = 0.002
MIN_OBJECT_ABSORPTION = 0.1

STRIDE_PX = 2  # the appearance is fitted to the pixels at this stride
SOLID_FRACTION = 0.85  # a class is solid where it fills this much of a seed's neighbourhood
SELECTED_SOLID_FRACTION = 0.7  # of its highest fraction suffices for a class that the user selects
THIN_SCALE = 0.5
THIN_FRACTION = 0.4  # an object is thin if less than this of its solid area at THIN_SCALE remains
MIN_ROUGHNESS = 0.03  # below this, being smoother makes a class no better


class PointPatch(NamedTuple):
    """The raw pixels around one of the user's points, and the point's (y, x) within them."""

    window: Window
    y: int
    x: int

    def crop_neighborhood(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return the `fuzzy.WINDOW_PX` square at the point, from the last two axes of `image`."""
        radius = fuzzy.WINDOW_PX // 2
        rows, columns = (slice(max(at - radius, 0), at + radius + 1) for at in (self.y, self.x))
        return image[..., rows, columns]


def fit_parameters(
    backend: Backend,
    windows: Sequence[Window],
    patches: Sequence[PointPatch],
    stain_map: StainMap,
    options: TissueOptions,
) -> TissueParameters | None:
    """Return the parameters, or None if the field is constant.

    `windows` and `patches` have been corrected by `stain_map`. `patches` has the object's point
    if there is one, and then the background's.
    """
    patch_windows = [patch.window for patch in patches]
    sample = Sample.from_windows(backend, [*windows, *patch_windows])
    if options.markers != "fuzzy" and not len(sample.values):
        return None
    normalization = _estimate_normalization(sample)
    features = [
        FeatureCache(backend, normalization.apply(backend, backend.stack([w])), options.published)
        for w in (*sample.windows[: len(windows)], *patch_windows)
        if w.size
    ]
    classifier, selected_class = _fit_classifier(backend, features, patches, options)
    object_class, appearance = _fit_appearance(backend, features, classifier, selected_class)
    min_darkness = MIN_OBJECT_ABSORPTION * abs(normalization.offset * normalization.gain)
    if appearance is None or (not selected_class and appearance.darkness < min_darkness):
        object_class, appearance = NO_CLASS, None
    return TissueParameters(
        normalization,
        stain_map,
        classifier,
        object_class,
        appearance=None if options.published else appearance,
        published=options.published,
    )


def _estimate_normalization(sample: Sample) -> Normalization:
    """Return the map to darkness, under which unscanned pixels are glass."""
    if not len(sample.values):
        return Normalization(0.0, -1.0, sample.zero_is_nodata)
    glass = sample.get_quantile(GLASS_QUANTILE)
    span = max(glass - sample.get_quantile(DARKEST_QUANTILE), MIN_OBJECT_ABSORPTION * abs(glass))
    return Normalization(glass, -1 / (span or sample.get_range()), sample.zero_is_nodata)


def _fit_classifier(
    backend: Backend,
    features: Sequence[FeatureCache],
    patches: Sequence[PointPatch],
    options: TissueOptions,
) -> tuple[Classifier, int | None]:
    """Return the classifier and the user's choice of class. `features` end with `patches`."""
    pairs = list(zip(patches, features[len(features) - len(patches) :], strict=True))
    if options.markers == "fuzzy":
        neighborhoods = [
            patch.crop_neighborhood(
                backend.download(fuzzy.compute_features(backend, each.darkness))[:, 0]
            )
            for patch, each in pairs
        ]
        return fuzzy.FuzzyRules.fit(neighborhoods, options.published), 1
    tables = [backend.download(each.regions.table) for each in features]
    classifier = RegionClassifier.fit(np.concatenate(tables), options)
    if options.object_point is None:
        return classifier, options.object_class
    patch, each = pairs[0]
    classes = patch.crop_neighborhood(backend.download(each.classify(classifier)))
    return classifier, int(np.bincount(classes.ravel()).argmax())


def _fit_appearance(
    backend: Backend,
    features: Sequence[FeatureCache],
    classifier: Classifier,
    selected_class: int | None,
) -> tuple[int, AppearanceModel | None]:
    """Return the object's class, and its appearance where it is solid, or None if it is nowhere."""

    def download_flat(batches: list[Array]) -> NDArray[np.float32]:
        return np.concatenate([backend.download(batch).ravel() for batch in batches])

    strided = np.s_[:, ::STRIDE_PX, ::STRIDE_PX]
    classes = [each.classify(classifier)[strided] for each in features]
    darkness = download_flat([each.texture.darkness[strided] for each in features])
    roughness = download_flat([each.texture.roughness[strided] for each in features])

    def compute_fractions(label: int, scale: float) -> NDArray[np.float32]:
        taps = gaussian(SEED_SIGMA_PX * scale / STRIDE_PX)
        return download_flat([backend.blur((c == label).astype(np.float32), taps) for c in classes])

    def compute_merit(label: int) -> float:
        """The merit is high for a large solid area that is dark and smooth."""
        is_solid = thin_fractions[label] >= SOLID_FRACTION
        weights = np.maximum(darkness[is_solid], 0) ** 3
        return float(np.sum(weights / np.maximum(roughness[is_solid], MIN_ROUGHNESS)))

    labels = [selected_class] if selected_class else range(1, classifier.class_count + 1)
    thin_fractions = {label: compute_fractions(label, THIN_SCALE) for label in labels}
    label = max(thin_fractions, key=compute_merit)
    fractions, scale = compute_fractions(label, 1.0), 1.0
    thin_area = np.count_nonzero(thin_fractions[label] >= SOLID_FRACTION)
    if np.count_nonzero(fractions >= SOLID_FRACTION) < THIN_FRACTION * thin_area:
        fractions, scale = thin_fractions[label], THIN_SCALE
    threshold = SOLID_FRACTION
    if selected_class:
        threshold = min(threshold, SELECTED_SOLID_FRACTION * float(fractions.max()))
    if not (is_solid := fractions > threshold).any():
        return NO_CLASS, None
    return label, AppearanceModel.fit(darkness[is_solid], roughness[is_solid], scale)
