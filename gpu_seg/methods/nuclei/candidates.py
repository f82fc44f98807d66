"""The second step of `adaptive`: from pixels to scored regions, without their final outlines.

Lengths named `_RADII` are multiples of the nucleus radius. Triples hold a value for each of
`REFERENCE_RADII_PX`: small nuclei blur into each other and need sharpening, which would cut up a
large one along its chromatin.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.foreground import MAX_WEIGHT, SEED_HEIGHT, PixelRules
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.merge import MergeWeights
from gpu_seg.kernels.selection import SelectionWeights
from gpu_seg.methods.filter_kernels import box, disc, gaussian
from gpu_seg.methods.nuclei.background import Background, apply_opening
from gpu_seg.methods.nuclei.scale import Scale

SPECK_RADII = 0.18  # anything narrower does not raise the local maximum
LOCAL_MAXIMUM_RADII = 0.42
BLUR_RADII = 0.25
WEAK_FRACTIONS = (0.3, 0.15, 0.1)
STRONG_FRACTIONS = (0.585, 0.63, 0.51)
SHARPENINGS = (1.25, 1.1, 0.75)
RIM_FRACTIONS = (0.0, 0.5, 0.2)
WEAK_FLOOR_FRACTION = 0.7
FLAT_WEIGHT = 0.74  # of `MAX_WEIGHT`, which leaves room for pixels above their surroundings
DIP_WEIGHT = 0.8
HOLE_RADII = 1.3
MAX_DISTANCE_RADII = 2.5
RIDGE_BLUR_RADII = 0.11
MIN_RIDGE_BLUR_PX = 0.37
MERGE_ROUNDS = 7

MERGE_WEIGHTS = MergeWeights(
    bias=-2.92,
    neck=2.64,
    no_neck=1.15,
    peak_ratio=1.71,
    union_residual=-10.53,
    parts_residual=13.19,
    union_elongation=-2.43,
    parts_elongation=2.05,
    union_size=2.52,
    larger_size=-1.72,
    smaller_size=-1.53,
    contact=-2.39,
    dark_path=-2.5,
    bright_path=-2.79,
    texture=10.4,
    contrast=-1.19,
)
SELECTION_WEIGHTS = SelectionWeights(
    bias=6.9,
    size=1.05,
    large_size=1.71,
    signal=0.6,
    weak_signal=1.43,
    rim=-2.68,
    residual=-5.35,
    elongation=-3.18,
    variation=-5.7,
    border=-2.37,
    border_elongation=3.95,
    border_rim=1.37,
    brightness=1.65,
    isolation=1.34,
    crowding=7.43,
    crowded_brightness=-3.45,
)


@dataclass(frozen=True)
class Basins:
    """The basins of a batch at the working scale, and the images that they came from."""

    values: Array
    """The smoothed image less its background."""
    blurred: Array
    spans: Array
    """The runs of foreground."""
    elevation: Array
    parents: Array
    labels: Array
    table: Array
    """From the stage `measure_basins`."""


@dataclass(frozen=True)
class Candidates:
    """Merged basins. `features` and `cells` are from the stage `score_regions`."""

    basins: Basins
    roots: Array
    """For each basin, the one that it merged into, or itself."""
    features: Array
    cells: Array


def find_candidates(backend: Backend, background: Background, scale: Scale) -> Candidates:
    """Split the foreground into basins, merge them into regions, and score those as nuclei."""
    return score_basins(backend, find_basins(backend, background, scale), background, scale)


def find_basins(backend: Backend, background: Background, scale: Scale) -> Basins:
    """Threshold against the local maximum, and split at necks and along dark paths."""
    radius, factor, half_shape = scale.radius, scale.background_cell // 2, background.half.shape
    level = backend.upsample(background.level, factor, half_shape)
    floor = backend.upsample(background.floor, factor, half_shape)
    half = background.half - level
    blurred = backend.blur(half, gaussian(BLUR_RADII * radius / 2))
    local_maximum = apply_opening(backend, half, disc(SPECK_RADII * radius / 2))
    local_maximum = backend.dilate(local_maximum, disc(LOCAL_MAXIMUM_RADII * radius / 2))
    rules = PixelRules(
        weak_fraction=scale.interpolate(WEAK_FRACTIONS),
        floor_fraction=WEAK_FLOOR_FRACTION,
        strong_fraction=scale.interpolate(STRONG_FRACTIONS),
        sharpening=scale.interpolate(SHARPENINGS),
        flat_weight=FLAT_WEIGHT * MAX_WEIGHT,
        dip_weight=DIP_WEIGHT * MAX_WEIGHT,
        rim_fraction=scale.interpolate(RIM_FRACTIONS),
    )
    values, blurred, classes, mask = backend.classify_pixels(
        background.smoothed,
        level,
        blurred,
        local_maximum,
        floor,
        backend.upload(np.array(rules, np.float32)),
    )
    spans = backend.encode_runs(mask)
    classes = backend.fill_holes(classes, spans, math.ceil(HOLE_RADII * radius))
    ridge = backend.compute_distance_transform(classes, math.ceil(MAX_DISTANCE_RADII * radius))
    ridge = backend.blur(ridge, box(max(RIDGE_BLUR_RADII * radius, MIN_RIDGE_BLUR_PX)))
    elevation = backend.compute_elevation(classes, ridge, values)
    del classes, mask, ridge

    labels, count, parents = backend.label_basins(elevation, spans, SEED_HEIGHT)
    table = backend.measure_basins(labels, count, spans, elevation, values, blurred, SEED_HEIGHT)
    return Basins(values, blurred, spans, elevation, parents, labels, table)


def score_basins(
    backend: Backend, basins: Basins, background: Background, scale: Scale
) -> Candidates:
    """Merge `basins` into regions, and score each as a nucleus."""
    roots, table, shapes = backend.merge_basins(
        basins.labels,
        basins.spans,
        basins.elevation,
        basins.values,
        basins.blurred,
        SEED_HEIGHT,
        basins.table,
        scale.typical_area,
        backend.upload(np.array(MERGE_WEIGHTS)),
        MERGE_ROUNDS,
    )
    features, cells = backend.score_regions(
        table,
        shapes,
        background.noise,
        background.haze,
        scale.background_cell,
        basins.labels.shape,
        scale.typical_area,
        scale.neighborhood_cell,
        backend.upload(np.array(SELECTION_WEIGHTS)),
    )
    return Candidates(basins, roots, features, cells)
