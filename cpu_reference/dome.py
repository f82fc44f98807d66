"""Section 4 of Restif (2006): the dome finder."""

import numpy as np

from cpu_reference.intrinsics import NEIGHBORS_8, Array, find_local_maxima, shift

FIRST_LEVEL_SET = NEIGHBORS_8
SECOND_LEVEL_SET = [
    (dy, dx) for dy in range(-2, 3) for dx in range(-2, 3) if {abs(dy), abs(dx)} in ({2, 0}, {2, 1})
]
MIN_MEMBER_FRACTION = 0.75


def _list_downhill_offsets(dy: int, dx: int) -> list[tuple[int, int]]:
    """Return the three arrows of Figure 5, for the pixel at (dy, dx) from the maximum."""
    sign_y, sign_x = int(np.sign(dy)), int(np.sign(dx))
    if abs(dy) == abs(dx):
        return [(dy + sign_y, dx), (dy, dx + sign_x), (dy + sign_y, dx + sign_x)]
    if abs(dy) > abs(dx):
        return [(dy + sign_y, dx + side) for side in (-1, 0, 1)]
    return [(dy + side, dx + sign_x) for side in (-1, 0, 1)]


def _count_members(values: Array, level_set: list[tuple[int, int]]) -> Array:
    """Around every pixel, count the `level_set` pixels above all their downhill neighbors."""
    count = np.zeros(values.shape, np.int32)
    for offset in level_set:
        downhill = [shift(values, *outer) for outer in _list_downhill_offsets(*offset)]
        count += shift(values, *offset) > np.max(downhill, axis=0)
    return count


def find_domes(values: Array) -> Array:
    """Return an (n_domes, 2) int32 array: flat index of the maximum, and area in px."""
    first, second = (
        _count_members(values, FIRST_LEVEL_SET),
        _count_members(values, SECOND_LEVEL_SET),
    )
    is_dome = (
        find_local_maxima(values)
        & (first >= MIN_MEMBER_FRACTION * len(FIRST_LEVEL_SET))
        & (second >= MIN_MEMBER_FRACTION * len(SECOND_LEVEL_SET))
    )
    return np.stack([np.flatnonzero(is_dome), (1 + first + second)[is_dome]], axis=1).astype(
        np.int32
    )
