"""The pixels of a field, decoded chunk by chunk on several threads into one buffer."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.images import get_pixel_dtype
from gpu_seg.core.sources import Allocator
from gpu_seg.core.threads import parallel_map
from gpu_seg.io.readers import open_series, wrap_read_errors
from gpu_seg.io.readers.file_set import open_file_set
from gpu_seg.io.series import Region, RowDecoder, Series
from gpu_seg.io.sources import Source

if TYPE_CHECKING:
    from gpu_seg.io.fields import Field

MIN_CACHE_BYTES = 96 * 2**20
MAX_CACHE_BYTES = 768 * 2**20
LARGE_CHUNK_BYTES = 4 * 2**20
CACHED_ROWS = 3400  # the tallest block of a file that is stored in strips or large chunks
TASK_BYTES = 4 * 2**20  # a thread decodes about this much at a time
MAX_OPEN_FILES = 32
# A box with this many chunks on each side is decoded by rows, without the cache. Decoding again
# those that it shares with its neighbours adds at most 13%.
MIN_CHUNKS_FOR_ROWS = 16

_open_lock = threading.Lock()
# A chunk's size counts as its fraction of its own reader's budget.
_chunk_cache: LRUCache[Any, tuple[NDArray[Any], float]] = LRUCache(1, lambda entry: entry[1])


class _Span(NamedTuple):
    """Where one chunk meets a box along y or x."""

    chunk: slice
    """The chunk in the image."""
    source: slice
    """The intersection in the chunk."""
    target: slice
    """The intersection in the box."""
    is_shared: bool
    """Whether another read may need the chunk."""


class _ChunkStack(NamedTuple):
    """The chunks at one y and x that hold the same channels: one, or several along z."""

    regions: list[list[slice]]
    """Of each chunk along every axis. Those for y and x are placeholders."""
    channels: list[tuple[int, tuple[int | slice, ...]]]
    """Each channel's index in the output, and its index in a chunk along the other axes."""


