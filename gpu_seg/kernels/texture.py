"""Co-occurrence features of 3 x 3 windows, and the fuzzy rules that read them."""

import numpy as np

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    HUGE,
    Array,
    column_step,
    exp,
    f32,
    f64,
    first_column,
    first_image,
    first_item,
    first_row,
    i32,
    image_step,
    item_step,
    rawkernel,
    rawkernel_helper,
    row_step,
)

CONTRAST, ENERGY, MEAN = range(3)
PAIR_COUNT = 6  # in a window, along each axis
OBJECT_OUTPUT = 255


@rawkernel_helper
def _count_equal_pairs(a: int, b: int, c: int, d: int, e: int, f: int) -> int:
    """Return how many of the 15 pairs of the six arguments are equal."""
    count = i32(a == b) + i32(a == c) + i32(a == d) + i32(a == e) + i32(a == f)
    count += i32(b == c) + i32(b == d) + i32(b == e) + i32(b == f) + i32(c == d)
    return count + i32(c == e) + i32(c == f) + i32(d == e) + i32(d == f) + i32(e == f)


@rawkernel_helper
def _get_cell_index(first: int, second: int) -> int:
    """Return the flat index of two uint8 levels in the co-occurrence matrix."""
    return i32(first * 256 + second)


@rawkernel_helper
def _sum_pair_features(
    a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int
) -> tuple[int, int, int]:
    """Return the sums of (i - j)^2, counts^2 and i + j over the pairs in abc, def and ghi."""
    squares = (a - b) * (a - b) + (b - c) * (b - c) + (d - e) * (d - e) + (e - f) * (e - f)
    squares += (g - h) * (g - h) + (h - i) * (h - i)
    equal_count = _count_equal_pairs(
        _get_cell_index(a, b),
        _get_cell_index(b, c),
        _get_cell_index(d, e),
        _get_cell_index(e, f),
        _get_cell_index(g, h),
        _get_cell_index(h, i),
    )
    return (
        i32(squares),
        i32(PAIR_COUNT + 2 * equal_count),
        i32(a + c + d + f + g + i + 2 * (b + e + h)),
    )


@rawkernel
def _compute_cooccurrence(padded: Array, contrast: Array, energy: Array, mean: Array) -> None:
    for n in range(first_image(), mean.shape[0], image_step()):
        for y in range(first_row(), mean.shape[1], row_step()):
            top = padded[n, y]
            row = padded[n, y + 1]
            bottom = padded[n, y + 2]
            for x in range(first_column(), mean.shape[2], column_step()):
                a, b, c = i32(top[x]), i32(top[x + 1]), i32(top[x + 2])
                d, e, f = i32(row[x]), i32(row[x + 1]), i32(row[x + 2])
                g, h, i = i32(bottom[x]), i32(bottom[x + 1]), i32(bottom[x + 2])
                squares_x, counts_x, levels_x = _sum_pair_features(a, b, c, d, e, f, g, h, i)
                squares_y, counts_y, levels_y = _sum_pair_features(a, d, g, b, e, h, c, f, i)
                contrast[n, y, x] = f32(i32(squares_x + squares_y)) / f32(2 * PAIR_COUNT)
                energy[n, y, x] = f32(i32(counts_x + counts_y)) / f32(2 * PAIR_COUNT * PAIR_COUNT)
                mean[n, y, x] = f32(i32(levels_x + levels_y)) / f32(4 * PAIR_COUNT)


def compute_cooccurrence(device: Device, levels: Array) -> Array:
    """Return float32 contrast, energy and mean of uint8 `levels`, with shape (3, *levels.shape).

    Each is the mean over two matrices: of the pairs 1 px apart along x, and along y.
    """
    padded = device.xp.pad(levels, ((0, 0), (1, 1), (1, 1)), mode="edge")
    features = device.empty((3, *levels.shape), np.float32)
    outputs = features[CONTRAST], features[ENERGY], features[MEAN]
    device.launch_per_pixel(_compute_cooccurrence, levels.shape, padded, *outputs)
    return features


@rawkernel_helper
def _compute_squared_distance(
    features: Array, flat_index: int, fuzzy_sets: Array, joint: bool
) -> float:
    """Return twice the negative logarithm of one output's firing strength."""
    minimum = f64(HUGE)
    total = f64(0.0)
    for feature in range(3):
        z = (f64(features[feature, flat_index]) - fuzzy_sets[feature, 0]) / fuzzy_sets[feature, 1]
        minimum = min(minimum, z * z)
        total += z * z
    return total if joint else minimum


@rawkernel
def _apply_fuzzy_rules(
    features: Array, fuzzy_sets: Array, joint: bool, max_squared_distance: float, scores: Array
) -> None:
    for flat_index in range(first_item(), scores.shape[0], item_step()):
        object_distance = _compute_squared_distance(features, flat_index, fuzzy_sets[0], joint)
        background_distance = min(
            _compute_squared_distance(features, flat_index, fuzzy_sets[1], joint),
            max_squared_distance,
        )
        scores[flat_index] = OBJECT_OUTPUT / (
            1 + exp(min((object_distance - background_distance) / 2, f64(50.0)))
        )


def apply_fuzzy_rules(
    device: Device, features: Array, fuzzy_sets: Array, joint: bool, max_squared_distance: float
) -> Array:
    """Return float32 scores by Mamdani inference, from 0 for background to 255 for object.

    `features` has shape (3, n_images, height, width). `fuzzy_sets` is (2, 3, 2) float64: the centre
    and sigma of each Gaussian membership, by output (object, then background) and by feature. An
    output's three rules combine by their maximum or, if `joint`, by their product. The background's
    strength is at least `exp(-max_squared_distance / 2)`.
    """
    scores = device.empty(features.shape[1:], np.float32)
    device.launch_per_item(
        _apply_fuzzy_rules,
        scores.size,
        features.reshape(3, -1),
        fuzzy_sets,
        joint,
        max_squared_distance,
        scores.ravel(),
    )
    return scores
