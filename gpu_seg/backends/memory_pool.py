"""Host buffers that are reused from tile to tile.

`malloc` returns large blocks to the system, and faulting their pages in again is slow. Pinning
them for a GPU is slower still.
"""

import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MIN_POOLED_BYTES = 2**17  # `malloc` keeps smaller blocks itself
CACHE_LINE_BYTES = 64


def allocate_aligned(size: int) -> memoryview:
    """Return `size` pageable bytes that start on a cache line."""
    memory = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    return memory.data[-memory.ctypes.data % CACHE_LINE_BYTES :][:size]


class MemoryPool:
    """Buffers from `allocate` in a few sizes for each octave. Larger arrays are not pooled."""

    def __init__(
        self,
        allocate: Callable[[int], memoryview],
        max_buffer_bytes: int,
        max_idle_bytes: int,
        sizes_per_octave: int,
    ) -> None:
        self._allocate, self._sizes_per_octave = allocate, sizes_per_octave
        self._max_buffer_bytes, self._max_idle_bytes = max_buffer_bytes, max_idle_bytes
        self._lock = threading.RLock()  # the collector may free a buffer while this thread has it
        self._idle: dict[int, list[memoryview]] = defaultdict(list)
        self._idle_bytes = 0

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised array, whose buffer is reused once its last view is dropped."""
        count = math.prod(shape) if isinstance(shape, tuple) else shape
        needed = count * np.dtype(dtype).itemsize
        if not MIN_POOLED_BYTES <= needed <= self._max_buffer_bytes:
            return np.empty(shape, dtype)
        steps = math.ceil(math.log2(needed) * self._sizes_per_octave)
        size = math.ceil(2 ** (steps / self._sizes_per_octave))
        with self._lock:
            buffer = self._idle[size].pop() if self._idle[size] else None
            self._idle_bytes -= 0 if buffer is None else size
        if buffer is None:
            buffer = self._allocate(size)
        # Views keep `owner` alive, since NumPy does not look through a memoryview for their base.
        owner = np.frombuffer(buffer, dtype, count)
        weakref.finalize(owner, self._release, buffer)
        return owner.reshape(shape)

    def _release(self, buffer: memoryview) -> None:
        with self._lock:
            if self._idle_bytes + len(buffer) > self._max_idle_bytes:
                self._idle.clear()  # the sizes in use have changed
                self._idle_bytes = 0
            self._idle[len(buffer)].append(buffer)
            self._idle_bytes += len(buffer)
