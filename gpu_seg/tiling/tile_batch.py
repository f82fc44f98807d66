"""Tiles that share their launches, and the pixels under them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core.errors import BackendError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import to_host
from gpu_seg.core.sources import LABEL_CHANNEL, ArraySource, ChannelGroups
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.tiling.grid import Boxes


@dataclass(frozen=True)
class Region:
    """The pixels of some channels within `box`, which is in the field's coordinates."""

    box: Box
    groups: ChannelGroups

    def get_channel(self, channel: int) -> Array:
        """Return a (y, x) view of one channel."""
        return next(
            pixels[channels.index(channel)]
            for channels, pixels in self.groups.items()
            if channel in channels
        )

    def crop(self, box: Box) -> "Region":
        """Return a view of `box`."""
        rows, columns = box.relative_to(self.box).slices
        return Region(box, {key: pixels[:, rows, columns] for key, pixels in self.groups.items()})

    def upload(self, backend: Backend) -> "Region":
        """Return this region in the memory of `backend`. Groups that are there stay views."""
        groups = {
            channels: pixels if backend.is_resident(pixels) else backend.upload(pixels)
            for channels, pixels in self.groups.items()
        }
        return Region(self.box, groups)

    def make_contiguous(self, backend: Backend) -> "Region":
        """Return the pixels, without any labels, as contiguous arrays for the kernels."""
        groups = {
            key: backend.upload(a) for key, a in self.groups.items() if LABEL_CHANNEL not in key
        }
        return Region(self.box, groups)


@dataclass(frozen=True)
class TileBatch:
    """Tiles whose windows have one shape. Boxes are on the host, in the field's coordinates."""

    backend: Backend
    region: Region
    """In the memory of `backend`."""
    source_region: Region
    """The same pixels where they were read, which is the host unless the source is on a GPU."""
    interiors: Boxes
    windows: Boxes

    def __len__(self) -> int:
        return len(self.windows)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The tile count, and the height and width of a window."""
        return len(self), *Box(*self.windows[0].tolist()).shape

    @property
    def interior_box(self) -> Box:
        """The box that the interiors cover, for a batch that is a rectangle of tiles."""
        return Box(*self.interiors[0, :2].tolist(), *self.interiors[-1, 2:].tolist())

    def load(self, channel: int) -> Array:
        """Return the windows of `channel` as one contiguous array of `shape`, in one launch."""
        corners = self.windows[:, :2] - self.region.box[:2]
        return self.backend.extract_windows(self.region.get_channel(channel), corners, self.shape)

    def select(self, indices: NDArray[Any]) -> "TileBatch":
        """Return the batch of the tiles at `indices`."""
        return replace(self, interiors=self.interiors[indices], windows=self.windows[indices])

    def get_source(self, index: int) -> ArraySource:
        """Return the window of tile `index` as a field of its own."""
        window = self.region.crop(Box(*self.windows[index].tolist()))
        return ArraySource({c: window.get_channel(c) for group in window.groups for c in group})

    def crop_unscanned(self, channel: int) -> Iterator[tuple[NDArray[Any], "TileBatch"]]:
        """Cut from each window its margins of zeros or NaN in `channel`.

        Yields the indices of the tiles whose windows then have one shape, and their batch.
        Tiles with no other pixel are left out.
        """
        is_scanned = self._has_scanned_borders(channel)
        if is_scanned.all():
            yield np.arange(len(self)), self
            return
        partial = np.flatnonzero(~is_scanned)
        valid = abs(self.select(partial).load(channel)) > 0
        windows = self.windows.copy()
        for axis, lines in enumerate(self.backend.download_all(valid.any(2), valid.any(1))):
            windows[partial, axis] += np.where(lines.any(1), lines.argmax(1), lines.shape[1])
            windows[partial, axis + 2] -= lines[:, ::-1].argmax(1)
        shapes = windows[:, 2:] - windows[:, :2]
        for shape in np.unique(shapes[shapes[:, 0] > 0], axis=0):
            indices = np.flatnonzero((shapes == shape).all(axis=1))
            yield indices, replace(self, windows=windows).select(indices)

    def _has_scanned_borders(self, channel: int) -> NDArray[np.bool_]:
        """Whether each window has a pixel that is neither 0 nor NaN on each of its four sides."""
        image, (_, height, width) = self.source_region.get_channel(channel), self.shape
        y, x = (self.windows[:, :2] - self.region.box[:2]).T[:, :, None, None]
        rows = image[y + np.array([[0], [height - 1]]), x + np.arange(width)]
        columns = image[y + np.arange(height), x + np.array([[0], [width - 1]])]
        return np.asarray(to_host((abs(rows) > 0).any(2) & (abs(columns) > 0).any(2)).all(axis=1))


def map_windows[T](
    backend: Backend, function: Callable[[Array], Sequence[T]], windows: Sequence[Array]
) -> list[T]:
    """Return a result for each of `windows`, which are (y, x) arrays on the host or the device.

    `function` takes a batch of shape (n, y, x) in the memory of `backend`, and returns n results.
    Windows of one shape and dtype share a batch, which is halved if memory runs out.
    """

    def process(indices: Sequence[int]) -> list[T]:
        try:
            return list(function(backend.stack([windows[index] for index in indices])))
        except MemoryError as error:
            if len(indices) == 1:
                raise describe_memory_error(backend, windows[indices[0]].shape, error) from None
        return process(indices[: len(indices) // 2]) + process(indices[len(indices) // 2 :])

    groups = defaultdict(list)
    for index, window in enumerate(windows):
        groups[window.shape, window.dtype].append(index)
    max_pixels = backend.get_max_batch_pixels()
    batches = [
        batch
        for indices in groups.values()
        for batch in batched(indices, max(max_pixels // windows[indices[0]].size, 1))
    ]
    results: dict[int, T] = {}
    for indices, batch_results in zip(batches, backend.map(process, batches), strict=True):
        results |= zip(indices, batch_results, strict=True)
    return [results[index] for index in range(len(windows))]


def describe_memory_error(
    backend: Backend, shape: tuple[int, ...], cause: MemoryError
) -> BackendError:
    """Return the error for a single window of `shape` that does not fit in memory."""
    return BackendError(
        f"The {backend.name} back end has no memory for one tile of {shape[0]} x {shape[1]} px "
        f"({cause}). Free some, or lower the number of workers."
    )
