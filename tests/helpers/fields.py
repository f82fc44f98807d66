"""Random pixels to write, and the fields that are read back."""

import numpy as np

from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import Source

IMAGE = np.random.default_rng(0).integers(0, 4096, (6, 70, 90), np.uint16)
STACKS = IMAGE.reshape(2, 3, 70, 90)
RGB = np.moveaxis(IMAGE[:3] >> 4, 0, 2).astype(np.uint8)


def read_fields(path, **options):
    return list_fields(Source.from_location(path), **options)


def read_pixels(field):
    """Return CYX pixels, read in two parts so that a window starts inside a chunk."""
    height, width = field.image_shape
    halves = slice(0, height // 2), slice(height // 2, height)
    channels = map(field.get_channel, range(len(field.channels)))
    return np.array([np.vstack([c[rows, slice(0, width)] for rows in halves]) for c in channels])


def assert_pixels_equal(field, expected):
    np.testing.assert_array_equal(read_pixels(field), expected)
