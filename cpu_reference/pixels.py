"""Conversion of raw pixels to float32, and removal of single-pixel outliers."""

import numpy as np

from cpu_reference.intrinsics import Array


def normalize_intensity(raw: Array, conversions: Array) -> Array:
    """Return float32 `(raw - offset) * gain`, and 0 where `raw` is no-data or not finite.

    `conversions` has a row of offset, gain and no-data value for each image.
    """
    offset, gain, nodata = conversions.T[:, :, None, None]
    is_valid = np.isfinite(raw) & (raw != nodata)
    return np.clip((np.where(is_valid, raw, offset) - offset) * gain, -1e6, 1e6).astype(np.float32)


def despeckle(values: Array) -> Array:
    """Clip each pixel between its lowest 4-neighbor and the lesser of the two axes' maxima."""
    padded = np.pad(values, ((0, 0), (1, 1), (1, 1)), mode="reflect")
    vertical = padded[:, :-2, 1:-1], padded[:, 2:, 1:-1]
    horizontal = padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]
    upper_bound = np.minimum(np.max(vertical, axis=0), np.max(horizontal, axis=0))
    return np.asarray(np.clip(values, np.min(vertical + horizontal, axis=0), upper_bound))
