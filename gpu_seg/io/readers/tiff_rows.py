"""A row of TIFF tiles, decoded with one read and as few calls as its codec allows.

Each call releases the GIL, and reacquiring it for each tile would cap a process near 1.4 Gpx/s.
"""

import operator
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PREDICTOR

_BYTE_STREAM_CODECS = (
    COMPRESSION.ZSTD,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
)


def supports_rows(key: Any) -> bool:
    """Return whether each tile of the key frame `key` is a compressed array in native order."""
    return bool(
        key.is_tiled
        and key.tilelength <= key.imagelength
        and key.compression in _BYTE_STREAM_CODECS
        and key.predictor in (PREDICTOR.NONE, PREDICTOR.HORIZONTAL)
        and key.dtype.kind in "ui"
        and key.dtype.newbyteorder(key.parent.byteorder).isnative
        and key.bitspersample == 8 * key.dtype.itemsize
        and key.fillorder == 1
        and not key.is_subsampled
    )


def decode_tiles(read: Callable[[int, int], bytes], page: Any, tiles: slice) -> NDArray[Any] | None:
    """Return `tiles` of `page` as (tile, y, x, sample), or None if they need a decode each.

    `read` takes an offset and a size in bytes.
    """
    key, offsets, sizes = page.keyframe, page.dataoffsets[tiles], page.databytecounts[tiles]
    stops = list(map(operator.add, offsets, sizes))
    start, span = min(offsets), max(stops) - min(offsets)
    if not (start and min(sizes)) or span > 2 * sum(sizes):  # absent, or far apart
        return None
    if not supports_rows(key):  # each file of a set has its own key frame
        return None
    data = memoryview(read(start, span))
    pixels = np.empty((len(sizes), key.tilelength, key.tilewidth, key.shaped[-1]), key.dtype)
    targets = pixels.reshape(len(sizes), -1).view(np.uint8)
    if key.compression == COMPRESSION.ZSTD and stops[:-1] == list(offsets[1:]):
        encoded, targets = [data], targets.reshape(1, -1)  # a sequence of frames is one stream
    else:
        encoded = [data[a - start : b - start] for a, b in zip(offsets, stops, strict=True)]
    decompress = tifffile.TIFF.DECOMPRESSORS[key.compression]
    for source, target in zip(encoded, targets, strict=True):
        if len(decompress(source, out=target)) != len(target):
            return None
    if key.predictor == PREDICTOR.HORIZONTAL:
        imagecodecs.delta_decode(pixels, axis=-2, out=pixels)
    return pixels
