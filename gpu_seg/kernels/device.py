"""What a stage needs from the hardware."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_seg.core.images import to_host
from gpu_seg.kernels.intrinsics import WORD_PX, Array

type Kernel = Callable[..., None]


class Device(ABC):
    """Memory, and kernel launches."""

    xp: Any
    """NumPy or CuPy."""
    is_sequential: bool
    """Whether one thread runs a whole kernel, so that it appends in raster order."""
    word_px = WORD_PX
    """What `WORD_PX` stands for in this device's kernels."""

    @abstractmethod
    def upload(self, array: Any) -> Array:
        """Return `array` contiguous in this device's memory. The two may share memory."""

    def download(self, array: Array) -> NDArray[Any]:
        return to_host(array)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return pooled working memory. An array that goes to the user comes from `xp`."""
        return self.xp.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.xp.zeros(shape, dtype)

    @abstractmethod
    def launch_per_pixel(self, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> None:
        """Launch a kernel that loops over the images, rows and columns of `shape`."""

    def launch_per_column(self, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> None:
        """Like `launch_per_pixel`, with a thread for each column and no loop along x."""
        self.launch_per_pixel(kernel, shape, *arguments)

    def get_word_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the launch shape with a thread for each word of a batch's rows."""
        return (*shape[:2], -(-shape[2] // self.word_px))

    @abstractmethod
    def launch_per_span(self, kernel: Kernel, spans: int, *arguments: Any) -> None:
        """Launch a kernel that loops over spans, and over the columns of each."""

    @abstractmethod
    def launch_per_item(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        """Launch a kernel that loops over items."""

    @abstractmethod
    def launch_per_warp(self, kernel: Kernel, warps: int, *arguments: Any) -> None:
        """Launch a kernel on exactly `warps` warps, a number that `get_warp_count` gave."""

    @abstractmethod
    def get_warp_count(self, tasks: int) -> int:
        """Return how many warps should share `tasks`."""

    def gather(
        self, launch: Callable[[Array, Array], None], expected_count: int, columns: int
    ) -> Array:
        """Launch a kernel that appends rows, and return them in any order.

        `launch` takes a counter and the table. The kernel counts every row, and
        writes those that fit. With more than `expected_count`, it runs again on a longer table.
        """
        capacity = expected_count + 64
        while True:
            counter = self.zeros(1, np.int32)
            rows = self.empty((capacity, columns), np.int32)
            launch(counter, rows)
            count = int(self.download(counter)[0])  # synchronises
            if count <= capacity:
                return rows[:count]
            capacity = count

    def collect(self, kernel: Kernel, columns: int, batch: Array, *arguments: Any) -> Array:
        """`gather` over the pixels of `batch`, with the rows sorted by their first column."""
        launch = partial(self.launch_per_pixel, kernel, batch.shape, batch, *arguments)
        return self.sort_rows(self.gather(launch, batch.size // 16, columns))

    def sort_rows(self, rows: Array) -> Array:
        """Sort appended `rows` by their first column, which is a flat index."""
        return rows if self.is_sequential else rows[self.xp.argsort(rows[:, 0])]