@dataclass(frozen=True)
class FieldReader:
    """Reads boxes of `field`, projected along z by the maximum. It pickles without a handle."""

    field: "Field"
    use_cucim: bool = False
    """Whether cuCIM decodes the slides that it can."""
    min_cache_bytes: int = MIN_CACHE_BYTES

    @property
    def shape(self) -> tuple[int, int]:
        return self.field.box.shape

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        return get_pixel_dtype(np.dtype(self.field.dtype))

    @property
    def is_striped(self) -> bool:
        return self.field.is_striped

    def get_min_bytes(self) -> int:
        """Return the memory that any read needs: one chunk, both encoded and decoded."""
        return 2 * get_series(self.field.source)[self.field.series].chunk_bytes

    def get_chunk_channel_count(self) -> int:
        """Return how many channels one chunk holds."""
        series = get_series(self.field.source)[self.field.series]
        axes = zip(self.field.axes, series.chunks, series.shape, strict=True)
        return math.prod(min(chunk, size) for axis, chunk, size in axes if axis in "CS")

    def get_channel(self, channel: int) -> "ChannelImage":
        return ChannelImage(self, channel)

    def read_channels(
        self, channels: tuple[int, ...], box: Box, allocate: Allocator, overlap: int
    ) -> dict[tuple[int, ...], NDArray[Any]]:
        """Return `channels` as one group, for `core.sources.ImageSource`."""
        out = allocate((len(channels), *box.shape), self.dtype)
        return {channels: self.read_into(out, channels, box, overlap)}

    def read_into(
        self, out: NDArray[Any], channels: Sequence[int], box: Box, overlap: int | None = None
    ) -> NDArray[Any]:
        """Decode `box` of `channels` into `out`, of shape (channel, y, x), and return `out`.

        `box` counts from the corner of the field's box. With `overlap`, later reads come no
        further than that many pixels into `box`, so chunks beyond are not cached.
        """
        field = self.field
        with wrap_read_errors("the input cannot be read"):
            series = get_series(field.source, self.use_cucim)[field.series]
        box = box.translate(field.box.top, field.box.left)
        y, x = map(field.axes.index, "YX")
        rows = _list_spans(box.top, box.bottom, series.chunks[y], series.shape[y], overlap)
        columns = _list_spans(box.left, box.right, series.chunks[x], series.shape[x], overlap)
        stacks = self._list_stacks(series, channels)
        is_large = min(len(rows), len(columns)) >= MIN_CHUNKS_FOR_ROWS
        if is_large and isinstance(series.decode, RowDecoder) and len(stacks[0].regions) == 1:
            tasks = list(product(stacks, rows))
            copied = parallel_map(partial(self._copy_row, series, out, columns), tasks)
            left = (task for task, is_copied in zip(tasks, copied, strict=True) if not is_copied)
            chunks = [(*task, column) for task in left for column in columns]
        else:
            chunks = list(product(stacks, rows, columns))
        step = max(TASK_BYTES // (series.chunk_bytes * len(stacks[0].regions)), 1)
        parallel_map(
            partial(self._copy_chunks, series, self._get_cache_bytes(series), out),
            [chunks[start : start + step] for start in range(0, len(chunks), step)],
        )
        return out

    @cached_property
    def _axis_order(self) -> list[int]:
        """The transposition that puts y and x last."""
        spatial = list(map(self.field.axes.index, "YX"))
        return [axis for axis in range(len(self.field.axes)) if axis not in spatial] + spatial

    def _list_stacks(self, series: Series, channels: Sequence[int]) -> list[_ChunkStack]:
        axes, sample_count = self.field.axes, 1
        if "S" in axes:
            sample_count = series.shape[axes.index("S")]
        members = defaultdict(list)
        for output_index, channel in enumerate(channels):
            named = dict(zip("CS", divmod(channel, sample_count), strict=True))
            indices = [named.get(*pair) for pair in zip(axes, self.field.index, strict=True)]
            corner = tuple(
                None if index is None else index - index % size
                for index, size in zip(indices, series.chunks, strict=True)
            )
            within_chunk = tuple(
                slice(None) if (index := indices[axis]) is None else index % series.chunks[axis]
                for axis in self._axis_order[:-2]
            )
            members[corner].append((output_index, within_chunk))
        stacks = []
        for corner, stack_channels in members.items():
            slices = [
                [
                    slice(first, min(first + size, length))
                    for first in (
                        range(0, length, size) if axis == "Z" and start is None else [start or 0]
                    )
                ]
                for axis, start, size, length in zip(
                    axes, corner, series.chunks, series.shape, strict=True
                )
            ]
            stacks.append(_ChunkStack(list(map(list, product(*slices))), stack_channels))
        return stacks

    def _copy_row(
        self,
        series: Series,
        out: NDArray[Any],
        columns: list[_Span],
        task: tuple[_ChunkStack, _Span],
    ) -> bool:
        """Copy one row of chunks to `out`. Return False if `_copy_chunks` has to."""
        assert isinstance(series.decode, RowDecoder)
        (stack, row), (*others, y, x), chunks = task, self._axis_order, None
        first, last, region = columns[0], columns[-1], stack.regions[0].copy()
        region[y], region[x] = row.chunk, first.chunk
        with suppress(Exception):  # `_copy_chunks` finds the damaged chunk, and names it
            chunks = series.decode.decode_row(tuple(region), len(columns))
        if chunks is None:
            return False
        chunks = chunks.reshape(-1, *series.chunks)
        window = chunks.transpose(*(axis + 1 for axis in others), y + 1, 0, x + 1)
        for output_index, index in stack.channels:
            pixels = window[index].reshape(window.shape[-3:])[row.source]  # y, chunk, x
            target, inner = out[output_index, row.target], pixels[:, 1:-1]
            target[:, first.target] = pixels[:, 0, first.source]
            target[:, last.target] = pixels[:, -1, last.source]
            between = target[:, first.target.stop : last.target.start]
            between.reshape(inner.shape, copy=False)[...] = inner
        return True

    def _copy_chunks(
        self,
        series: Series,
        cache_bytes: int,
        out: NDArray[Any],
        chunks: list[tuple[_ChunkStack, _Span, _Span]],
    ) -> None:
        order = self._axis_order
        y, x = order[-2:]
        for stack, row, column in chunks:
            for z_index, template in enumerate(stack.regions):
                region = template.copy()
                region[y], region[x] = row.chunk, column.chunk
                key = series, tuple(region)
                try:
                    if row.is_shared or column.is_shared or key in _chunk_cache:
                        chunk = _decode_cached(*key, cache_bytes)[0]
                    else:
                        chunk = series.decode(key[1])
                except Exception:
                    top, left = row.chunk.start, column.chunk.start
                    with wrap_read_errors(f"the input is damaged near y={top}, x={left}"):
                        raise
                window = chunk.transpose(order)[..., row.source, column.source]
                for output_index, index in stack.channels:
                    pixels = window[index]
                    if pixels.ndim > 2:
                        pixels = pixels[0] if len(pixels) == 1 else np.fmax.reduce(pixels)
                    target = out[output_index, row.target, column.target]
                    if z_index:
                        np.fmax(target, pixels, out=target)
                    else:
                        target[...] = pixels

    def _get_cache_bytes(self, series: Series) -> int:
        """Strips and large chunks serve many blocks, so the cache holds a whole band of them."""
        if not series.is_striped and series.chunk_bytes <= LARGE_CHUNK_BYTES:
            return self.min_cache_bytes
        y = self._axis_order[-2]
        row_bytes = math.prod(series.shape) // series.shape[y] * series.dtype.itemsize
        band_bytes = row_bytes * (CACHED_ROWS + series.chunks[y])
        return min(max(band_bytes, self.min_cache_bytes), MAX_CACHE_BYTES)


@dataclass(frozen=True)
class ChannelImage:
    """One channel of a field's box, as a lazy image in the file's dtype."""

    reader: FieldReader
    channel: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def __getitem__(self, slices: tuple[slice, slice]) -> NDArray[Any]:
        box = Box.from_slices(slices)
        out = np.empty((1, *box.shape), np.dtype(self.reader.field.dtype).newbyteorder("="))
        return self.reader.read_into(out, [self.channel], box)[0]


def get_series(source: Source, use_cucim: bool = False) -> list[Series]:
    """Return the series of `source`. The process keeps the last few files open."""
    with _open_lock:
        return _open_cached(source, use_cucim)


def close_all() -> None:
    """Drop this process's open files and decoded chunks."""
    _open_cached.cache_clear()
    _decode_cached.cache_clear()


@lru_cache(maxsize=MAX_OPEN_FILES)
def _open_cached(source: Source, use_cucim: bool) -> list[Series]:
    if source.file_set:
        return open_file_set(source.file_set)
    return open_series(source.location, use_cucim=use_cucim, as_labels=source.as_labels)


@cached(_chunk_cache, lambda series, region, _: (series, region), condition=threading.Condition())
def _decode_cached(series: Series, region: Region, cache_bytes: int) -> tuple[NDArray[Any], float]:
    """Threads that need the same chunk wait for one of them to decode it."""
    chunk = series.decode(region)
    return chunk, min(chunk.nbytes / cache_bytes, 0.999)


def _list_spans(start: int, stop: int, size: int, length: int, overlap: int | None) -> list[_Span]:
    """Return the chunks of `size` that meet `start` to `stop`, on an axis of `length`."""
    spans = []
    for first in range(start - start % size, stop, size):
        last = min(first + size, length)
        low, high = max(first, start), min(last, stop)
        is_shared = (
            overlap is None
            or (start > 0 and first < start + overlap)
            or (stop < length and last > stop - overlap)
        )
        source, target = slice(low - first, high - first), slice(low - start, high - start)
        spans.append(_Span(slice(first, last), source, target, is_shared))
    return spans
