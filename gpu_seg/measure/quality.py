"""How sharp and how saturated each nucleus is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.columns import Columns
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.measurement import FAR_RISE, MAXIMUM, MAXIMUM_COUNT, NEAR_RISE
from gpu_seg.methods.normalization import infer_saturation_level
from gpu_seg.tiling.grid import Boxes
from gpu_seg.tiling.tile_batch import Region

NEAR_RADII = 0.1  # focus compares the rise this far to either side of the outline
FAR_TO_NEAR = 3  # with the rise this many times as far
DEFAULT_RADIUS_PX = 10.0


def measure_quality(
    backend: Backend,
    region: Region,
    channel: int,
    runs: Array,
    offsets: Array,
    *,
    interiors: Boxes,
    radius: float | None,
) -> Array:
    """Apply the stage of this name to `channel` of the contiguous `region`.

    `interiors` has the tile of each fragment, and `radius` is a typical nucleus's, in pixels.
    """
    image, (top, left, _, _) = region.get_channel(channel), region.box
    limits = backend.upload(interiors[:, 1::2])
    return backend.measure_quality(image, top, left, runs, offsets, limits, *_get_distances(radius))


def reduce_quality(
    table: NDArray[np.float64], tiles: NDArray[np.int64], dtype: np.dtype[Any], radius: float | None
) -> NDArray[np.float64]:
    """Return three sums for each fragment from the `table` of `measure_quality`.

    They are the near and the far rise beyond a linear ramp's, and the saturated pixel count.
    The saturation level follows from the maximum in each fragment's entry of `tiles`.
    """
    near, far = _get_distances(radius)
    ramp = table[:, FAR_RISE] * (2 * near + 1) / (2 * far + 1)
    maxima = np.zeros(tiles.max(initial=0) + 1)
    np.maximum.at(maxima, tiles, table[:, MAXIMUM])
    is_saturated = table[:, MAXIMUM] == infer_saturation_level(maxima, dtype)[tiles]
    saturated = table[:, MAXIMUM_COUNT] * is_saturated
    return np.stack([table[:, NEAR_RISE] - ramp, table[:, FAR_RISE] - ramp, saturated], axis=1)


def get_quality_columns(sums: NDArray[np.float64], area: NDArray[np.int64]) -> Columns:
    """Return `focus` and `saturation` from each object's sums of `reduce_quality`."""
    near_rise, far_rise, saturated = sums.T
    return {
        "focus": np.clip(near_rise / np.where(far_rise == 0, np.nan, far_rise), 0, 1),
        "saturation": saturated / area,
    }


def _get_distances(radius: float | None) -> tuple[int, int]:
    near = max(round(NEAR_RADII * (radius or DEFAULT_RADIUS_PX)), 1)
    return near, FAR_TO_NEAR * near
