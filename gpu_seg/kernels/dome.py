"""Restif's dome finder.

Around a local maximum, the first level set is its 8 neighbours, and the second the 12 pixels
that share a side with those. A pixel belongs to the dome when it is above its three downhill
neighbours.
"""

from gpu_seg.kernels.device import Device
from gpu_seg.kernels.intrinsics import (
    Array,
    atomic_add,
    column_step,
    first_column,
    first_image,
    first_row,
    get_pixel,
    i32,
    image_step,
    is_maximum,
    rawkernel,
    rawkernel_helper,
    row_step,
)

MIN_FIRST_SET_COUNT = 6  # of 8
MIN_SECOND_SET_COUNT = 9  # of 12


@rawkernel_helper
def _is_dome_member(image: Array, y: int, x: int, dy: int, dx: int) -> bool:
    """Return whether the pixel at (dy, dx) from the maximum exceeds its downhill neighbours."""
    row = y + dy
    column = x + dx
    sign_y = min(max(dy, -1), 1)
    sign_x = min(max(dx, -1), 1)
    if dy * dy == dx * dx:
        downhill = max(
            get_pixel(image, row + sign_y, column),
            get_pixel(image, row, column + sign_x),
            get_pixel(image, row + sign_y, column + sign_x),
        )
    elif dy * dy > dx * dx:
        downhill = max(
            get_pixel(image, row + sign_y, column - 1),
            get_pixel(image, row + sign_y, column),
            get_pixel(image, row + sign_y, column + 1),
        )
    else:
        downhill = max(
            get_pixel(image, row - 1, column + sign_x),
            get_pixel(image, row, column + sign_x),
            get_pixel(image, row + 1, column + sign_x),
        )
    return get_pixel(image, row, column) > downhill


@rawkernel
def _find_domes(values: Array, counter: Array, domes: Array) -> None:
    for n in range(first_image(), values.shape[0], image_step()):
        image = values[n]
        for y in range(first_row(), values.shape[1], row_step()):
            for x in range(first_column(), values.shape[2], column_step()):
                if not is_maximum(image, y, x):
                    continue
                first_count = 0
                second_count = 0
                for dy in range(-1, 2):
                    for dx in range(-1, 2):
                        if dy != 0 or dx != 0:
                            first_count += i32(_is_dome_member(image, y, x, dy, dx))
                if first_count < MIN_FIRST_SET_COUNT:
                    continue
                for lateral in range(-1, 2):
                    for radial in range(-2, 3, 4):
                        second_count += i32(_is_dome_member(image, y, x, radial, lateral))
                        second_count += i32(_is_dome_member(image, y, x, lateral, radial))
                if second_count >= MIN_SECOND_SET_COUNT:
                    index = atomic_add(counter, 0, i32(1))
                    if index < domes.shape[0]:
                        domes[index, 0] = (n * values.shape[1] + y) * values.shape[2] + x
                        domes[index, 1] = 1 + first_count + second_count


def find_domes(device: Device, values: Array) -> Array:
    """Return (n_domes, 2) int32 rows in raster order: flat index of the maximum, and area in px.

    `values` is a float32 batch. Pixels outside an image repeat the nearest one inside.
    """
    return device.collect(_find_domes, 2, values)
