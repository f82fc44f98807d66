"""CuPy: the shared kernels as raw kernels, and `filters` for the standard operations."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import LifoQueue
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_seg.backends.base import BlockLimits
from gpu_seg.backends.cuda.filters import CudaFilters
from gpu_seg.backends.memory_pool import MemoryPool
from gpu_seg.core.errors import BackendError
from gpu_seg.core.images import to_host
from gpu_seg.kernels.device import Kernel
from gpu_seg.kernels.intrinsics import Array

type Dimensions = tuple[int, int, int]
type Launcher = Callable[[Kernel | str, str, Dimensions, Dimensions, tuple[Any, ...]], None]

PIXEL_BLOCK = (32, 4, 1)
SPAN_BLOCK = (16, 8, 1)  # half a warp shares a span
LINE_BLOCK = (128, 1, 1)
WARP_BLOCK = (32, 1, 1)
MAX_GRID_BLOCKS = 65535  # CUDA's limit along y and z; grid-stride loops cover the rest
MAX_WARPS = 4096
SATURATING_THREADS = 2**20  # fill any GPU; with more pixels, a thread takes several from its row
MAX_COLUMNS_PER_THREAD = 8
BYTES_PER_PIXEL = 96  # what a batch may need at its peak, with room for the pool's slack
MAX_BATCH_PIXELS = 3 * 2**27
BLOCK_PIXELS = 2**26 + 2**22  # 8 x 8 tiles, whatever their alignment
STREAM_COUNT = 3  # one block's copies and Python overlap with another's kernels
MAX_PINNED_BYTES = 2**29  # of one buffer
MAX_PINNED_DOWNLOAD_BYTES = 2**25

_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}


class CudaBackend(CudaFilters):
    """Runs on CuPy's current device. `start_cuda` supplies the libraries."""

    name = "cuda"
    is_sequential = False
    is_threaded = False  # the caller's thread has the caller's device and stream
    block_limits = BlockLimits(BLOCK_PIXELS, BLOCK_PIXELS, max_bytes=5 * 2**26, max_pending=5)
    word_px = 4  # so that the threads of a warp read neighbouring pixels

    def __init__(self, cupy: Any, ndimage: Any, launcher: Launcher) -> None:
        self.xp, self.ndimage, self.launch = cupy, ndimage, launcher
        self._pinned = MemoryPool(
            self._allocate_pinned, MAX_PINNED_BYTES, 2**31, sizes_per_octave=4
        )
        self._streams: LifoQueue[Any] = LifoQueue()
        for _ in range(STREAM_COUNT):
            self._streams.put(None)

    def describe(self) -> str:
        runtime = self.xp.cuda.runtime
        return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())

    def get_max_batch_pixels(self) -> int:
        free, _ = self.xp.cuda.runtime.memGetInfo()
        usable = free + self.xp.get_default_memory_pool().total_bytes()
        return int(min(usable // (STREAM_COUNT * BYTES_PER_PIXEL), MAX_BATCH_PIXELS))

    def get_device_count(self) -> int:
        return int(self.xp.cuda.runtime.getDeviceCount())

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    @contextmanager
    def thread_context(self) -> Iterator[None]:
        """Wait for one of a few streams. CuPy pools memory by stream, so that bounds it too."""
        stream = self._streams.get()
        try:
            stream = stream or self.xp.cuda.Stream(non_blocking=True)
            with stream:
                yield
        finally:
            self._streams.put(stream)

    def empty_host(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return self._pinned.empty(shape, dtype)

    def _allocate_pinned(self, size: int) -> memoryview:
        """CuPy's own pool of pinned memory would round `size` up to a power of two."""
        cuda = self.xp.cuda
        pointer = cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0)
        return np.frombuffer(pointer, np.uint8, size).data

    def upload(self, array: Any) -> Array:
        return self.xp.asarray(array, order="C")

    def download_all(self, *arrays: Array) -> list[NDArray[Any]]:
        results = [
            array.get(out=self._empty_for_download(array), blocking=False)
            if self.is_resident(array)
            else array
            for array in arrays
        ]
        self.synchronize()
        return results

    def _empty_for_download(self, array: Array) -> NDArray[Any]:
        """A copy to pageable memory would make the host wait for it."""
        if not 0 < array.nbytes <= MAX_PINNED_DOWNLOAD_BYTES:
            return np.empty(array.shape, array.dtype)
        memory = self.xp.cuda.alloc_pinned_memory(array.nbytes)
        return np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)

    def download(self, array: Array) -> NDArray[Any]:
        return self.download_all(array)[0] if self.is_resident(array) else to_host(array)

    def launch_per_pixel(self, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> None:
        count, height, width = shape
        columns_per_thread = min(
            max(count * height * width // SATURATING_THREADS, 1), MAX_COLUMNS_PER_THREAD
        )
        self._launch(
            kernel, (-(-width // columns_per_thread), height, count), PIXEL_BLOCK, arguments, "py"
        )

    def launch_per_column(self, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> None:
        count, height, width = shape
        block = PIXEL_BLOCK if height > 1 else LINE_BLOCK
        self._launch(kernel, (width, height, count), block, arguments, "pyx")

    def launch_per_span(self, kernel: Kernel, spans: int, *arguments: Any) -> None:
        self._launch(kernel, (SPAN_BLOCK[0], spans, 1), SPAN_BLOCK, arguments)

    def launch_per_item(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        self._launch(kernel, (items, 1, 1), LINE_BLOCK, arguments)

    def launch_per_warp(self, kernel: Kernel, warps: int, *arguments: Any) -> None:
        self._launch(kernel, (warps * WARP_BLOCK[0], 1, 1), WARP_BLOCK, arguments)

    def launch_blocks(self, name: str, blocks: int, threads: int, *arguments: Any) -> None:
        if blocks:
            self.launch(name, "", (blocks, 1, 1), (threads, 1, 1), arguments)

    def get_warp_count(self, tasks: int) -> int:
        return min(tasks, MAX_WARPS)

    def _launch(
        self,
        kernel: Kernel,
        threads: Dimensions,
        block: Dimensions,
        arguments: tuple[Any, ...],
        unstrided_axes: str = "",
    ) -> None:
        """`unstrided_axes` are those along which `threads` covers the kernel's loops."""
        x, y, z = (-(-n // size) for n, size in zip(threads, block, strict=True))
        if max(x, y, z) > MAX_GRID_BLOCKS:
            x, y, z, unstrided_axes = (
                min(x, MAX_GRID_BLOCKS),
                min(y, MAX_GRID_BLOCKS),
                min(z, MAX_GRID_BLOCKS),
                "",
            )
        if x * y * z:
            self.launch(
                kernel, unstrided_axes, (x, y, z), block, tuple(map(_to_numba_scalar, arguments))
            )


def _to_numba_scalar(argument: Any) -> Any:
    """Python's numbers get 64 bits."""
    scalar_type = _SCALARS.get(type(argument))
    return scalar_type(argument) if scalar_type else argument


def start_cuda() -> CudaBackend:
    """The back end, once it has compiled and run a kernel. Otherwise an error with the fix."""
    extras = (
        'pip install ".[cu13]" for driver 580 or newer, or ".[cu12]" for an older one, '
        "in the gpu-seg checkout"
    )
    try:
        import cupy
        from cupyx.scipy import ndimage

        from gpu_seg.backends.cuda.compiler import launch
    except ImportError as error:
        raise _describe_failure("CuPy cannot be imported", error, f"Install it: {extras}") from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:  # CuPy raises several unrelated types here
        fix = (
            "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES allows it, and "
            f"match CuPy to the driver: {extras}"
        )
        raise _describe_failure("no GPU answers", error, fix) from None
    cache_directory = Path(os.environ.get("CUPY_CACHE_DIR") or Path.home() / ".cupy/kernel_cache")
    if not os.access(
        next(p for p in (cache_directory, *cache_directory.parents) if p.exists()), os.W_OK
    ):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    backend = CudaBackend(cupy, ndimage, launch)
    try:
        backend.download(backend.despeckle(cupy.zeros((1, 1, 1), np.float32)))
    except Exception as error:
        raise _describe_failure(
            "a kernel cannot run", error, f"Match CuPy to the driver: {extras}"
        ) from None
    return backend


def _describe_failure(what: str, cause: Exception, fix: str) -> BackendError:
    reason = next((line for line in str(cause).splitlines() if line.strip("= ")), repr(cause))
    return BackendError(
        f"The CUDA back end is unusable: {what} ({reason}). {fix}. "
        "To work without a GPU, use --backend cpu (backend='cpu')."
    )
