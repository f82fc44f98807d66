"""Numba and OpenCV. Both release the GIL, so threads can each work on a batch of their own."""

import platform
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_seg.backends.base import Backend, BlockLimits
from gpu_seg.backends.cpu.band_pass import band_pass
from gpu_seg.backends.memory_pool import MemoryPool, allocate_aligned
from gpu_seg.core.threads import get_cpu_count
from gpu_seg.kernels.device import Kernel
from gpu_seg.kernels.intrinsics import Array

MAX_BATCH_PIXELS = 2**20  # a larger batch would leave the cache


class _OneOpenCvThread:
    """Limits OpenCV to one thread while any of ours is in the context, against oversubscription."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = self._previous_count = 0

    def __enter__(self) -> None:
        with self._lock:
            self._user_count += 1
            if self._user_count == 1:
                self._previous_count = cv2.getNumThreads()
                cv2.setNumThreads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if self._user_count == 0:
                cv2.setNumThreads(self._previous_count)


_pool = MemoryPool(
    allocate_aligned, max_buffer_bytes=2**26, max_idle_bytes=2**28, sizes_per_octave=2
)
_one_opencv_thread = _OneOpenCvThread()


def _map_images(operation: Callable[[Array, Array], object], batch: Array) -> Array:
    out = _pool.empty(batch.shape, batch.dtype)
    for image, result in zip(batch, out, strict=True):
        operation(image, result)
    return out


class CpuBackend(Backend):
    name = "cpu"
    is_threaded = is_sequential = True
    block_limits = BlockLimits(2_400_000, 10_000_000, max_bytes=2**26, max_pending=4)
    xp = np

    def describe(self) -> str:
        return f"{_get_processor_name()}, {get_cpu_count()} cores"

    def get_max_batch_pixels(self) -> int:
        return MAX_BATCH_PIXELS

    def thread_context(self) -> AbstractContextManager[Any]:
        return _one_opencv_thread

    def upload(self, array: Any) -> Array:
        array = self.download(array)
        if array.flags.carray:  # Numba would compile a kernel again for a read-only array
            return array
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return _pool.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def launch_per_pixel(self, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> None:
        kernel(*arguments)

    def launch_per_span(self, kernel: Kernel, spans: int, *arguments: Any) -> None:
        kernel(*arguments)

    def launch_per_item(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        kernel(*arguments)

    def launch_per_warp(self, kernel: Kernel, warps: int, *arguments: Any) -> None:
        kernel(*arguments)

    def get_warp_count(self, tasks: int) -> int:
        return 1

    def blur(self, batch: Array, taps: NDArray[np.float32]) -> Array:
        return _map_images(
            lambda image, out: cv2.sepFilter2D(
                image, -1, taps, taps, out, borderType=cv2.BORDER_REFLECT
            ),
            batch,
        )

    def band_pass(
        self, batch: Array, fine: NDArray[np.float32], broad: NDArray[np.float32]
    ) -> Array:
        return band_pass(batch, fine, broad, self.empty(batch.shape, np.float32))

    def erode(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        return _map_images(lambda image, out: cv2.erode(image, footprint, out), batch)

    def dilate(self, batch: Array, footprint: NDArray[np.uint8]) -> Array:
        return _map_images(lambda image, out: cv2.dilate(image, footprint, out), batch)

    def downsample(self, batch: Array, factor: int) -> Array:
        if factor == 1:
            return batch
        count, height, width = batch.shape
        bottom_padding, right_padding = -height % factor, -width % factor
        shape = count, (height + bottom_padding) // factor, (width + right_padding) // factor
        out = self.empty(shape, np.float32)
        for image, result in zip(batch, out, strict=True):
            padded = image
            if bottom_padding or right_padding:
                padded = cv2.copyMakeBorder(
                    image, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE
                )
            cv2.resize(padded, result.shape[::-1], result, interpolation=cv2.INTER_AREA)
        return out

    def upsample(self, batch: Array, factor: int, shape: tuple[int, ...]) -> Array:
        count, height, width = batch.shape
        out = self.empty((count, height * factor, width * factor), np.float32)
        for image, result in zip(batch, out, strict=True):
            cv2.resize(image, result.shape[::-1], result, interpolation=cv2.INTER_LINEAR)
        return self.upload(out[:, : shape[1], : shape[2]])

    def label_components(self, mask: Array) -> tuple[Array, int]:
        # An empty row under each image lets one call label them all. SAUF numbers in raster order.
        padded = np.pad(mask.view(np.uint8), ((0, 0), (0, 1), (0, 0)))
        count, labels = cv2.connectedComponentsWithAlgorithm(
            padded.reshape(-1, mask.shape[2]), 4, cv2.CV_32S, cv2.CCL_SAUF
        )
        return np.ascontiguousarray(labels.reshape(padded.shape)[:, :-1]), count - 1


def _get_processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
