"""One N-dimensional image in a file, which is decoded a chunk at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError

type Region = tuple[slice, ...]

STRIP_PX = 4096  # chunks wider than this are shared by a whole row of tiles


@dataclass(frozen=True)
class RowDecoder:
    """A `Series.decode` that can also decode adjacent chunks together."""

    decode: Callable[[Region], NDArray[Any]]
    decode_row: Callable[[Region, int], NDArray[Any] | None]
    """Takes a chunk and a count. Returns that many chunks along x, each padded to the full chunk
    size, along a new first axis. With None, they have to be decoded one by one."""

    def __call__(self, region: Region) -> NDArray[Any]:
        return self.decode(region)


@dataclass(frozen=True, eq=False)
class Series:
    """What a reader gives for each image of a file.

    `axes` has a letter for each axis: Y, X, Z, C for channels, S for a pixel's samples, ? where
    the file does not say, and any other for fields, such as T.
    """

    name: str
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    decode: Callable[[Region], NDArray[Any]]
    """Returns one chunk, with all its axes. Several threads may call it at once."""
    channels: tuple[str, ...] = ()
    """Names along C, where the file has them."""
    is_rgb: bool = False
    """Whether the samples are red, green and blue."""
    pixel_size: tuple[float, float] | None = None
    """Along y and x, in micrometres."""
    origin: tuple[float, float] = (0.0, 0.0)
    """Of the first pixel, in the units of `pixel_size`."""
    z_spacing: float | None = None
    """In micrometres."""
    well: str = ""
    site: str = ""
    palette: NDArray[np.uint8] | None = None
    """The (n, 3) colours that the decoded indices stand for. `open_series` applies it."""
    white_level: int | None = None
    """Set if 0 is white. `open_series` subtracts the decoded values from it."""
    count_missing_chunks: Callable[[Region], tuple[int, int]] | None = None
    """Returns how many chunks of a region are not stored, and how many it has, where the format
    lets chunks be omitted. It raises `InputError` for an omission that the format forbids."""
    warnings: tuple[str, ...] = ()
    error: str = ""
    """Why this image cannot be read. The file's other images still can."""

    @classmethod
    def from_error(cls, name: str, error: str, well: str = "", site: str = "") -> "Series":
        def decode(_: Region) -> NDArray[Any]:
            raise InputError(error)

        dtype = np.dtype(np.uint8)
        return cls(name, "YX", (1, 1), dtype, (1, 1), decode, well=well, site=site, error=error)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def is_striped(self) -> bool:
        return max(self.chunks) > STRIP_PX

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def read(self, region: Region) -> NDArray[Any]:
        """Return any region, on this thread and without a cache. `FieldReader` has both."""
        chunk_spans = [
            [
                slice(start, min(start + size, length))
                for start in range(span.start - span.start % size, span.stop, size)
            ]
            for span, size, length in zip(region, self.chunks, self.shape, strict=True)
        ]
        if chunk_spans == [[span] for span in region]:
            return self.decode(region)
        out = np.empty([span.stop - span.start for span in region], self.dtype)
        for chunk in product(*chunk_spans):
            overlap = [
                (max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(chunk, region, strict=True)
            ]
            out[_make_relative(overlap, region)] = self.decode(chunk)[
                _make_relative(overlap, chunk)
            ]
        return out


def format_coordinates(axes: str, indices: Iterable[Any]) -> str:
    """Return text such as "t=3, z=0", for as many of `axes` as there are `indices`."""
    return ", ".join(f"{axis.lower()}={index}" for axis, index in zip(axes, indices, strict=False))


def _make_relative(bounds: list[tuple[int, int]], frame: Region) -> Region:
    return tuple(
        slice(start - span.start, stop - span.start)
        for (start, stop), span in zip(bounds, frame, strict=True)
    )
