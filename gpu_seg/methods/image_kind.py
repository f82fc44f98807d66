"""Recognition of fluorescence, brightfield and label images, to catch an input of the wrong kind.

The background decides. In fluorescence it is the darkest part of the image and the smoothest, and
in brightfield the brightest and the smoothest. An image that fits neither clearly has no kind.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


class ImageKind(StrEnum):
    FLUORESCENCE = "fluorescence"
    BRIGHTFIELD = "brightfield"
    LABELS = "labels"


MIN_SIDE_PX = 32
MIN_BRIGHTFIELD_SIDE_PX = 128  # a smaller image may be the inside of a nucleus
SAMPLED_PIXELS = 4096
RANGE_QUANTILES = (0.005, 0.995)
MIN_BRIGHTFIELD_POSITION = 0.45
"""A position is that of the median within the robust range, from 0 to 1."""
MAX_FLUORESCENCE_POSITION = 0.25
MAX_FLUORESCENCE_MEDIAN = 0.8  # of the top of the range
MAX_BRIGHTFIELD_ROUGHNESS = 0.75
"""A roughness is the median gradient of the brightest tenth, over that of the darkest tenth."""
MAX_SECTION_ROUGHNESS = 0.2  # on glass this smooth, one object suffices
# Objects as smooth as the background count as dark only if they are sparse and round. The gaps
# between packed nuclei are concave.
MAX_EVEN_ROUGHNESS = 1.5
MIN_SPARSE_POSITION = 0.8
MIN_ROUND_EXTENT = 0.65
GRADIENT_FLOOR = 0.002  # of the range
BACKGROUND_POSITION = 0.8  # of the way from the bottom of the range to the median
MIN_CONNECTED_FRACTION = 0.2  # of a bright background; a sheet of nuclei falls apart into cells
MIN_BORDER_FRACTION = 0.3  # of the border is bright background, unlike around a cropped nucleus
MIN_WHITE_LIGHT_LEVEL = 45
MIN_OBJECT_COUNT = 3
MIN_OBJECT_AREA_PX = 30
MAX_UNIT_EDGE_FRACTION = 0.5  # of edges step by 1; more is a quantized gradient
MIN_SPARSE_LABEL_COUNT = 20  # fewer ids must be mostly consecutive, unlike noise-free intensities
MAX_LABEL_EDGE_FRACTION = 0.35  # of labelled pixels differ from their neighbour
MAX_COMPONENTS_PER_LABEL = 1.5


def classify_windows(windows: Iterable[NDArray[Any]]) -> ImageKind | None:
    """Return the kind of more than half of those 2D host `windows` that have one, or None."""
    votes = Counter(filter(None, map(classify_image, windows)))
    return next((kind for kind, count in votes.items() if 2 * count > votes.total()), None)


def is_white_light(colors: Sequence[NDArray[Any]]) -> bool:
    """Return whether the uint8 red, green and blue `colors` are all bright in most pixels.

    Transmitted light is, and a fluorescence composite is not.
    """
    darkest = np.min([color[::7, ::7] for color in colors], axis=0)
    return darkest.dtype == np.uint8 and bool(np.median(darkest) > MIN_WHITE_LIGHT_LEVEL)


def classify_image(image: NDArray[Any]) -> ImageKind | None:
    """Return the kind of a 2D host `image`, or None if it is blank, small or ambiguous."""
    if min(image.shape) < MIN_SIDE_PX:
        return None
    stride = int((image.size / SAMPLED_PIXELS) ** 0.5) | 1
    values = np.sort(image[::stride, ::stride], axis=None)
    if values[0] == 0 and _is_label_image(image, stride):
        return ImageKind.LABELS
    low, high, median = (float(values[int(q * (len(values) - 1))]) for q in (*RANGE_QUANTILES, 0.5))
    if not (high > low and np.isfinite([values[0], values[-1]]).all()):
        return None
    position = (median - low) / (high - low)
    if position > MIN_BRIGHTFIELD_POSITION:
        if min(image.shape) < MIN_BRIGHTFIELD_SIDE_PX:
            return None
        smoothed = cv2.blur(image.astype(np.float32), (3, 3))
        if (roughness := _compute_roughness(smoothed, stride, high - low)) > MAX_EVEN_ROUGHNESS:
            return None
        extents = _measure_enclosed_objects(smoothed > low + BACKGROUND_POSITION * (median - low))
        min_count = 1 if roughness < MAX_SECTION_ROUGHNESS else MIN_OBJECT_COUNT
        is_brightfield = len(extents) >= min_count and (
            roughness < MAX_BRIGHTFIELD_ROUGHNESS
            or (position > MIN_SPARSE_POSITION and np.median(extents) > MIN_ROUND_EXTENT)
        )
        return ImageKind.BRIGHTFIELD if is_brightfield else None
    if position < MAX_FLUORESCENCE_POSITION and median < MAX_FLUORESCENCE_MEDIAN * high:
        # Unscanned zeros beside glass are dark and smooth too, but leave a bright median.
        nonzero = values[values > low]
        return (
            ImageKind.FLUORESCENCE
            if low > 0 or nonzero[len(nonzero) // 2] < MAX_FLUORESCENCE_MEDIAN * high
            else None
        )
    return None


def _compute_roughness(smoothed: NDArray[Any], stride: int, value_range: float) -> float:
    gradient = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    gradients = gradient[::stride, ::stride].ravel()[
        smoothed[::stride, ::stride].argsort(axis=None)
    ]
    tenth, floor = len(gradients) // 10, GRADIENT_FLOOR * value_range
    return float((np.median(gradients[-tenth:]) + floor) / (np.median(gradients[:tenth]) + floor))


def _measure_enclosed_objects(background: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the extent (area over bounding-box area) of each object that `background` encloses.

    The result is empty unless the mask is largely connected and lines the image's border.
    """
    border = np.concatenate([background[0], background[-1], background[:, 0], background[:, -1]])
    if border.mean() < MIN_BORDER_FRACTION:
        return np.empty(0)
    regions, objects = (
        cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)[2][1:]
        for mask, connectivity in ((background, 4), (~background, 8))
    )
    if regions[:, cv2.CC_STAT_AREA].max() < MIN_CONNECTED_FRACTION * np.count_nonzero(background):
        return np.empty(0)
    left, top, width, height, areas = objects.T
    is_inside = (left > 0) & (top > 0)
    is_inside &= (left + width < background.shape[1]) & (top + height < background.shape[0])
    return np.asarray(areas / (width * height))[is_inside & (areas >= MIN_OBJECT_AREA_PX)]


