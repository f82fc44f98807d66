"""The standard image operations on a GPU: those of filters.cu, and CuPy's for the rest."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends.base import Backend
from gpu_seg.kernels import resize
from gpu_seg.kernels.intrinsics import Array

PATCH_SHAPE = (32, 128)
"""The rows and columns that a block takes, as in filters.cu."""
MAX_RADIUS_PX = 12  # to each side; a longer filter would take seconds to compile
MAX_DIRECT_RADIUS_PX = 3  # a larger square is filtered in two passes

_CONNECTIVITY = np.array(
    [np.zeros((3, 3)), [[0, 1, 0], [1, 1, 1], [0, 1, 0]], np.zeros((3, 3))], bool
)
_C_TYPES = {1: "char", 2: "short", 4: "int", 8: "long long"}


class CudaFilters(Backend):
    ndimage: Any
    """`cupyx.scipy.ndimage`."""

    @abstractmethod
    def launch_blocks(self, name: str, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch a kernel of filters.cu."""

    def _launch_filter(
        self, name: str, shape: tuple[int, ...], dtype: Any, *arguments: Any
    ) -> Array:
        out = self.empty(shape, dtype)
        patch_count = (
            shape[0] * math.ceil(shape[1] / PATCH_SHAPE[0]) * math.ceil(shape[2] / PATCH_SHAPE[1])
        )
        self.launch_blocks(name, patch_count, PATCH_SHAPE[1], *arguments, out)
        return out

    def stack(self, images: Sequence[Any]) -> Array:
        resident = list(map(self._to_current_device, images))
        windows = np.array([(image.data.ptr, *image.strides) for image in resident], np.int64)
        return self._gather(windows, (len(images), *images[0].shape), images[0].dtype)

    def extract_windows(
        self, image: Array, corners: NDArray[np.int64], shape: tuple[int, int, int]
    ) -> Array:
        image = self._to_current_device(image)
        windows = np.empty((len(corners), 3), np.int64)
        windows[:, 0], windows[:, 1:] = image.data.ptr + corners @ image.strides, image.strides
        return self._gather(windows, shape, image.dtype)

    def _to_current_device(self, image: Any) -> Array:
        """Unlike `upload`, this leaves a strided view as it is."""
        device = self.xp.cuda.runtime.getDevice()
        is_local = self.is_resident(image) and image.data.device_id == device
        return image if is_local else self.upload(image)

    def _gather(self, windows: NDArray[np.int64], shape: tuple[int, ...], dtype: Any) -> Array:
        """Copy windows, given as rows of an address and two strides, in one launch."""
        return self._launch_filter(
            f"gather<{_C_TYPES[dtype.itemsize]}>", shape, dtype, self.upload(windows)
        )

    def blur(self, batch: Array, taps: NDArray[np.float32]) -> Array:
        radius = len(taps) // 2
        if radius <= MAX_RADIUS_PX:
            return self._launch_filter(
                f"blur<{radius}>", batch.shape, np.float32, batch, _pass_by_value(taps)
            )
        for axis in 2, 1:
            batch = self.ndimage.correlate1d(batch, self.upload(taps), axis, mode="reflect")
        return batch

    def band_pass(
        self, batch: Array, fine: NDArray[np.float32], broad: NDArray[np.float32]
    ) -> Array:
        if len(broad) // 2 > MAX_RADIUS_PX:
            return self.blur(batch, fine) - self.blur(batch, broad)
        name = f"band_pass<{len(fine) // 2}, {len(broad) // 2}>"
        return self._launch_filter(
            name, batch.shape, np.float32, batch, *map(_pass_by_value, (fine, broad))
        )

    def erode(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        return self._filter_extremum(batch, footprint, is_maximum=False)

    def dilate(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        return self._filter_extremum(batch, footprint, is_maximum=True)

    def _filter_extremum(
        self, batch: Array, footprint: NDArray[np.uint8], is_maximum: bool
    ) -> Array:
        radius, is_square = len(footprint) // 2, footprint.all()
        max_radius = MAX_RADIUS_PX if is_square else MAX_DIRECT_RADIUS_PX
        if batch.dtype != np.float32 or radius > max_radius:
            apply_filter = (
                self.ndimage.maximum_filter if is_maximum else self.ndimage.minimum_filter
            )
            if is_square:
                return apply_filter(batch, size=(1, *footprint.shape), mode="nearest")
            return apply_filter(batch, footprint=self.upload(footprint[None] > 0), mode="nearest")
        squared_radius = ((np.argwhere(footprint) - radius) ** 2).sum(axis=1).max()
        for y, x in (
            [(0, radius), (radius, 0)] if radius > MAX_DIRECT_RADIUS_PX else [(radius, radius)]
        ):
            name = f"filter_extremum<{is_maximum:d}, {y}, {x}, {squared_radius}>"
            batch = self._launch_filter(name, batch.shape, np.float32, batch)
        return batch

    def downsample(self, batch: Array, factor: int) -> Array:
        return batch if factor == 1 else resize.downsample(self, batch, factor)

    upsample = resize.upsample

    def label_components(self, mask: Array) -> tuple[Array, int]:
        labels, count = self.ndimage.label(mask, structure=_CONNECTIVITY)  # synchronises
        return labels, int(count)


def _pass_by_value(taps: NDArray[np.float32]) -> NDArray[np.void]:
    """CuPy passes a host array of one element among the arguments, which spares an upload."""
    return taps.view(f"V{taps.nbytes}")
