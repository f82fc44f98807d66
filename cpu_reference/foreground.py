"""Weak and strong foreground, and the elevation that the basins are found in."""

import numpy as np

from cpu_reference.intrinsics import NEIGHBORS_8, Array, sharpen, shift

MAX_WEIGHT, MIN_WEIGHT = 127, 6
SEED_HEIGHT = 2**16


def _upsample_by_two(coarse: Array, shape: tuple[int, ...]) -> Array:
    """Interpolate bilinearly: a fine pixel lies a quarter of the way to the next coarse one."""
    for axis in 1, 2:
        fine = np.arange(shape[axis])
        near = coarse.take(fine // 2, axis)
        far = coarse.take(fine // 2 + np.where(fine % 2, 1, -1), axis, mode="clip")
        coarse = near + 0.25 * (far - near)
    return coarse


def classify_pixels(
    smoothed: Array,
    background: Array,
    blurred: Array,
    local_maximum: Array,
    floor: Array,
    rules: Array,
) -> tuple[Array, ...]:
    """Return the background-subtracted image, `blurred`, the pixel classes and a foreground mask.

    All images but `smoothed` come at half size. A class is an int8 distance weight: positive in
    strong foreground, negative in weak foreground, and 0 in background.
    """
    _, height, width = smoothed.shape
    background, blurred, local_maximum = (
        _upsample_by_two(coarse, smoothed.shape) for coarse in (background, blurred, local_maximum)
    )
    floor = floor.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width]
    weak, floor_fraction, strong, sharpening, flat_weight, dip_weight, rim_fraction = rules
    values, local_maximum = smoothed - background, np.maximum(local_maximum, floor / strong)
    is_foreground = np.maximum(values, blurred * rim_fraction) > weak * local_maximum
    is_foreground &= values > floor_fraction * floor
    is_strong = sharpen(values, blurred, sharpening) > strong * local_maximum
    weight = flat_weight - (blurred - values) * dip_weight / local_maximum
    weight = np.clip(weight, MIN_WEIGHT, MAX_WEIGHT).astype(np.int8)
    classes = np.select([is_foreground & is_strong, is_foreground], [weight, -weight])
    return values, blurred, classes.astype(np.int8), is_foreground.astype(np.int8)


def fill_holes(classes: Array, spans: Array, radius: int) -> Array:
    """Make a weak pixel strong if all eight rays from it reach a strong one within `radius` px."""
    enclosed = classes < 0
    for dy, dx in NEIGHBORS_8:
        has_hit, background_count = np.zeros_like(enclosed), np.zeros(classes.shape, int)
        for step in range(1, radius + 1):
            ahead = shift(classes, step * dy, step * dx, fill=0)
            has_hit |= (ahead > 0) & (background_count <= 1)
            background_count += ahead == 0
        enclosed &= has_hit
    return np.where(enclosed, -classes, classes)


def compute_elevation(classes: Array, ridge: Array, values: Array) -> Array:
    """Return int32 elevations: from `ridge` in strong foreground, and from `values` in weak."""
    weak = np.clip(np.sqrt(np.maximum(values, 0)) * 4096, 1, SEED_HEIGHT - 1)
    return np.select([classes > 0, classes < 0], [ridge * 2 + SEED_HEIGHT, weak]).astype(np.int32)