def _is_label_image(image: NDArray[Any], stride: int) -> bool:
    """Return whether each of several integers fills about one region, as object ids do."""
    rows = image[::stride]
    is_labelled = rows[:, 1:] != 0
    edge_count = np.count_nonzero(is_labelled & (rows[:, 1:] != rows[:, :-1]))
    if edge_count >= MAX_LABEL_EDGE_FRACTION * np.count_nonzero(is_labelled):
        return False
    labels = np.unique(image[image != 0])
    if len(labels) < MIN_OBJECT_COUNT or (labels != np.rint(labels.astype(float))).any():
        return False
    if len(labels) < MIN_SPARSE_LABEL_COUNT and np.median(np.diff(labels)) > 1:
        return False
    steps = np.abs(np.diff(image.astype(np.float64), axis=1))
    if np.count_nonzero(steps == 1) > MAX_UNIT_EDGE_FRACTION * np.count_nonzero(steps):
        return False
    is_interior = (
        (image[1:, 1:] != 0) & (image[1:, 1:] == image[:-1, 1:]) & (image[1:, 1:] == image[1:, :-1])
    )
    component_count = cv2.connectedComponents(is_interior.view(np.uint8))[0] - 1
    return component_count <= MAX_COMPONENTS_PER_LABEL * len(labels) and is_interior.sum() > (
        1 - MAX_LABEL_EDGE_FRACTION
    ) * np.count_nonzero(image)
