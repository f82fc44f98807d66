"""Weak and strong foreground, and the elevation whose peaks are the centres of nuclei.

`values` is the image less its background, and `blurred` is `values` blurred. A pixel's class is
0 in background, negative in weak foreground and positive in strong foreground. Its magnitude is
the weight of the pixel's distance from the outline, which is lower on a dark path.
"""

from typing import NamedTuple

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    clamp_index,
    column_step,
    f32,
    first_column,
    first_image,
    first_item,
    first_row,
    i32,
    i64,
    image_step,
    item_step,
    prefetch_row,
    rawkernel,
    rawkernel_helper,
    row_step,
    sharpen,
    sqrt,
    u64,
    unravel_index,
)

MAX_WEIGHT = 127
MIN_WEIGHT = 6
SEED_HEIGHT = 2**16  # the elevation of strong foreground starts here, above all weak foreground
STEPS_PER_ROOT_INTENSITY = 4096
STEPS_PER_RIDGE = 2
MAX_RAY_BACKGROUND_PX = 1  # a noisy pixel in a hole does not end a ray


class PixelRules(NamedTuple):
    """The constants of `classify_pixels`, which takes them as a float32 array."""

    weak_fraction: float
    """Foreground is above this fraction of the local maximum,"""
    floor_fraction: float
    """and above this fraction of the floor."""
    strong_fraction: float
    """Strong foreground is above the floor and this fraction of the maximum, once sharpened."""
    sharpening: float
    flat_weight: float
    """The weight of a pixel that equals `blurred`."""
    dip_weight: float
    """How far it falls for a pixel that is a whole local maximum below `blurred`."""
    rim_fraction: float
    """This fraction of `blurred` stands in for a lower value, inside the rim of a dark centre."""


_WEAK, _FLOOR, _STRONG, _SHARPENING, _FLAT_WEIGHT, _DIP_WEIGHT, _RIM = range(7)


@rawkernel_helper
def _interpolate_quarter(near: float, far: float) -> float:
    """The product is exact, so a fused multiply-add changes nothing."""
    return f32(near + f32(0.25) * (far - near))


@rawkernel_helper
def _upsample_pixel(half: Array, y: int, near: int, far: int) -> float:
    """Return `half` at full-size row `y`, a quarter of the way from column `near` to `far`."""
    own, other = half[u64(y >> 1)], half[clamp_index((y >> 1) - 1 + 2 * (y & 1), half.shape[0])]
    return _interpolate_quarter(
        _interpolate_quarter(own[u64(near)], other[u64(near)]),
        _interpolate_quarter(own[u64(far)], other[u64(far)]),
    )


@rawkernel_helper
def _classify_pixel(
    smoothed: Array,
    background: Array,
    half_blurred: Array,
    local_maximum: Array,
    floor: Array,
    rules: Array,
    values: Array,
    blurred: Array,
    classes: Array,
    mask: Array,
    n: int,
    y: int,
    column: int,
    near: int,
    far: int,
) -> None:
    """`near` is the half-size column that holds `column`, and `far` the next nearest."""
    x = u64(column)
    value = smoothed[n, y, x] - _upsample_pixel(background[n], y, near, far)
    mean = _upsample_pixel(half_blurred[n], y, near, far)
    minimum = floor[n, u64(y >> 1), u64(near)]
    maximum = max(_upsample_pixel(local_maximum[n], y, near, far), minimum / rules[_STRONG])
    weight = rules[_FLAT_WEIGHT] - (mean - value) * rules[_DIP_WEIGHT] / maximum
    magnitude = i32(min(max(weight, f32(MIN_WEIGHT)), f32(MAX_WEIGHT)))
    is_strong = sharpen(value, mean, rules[_SHARPENING]) > rules[_STRONG] * maximum
    is_foreground = (max(value, mean * rules[_RIM]) > rules[_WEAK] * maximum) & (
        value > rules[_FLOOR] * minimum
    )
    values[n, y, x] = value
    blurred[n, y, x] = mean
    classes[n, y, x] = (magnitude if is_strong else i32(-magnitude)) if is_foreground else i32(0)
    mask[n, y, x] = is_foreground


@rawkernel
def _classify_pixels(
    smoothed: Array,
    background: Array,
    half_blurred: Array,
    local_maximum: Array,
    floor: Array,
    rules: Array,
    values: Array,
    blurred: Array,
    classes: Array,
    mask: Array,
) -> None:
    """A thread takes the two pixels that lie between two half-size columns."""
    width, last = values.shape[2], background.shape[2] - 1
    for n in range(first_image(), values.shape[0], image_step()):
        for y in range(first_row(), values.shape[1], row_step()):
            prefetch_row(smoothed[n, y])
            prefetch_row(background[n, y >> 1])
            prefetch_row(half_blurred[n, y >> 1])
            prefetch_row(local_maximum[n, y >> 1])
            prefetch_row(floor[n, y >> 1])
            for u in range(first_column(), last, column_step()):
                for side in range(2):
                    x, near, far = 2 * u + 1 + side, u + side, u + 1 - side
                    _classify_pixel(smoothed, background, half_blurred, local_maximum, floor, rules,
                                    values, blurred, classes, mask, n, y, x, near, far)  # fmt: skip
            for edge in range(first_column(), 2 - (width & 1), column_step()):
                x, near = edge * (width - 1), edge * last
                _classify_pixel(smoothed, background, half_blurred, local_maximum, floor, rules,
                                values, blurred, classes, mask, n, y, x, near, near)  # fmt: skip


