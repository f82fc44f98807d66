"""Rectangles of pixels or of tiles."""

import math
from typing import NamedTuple

import numpy as np

SAMPLE_WINDOW_PX = 768


class Box(NamedTuple):
    """The rows from `top` up to `bottom`, and the columns from `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_slices(cls, slices: tuple[slice, slice]) -> "Box":
        rows, columns = slices
        return cls(rows.start, columns.start, rows.stop, columns.stop)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def middle(self) -> tuple[float, float]:
        return (self.top + self.bottom - 1) / 2, (self.left + self.right - 1) / 2

    def expand(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def translate(self, dy: int, dx: int) -> "Box":
        return Box(self.top + dy, self.left + dx, self.bottom + dy, self.right + dx)

    def relative_to(self, frame: "Box") -> "Box":
        """Return this box in the coordinates of an array that shows `frame`."""
        return self.translate(-frame.top, -frame.left)

    def get_strided_slices(self, stride: int, frame: "Box") -> tuple[slice, slice]:
        """Return the pixels at multiples of `stride`, as slices of an array that shows `frame`."""
        top, left = self.top + -self.top % stride, self.left + -self.left % stride
        return (
            slice(top - frame.top, self.bottom - frame.top, stride),
            slice(left - frame.left, self.right - frame.left, stride),
        )

    def downsample(self, stride: int) -> "Box":
        """Return where the pixels at multiples of `stride` lie in an image of only those."""
        return Box(*(-(-edge // stride) for edge in self))

    def upsample(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def intersect(self, other: "Box") -> "Box":
        """Return the part in `other`, which may be empty."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Box(
            top,
            left,
            max(min(self.bottom, other.bottom), top),
            max(min(self.right, other.right), left),
        )


def spread_windows(height: int, width: int, max_count: int) -> list[Box]:
    """Return up to `max_count` of the equal windows that cover an image, spread evenly over it."""
    side_y = min(height, max(SAMPLE_WINDOW_PX, SAMPLE_WINDOW_PX**2 // width))
    side_x = min(width, max(SAMPLE_WINDOW_PX, SAMPLE_WINDOW_PX**2 // height))
    rows, columns = math.ceil(height / side_y), math.ceil(width / side_x)
    row, column = np.indices((rows, columns)).reshape(2, -1)
    # The R2 sequence has irrational steps, so that no period of the slide can match it.
    order = np.argsort(
        ((row - rows // 2) * 0.7548776662 + (column - columns // 2) * 0.5698402910) % 1
    )[:max_count]
    top = np.minimum(row[order] * side_y, height - side_y)
    left = np.minimum(column[order] * side_x, width - side_x)
    return [
        Box(y, x, y + side_y, x + side_x) for y, x in zip(top.tolist(), left.tolist(), strict=True)
    ]
