"""Labels as a tiled OME-TIFF for Bio-Formats, or in strips for ImageJ, which reads no tiles."""

import math
from collections.abc import Iterator
from itertools import product
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from gpu_seg import __version__
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import STREAM_BUFFER_SIZE, stream_map
from gpu_seg.io.results import Result
from gpu_seg.io.signatures import SOFTWARE

TILE_PX = 1024
ROWS_PER_STRIP = 64
MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**25
MAX_SINGLE_LEVEL_PX = 8192  # a longer side gets a pyramid, without which viewers load it whole
MAX_IMAGEJ_PIXELS = 2**31 - 1  # an image is one Java array
MAX_IMAGEJ_ID = 2**24  # 32-bit integers become floats
COMPRESSION_LEVEL = 1


def write_ome_tiff(file: IO[bytes], result: Result) -> None:
    """Write the labels in tiles, with the smaller levels of a large image as SubIFDs."""
    levels, dtype = result.pyramid, _choose_dtype(result)
    longest_side = max(levels[0].shape)
    levels = levels if longest_side > MAX_SINGLE_LEVEL_PX else levels[:1]
    side = min(TILE_PX, -(-longest_side // 16) * 16)
    metadata: dict[str, str | float] = {"axes": "YX"}
    if size := result.field.pixel_size:
        metadata |= {"PhysicalSizeY": size[0], "PhysicalSizeX": size[1]}
    total_bytes = sum(math.prod(level.shape) for level in levels) * dtype.itemsize
    full_resolution = {"metadata": metadata, "subifds": len(levels) - 1, **_get_tags(result)}
    with tifffile.TiffWriter(file, bigtiff=total_bytes > MAX_CLASSIC_TIFF_BYTES, ome=True) as tiff:
        for index, labels in enumerate(levels):
            tiff.write(
                _read_tiles(labels, side, dtype),
                shape=labels.shape,
                dtype=dtype,
                tile=(side, side),
                compression="zlib",
                compressionargs={"level": COMPRESSION_LEVEL},
                maxworkers=STREAM_BUFFER_SIZE,
                buffersize=2**25,
                **({"subfiletype": 1} if index else full_resolution),
            )


def write_imagej_tiff(file: IO[bytes], result: Result) -> None:
    """Write the labels in deflated strips of a classic TIFF."""
    labels, dtype = result.pyramid[0], _choose_dtype(result)
    for name, value, maximum in (
        ("pixel count", math.prod(labels.shape), MAX_IMAGEJ_PIXELS),
        ("object count", result.metadata.counts[result.object_table], MAX_IMAGEJ_ID),
    ):
        if value > maximum:
            raise InputError(
                f"{result.folder}: {name} {value:,} exceeds ImageJ's maximum of {maximum:,}: "
                "use the format tiff"
            )

    def encode_strips() -> Iterator[bytes]:
        for top in range(0, labels.shape[0], TILE_PX):
            band = np.asarray(labels[top : top + TILE_PX, :], dtype)
            strips = np.split(band, range(ROWS_PER_STRIP, len(band), ROWS_PER_STRIP))
            yield from stream_map(
                lambda strip: bytes(imagecodecs.zlib_encode(strip, COMPRESSION_LEVEL)), strips
            )

    with tifffile.TiffWriter(file, bigtiff=False, ome=False) as tiff:
        tiff.write(
            encode_strips(),
            shape=labels.shape,
            dtype=dtype,
            rowsperstrip=ROWS_PER_STRIP,
            compression="zlib",
            metadata=None,
            **_get_tags(result),
        )


def _choose_dtype(result: Result) -> np.dtype[Any]:
    """Return uint16 if the ids fit, since ImageJ converts uint32 to float."""
    return np.dtype(np.uint16 if result.metadata.counts[result.object_table] < 2**16 else np.uint32)


def _get_tags(result: Result) -> dict[str, Any]:
    tags: dict[str, Any] = {"software": f"{SOFTWARE} {__version__}"}
    if size := result.field.pixel_size:
        tags |= {"resolution": (1e4 / size[1], 1e4 / size[0]), "resolutionunit": "centimeter"}
    return tags


def _read_tiles(labels: Any, side: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    height, width = labels.shape
    corners = product(range(0, height, side), range(0, width, side))
    boxes = (Box(0, 0, side, side).translate(*corner) for corner in corners)
    return stream_map(lambda box: np.asarray(labels[box.slices], dtype), boxes)
