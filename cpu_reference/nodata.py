"""Repair of stitching gaps and of constant fills."""

from itertools import product

import numpy as np

from cpu_reference.intrinsics import Array, shift
from cpu_reference.pixels import normalize_intensity

MAX_GAP_PX = 8


def _find_nearest_valid(known: Array, dy: int, dx: int) -> tuple[Array, Array]:
    """Return the distance to the nearest pixel along (dy, dx) that is not NaN, and its value.

    The value is NaN if the pixel at `MAX_GAP_PX` is.
    """
    distance = np.full(known.shape, MAX_GAP_PX)
    value = shift(known, MAX_GAP_PX * dy, MAX_GAP_PX * dx, fill=np.nan)
    for step in range(MAX_GAP_PX - 1, 0, -1):
        nearer = shift(known, step * dy, step * dx, fill=np.nan)
        is_better = ~np.isnan(nearer + value)
        distance, value = np.where(is_better, step, distance), np.where(is_better, nearer, value)
    return distance, value


def normalize_and_repair(raw: Array, conversions: Array, fill_side: int) -> Array:
    """Return `normalize_intensity`, with gaps interpolated and wide constant fills set to 0."""
    is_valid = np.isfinite(raw) & (raw != conversions[:, 2, None, None])
    known = repaired = np.where(is_valid, raw.astype(np.float64), np.nan)
    for dy, dx in ((0, 1), (1, 0), (1, 1)) if not is_valid.all() else ():
        before, first = _find_nearest_valid(known, -dy, -dx)
        after, second = _find_nearest_valid(known, dy, dx)
        between = (first * after + second * before) / (before + after)
        repaired = np.where(np.isnan(repaired), between, repaired)
    values = normalize_intensity(repaired, conversions * (1, 1, np.nan))

    n, y, x = np.nonzero(np.isin(raw, [255] if raw.dtype == np.uint8 else [4095, 65535]))
    offsets = np.arange(4) * (fill_side // 3)
    for sign_y, sign_x in product((-1, 1), repeat=2):
        rows = np.clip(y[:, None, None] + sign_y * offsets[:, None], 0, raw.shape[1] - 1)
        columns = np.clip(x[:, None, None] + sign_x * offsets, 0, raw.shape[2] - 1)
        is_fill = (raw[n[:, None, None], rows, columns] == raw[n, y, x, None, None]).all((1, 2))
        values[n[is_fill], y[is_fill], x[is_fill]] = 0
    return values
