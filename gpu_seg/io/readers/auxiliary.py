"""Images in a file that are not fields: labels, macro images, thumbnails and pyramid levels."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.io.series import Series

MAX_LEVEL_FACTOR = 4
WINDOW_PX = 48
MAX_SAMPLED_CHUNK_BYTES = 2**26
MIN_LEVEL_CORRELATION = 0.9

# Bio-Formats' names, which a conversion to OME-TIFF or OME-Zarr keeps.
_AUXILIARY_NAME = re.compile(
    r"(.*\[)?(label|macro|thumbnail|macro mask)( image)?\]?|.*\b(label|macro) image", re.IGNORECASE
)
_OVERVIEW_NAME = re.compile(r"(.*\[)?(overview|map)( image)?\]?", re.IGNORECASE)


def drop_auxiliary_images(images: Sequence[Series], titles: Sequence[str]) -> list[Series]:
    """Return the `images` that are fields, given the name that the file stores for each.

    An overview is a scanner's only in a file that also has a label or a macro image.
    """
    is_scan = any(_AUXILIARY_NAME.fullmatch(title.strip()) for title in titles)
    names = (_AUXILIARY_NAME, _OVERVIEW_NAME) if is_scan else ()
    candidates = [
        series
        for series, title in zip(images, titles, strict=True)
        if not any(name.fullmatch(title.strip()) for name in names)
    ] or list(images)
    return [
        series
        for previous, series in zip([None, *candidates], candidates, strict=False)
        if previous is None or not _is_next_level(previous, series)
    ]


def _is_next_level(parent: Series, child: Series) -> bool:
    """Return whether `child` is `parent` downsampled, where the file does not say so."""
    if parent.error or child.error or (parent.axes, parent.dtype) != (child.axes, child.dtype):
        return False
    if not {"Y", "X"} <= set(child.axes) or 0 in child.shape:
        return False
    if parent.chunk_bytes > MAX_SAMPLED_CHUNK_BYTES:
        return False
    x = child.axes.index("X")
    factor = round(parent.shape[x] / child.shape[x])
    if not 2 <= factor <= MAX_LEVEL_FACTOR or not all(
        abs(large / factor - small) < 1 if axis in "YX" else large == small
        for axis, large, small in zip(child.axes, parent.shape, child.shape, strict=True)
    ):
        return False
    height, width = (parent.shape[parent.axes.index(axis)] // factor for axis in "YX")
    side = min(WINDOW_PX, height, width)
    corners = list(product(*([(n - side) * k // 4 for k in (1, 2, 3)] for n in (height, width))))
    try:
        windows = _read_windows(parent, corners, side, factor)
        actual = _read_windows(child, corners, side, 1).ravel()
    except Exception:  # a damaged image fails later, as a field of its own
        return False
    blocks = windows.reshape(-1, side, factor, side, factor)
    for expected in blocks.mean(axis=(2, 4)).ravel(), blocks[:, :, 0, :, 0].ravel():
        if expected.std() and actual.std():
            if np.corrcoef(expected, actual)[0, 1] >= MIN_LEVEL_CORRELATION:
                return True
        elif np.array_equal(expected, actual):
            return True
    return False


def _read_windows(
    series: Series, corners: Sequence[tuple[int, ...]], side: int, factor: int
) -> NDArray[Any]:
    """Return square windows of the first plane. `corners` and `side` are multiplied by `factor`."""
    windows = []
    for corner in corners:
        spans = {
            axis: slice(start * factor, (start + side) * factor)
            for axis, start in zip("YX", corner, strict=True)
        }
        windows.append(series.read(tuple(spans.get(axis, slice(0, 1)) for axis in series.axes)))
    return np.array(windows, np.float64)