def classify_pixels(
    device: Device,
    smoothed: Array,
    background: Array,
    blurred: Array,
    local_maximum: Array,
    floor: Array,
    rules: Array,
) -> tuple[Array, ...]:
    """Return float32 `values` and `blurred`, and the int8 classes and foreground mask.

    All have the shape of `smoothed`. The other four images come at half size. `floor` must be
    positive, and `rules` is a `PixelRules`.
    """
    dtypes = np.float32, np.float32, np.int8, np.int8
    results = tuple(device.empty(smoothed.shape, dtype) for dtype in dtypes)
    inputs = smoothed, background, blurred, local_maximum, floor, rules
    device.launch_per_pixel(
        _classify_pixels, (*smoothed.shape[:2], background.shape[2]), *inputs, *results
    )
    return results


@rawkernel_helper
def _reaches_strong(classes: Array, y: int, x: int, dy: int, dx: int, radius: int) -> bool:
    background_count = i32(0)
    for step in range(1, radius + 1):
        v = y + step * dy
        u = x + step * dx
        if v < 0 or u < 0 or v >= classes.shape[0] or u >= classes.shape[1]:
            return False
        background_count += i32(classes[v, u] == 0)
        if classes[v, u] > 0 or background_count > MAX_RAY_BACKGROUND_PX:
            return bool(classes[v, u] > 0)
    return False


@rawkernel
def _fill_holes(classes: Array, spans: Array, radius: int, filled: Array) -> None:
    for index in range(first_item(), spans.shape[0], item_step()):
        n, y, first = unravel_index(classes, spans[index, 0])
        image = classes[n]
        row = image[y]
        last = first + i64(spans[index, 1]) - 1
        # Weak pixels at a span's ends see no strong one, unless another span is a pixel away.
        is_left_open = first < 2 or row[first - 2] == 0
        is_right_open = last + 2 >= row.shape[0] or row[last + 2] == 0
        while is_left_open and first < last and row[first] < 0:
            first += 1
        while is_right_open and first < last and row[last] < 0:
            last -= 1
        for x in range(max(first, 0), last + 1):
            if (
                row[x] < 0
                and _reaches_strong(image, y, x, -1, 0, radius)
                and _reaches_strong(image, y, x, 1, 0, radius)
                and _reaches_strong(image, y, x, -1, -1, radius)
                and _reaches_strong(image, y, x, 1, 1, radius)
                and _reaches_strong(image, y, x, -1, 1, radius)
                and _reaches_strong(image, y, x, 1, -1, radius)
                and _reaches_strong(image, y, x, 0, -1, radius)
                and _reaches_strong(image, y, x, 0, 1, radius)
            ):
                filled[n, y, x] = -row[x]


def fill_holes(device: Device, classes: Array, spans: Array, radius: int) -> Array:
    """Make a weak pixel strong if all eight rays from it reach a strong one within `radius` px.

    A ray ends at its second background pixel, so a gap as dark as the background stays open.
    """
    filled = device.empty(classes.shape, np.int8)
    device.xp.copyto(filled, classes)  # CuPy's `copy` moves a byte at a time
    device.launch_per_item(_fill_holes, spans.shape[0], classes, spans, radius, filled)
    return filled


@rawkernel
def _compute_elevation(classes: Array, ridge: Array, values: Array, elevation: Array) -> None:
    for index in range(first_item(), classes.shape[0], item_step()):
        weak = sqrt(max(values[index], f32(0.0))) * f32(STEPS_PER_ROOT_INTENSITY)
        weak = min(max(weak, f32(1.0)), f32(SEED_HEIGHT - 1))
        strong = ridge[index] * f32(STEPS_PER_RIDGE) + f32(SEED_HEIGHT)
        height = strong if classes[index] > 0 else weak
        elevation[index] = i32(height if classes[index] != 0 else f32(0.0))


def compute_elevation(device: Device, classes: Array, ridge: Array, values: Array) -> Array:
    """Return int32 elevations: from `ridge` in strong foreground, and from `values` in weak.

    The square root of `values` keeps steps in a region that is far dimmer than the typical one.
    """
    elevation = device.empty(values.shape, np.int32)
    arrays = classes, ridge, values, elevation
    device.launch_per_item(_compute_elevation, values.size, *(array.ravel() for array in arrays))
    return elevation
