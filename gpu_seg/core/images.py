"""Reading windows from any kind of two-dimensional array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import parallel_map

LUMA = (0.299, 0.587, 0.114)


class Image(Protocol):
    """One channel with axes y and x: a NumPy, CuPy or zarr array, or a lazy reader."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, slices: tuple[slice, slice], /) -> Any: ...


@dataclass(frozen=True)
class LumaImage:
    """The float32 luma of `colors`: a tuple of RGB(A) images, or one (y, x, RGB(A)) array."""

    colors: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.colors[0] if isinstance(self.colors, tuple) else self.colors).shape[:2]

    def __getitem__(self, slices: tuple[slice, slice]) -> Any:
        box = Box.from_slices(slices)
        if isinstance(self.colors, tuple):
            return compute_luma([slice_window(image, box) for image in self.colors])
        pixels = slice_window(self.colors, box)
        return compute_luma([pixels[:, :, index] for index in range(pixels.shape[2])])


def compute_luma(colors: Sequence[Any]) -> Any:
    """Return the float32 luma of red, green and blue arrays. It is 0 where a fourth, alpha, is."""
    red, green, blue = (colors[index].astype(np.float32) * LUMA[index] for index in range(3))
    luma = red + green + blue
    return luma * (colors[3] > 0) if len(colors) > 3 else luma


def is_device_array(array: object) -> bool:
    """Return whether `array` is a CuPy array. A tensor has the interface, but no `get`."""
    # Asked of the instance, CuPy would build the interface.
    return hasattr(type(array), "__cuda_array_interface__") and hasattr(array, "get")


def to_host(array: Any) -> NDArray[Any]:
    """Return `array` as a NumPy array. For a device array, this synchronises."""
    return np.asarray(array.get() if is_device_array(array) else array)


def slice_window(image: Image, box: Box) -> Any:
    """Return `box` of `image` in its own dtype: a CuPy array for a CuPy image, or else NumPy."""
    window = image[box.slices]
    return window if is_device_array(window) else np.asarray(window)


def read_window(image: Image, box: Box) -> Any:
    """Like `slice_window`, in the dtype of `get_pixel_dtype`."""
    window = slice_window(image, box)
    return window.astype(get_pixel_dtype(window.dtype), copy=False)


def read_windows(image: Image, boxes: Sequence[Box]) -> list[Any]:
    """Apply `read_window` to each of `boxes`, on several threads where the image is decoded."""
    if isinstance(image, np.ndarray) or is_device_array(getattr(image, "colors", image)):
        return [read_window(image, box) for box in boxes]
    return parallel_map(partial(read_window, image), boxes)


@cache
def get_pixel_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Return the smallest of the four dtypes that kernels are compiled for which holds `stored`."""
    dtypes = (dtype for dtype in (np.uint8, np.uint16, np.float32) if np.can_cast(stored, dtype))
    return np.dtype(next(dtypes, np.float64))
