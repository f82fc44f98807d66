"""The pixels of a TIFF series, decoded one strip or tile at a time.

tifffile's zarr bridge would fill a truncated or absent segment with zeros.
"""

import math
import os
import struct
import threading
import weakref
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers import photometric
from gpu_seg.io.readers.tiff_metadata import TiffImage
from gpu_seg.io.readers.tiff_rows import decode_tiles, supports_rows
from gpu_seg.io.series import Region, RowDecoder, Series, format_coordinates

RAW_BAND_BYTES = 2**20  # uncompressed rows are read this much at a time
MAX_CACHED_PAGES = 64

_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)  # their decoder converts contiguous YCbCr itself
_LAB_SPACES = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_CODESTREAM_START = b"\xff\x4f\xff\x51"
_CODESTREAM_COMPONENTS = slice(42, 51)  # depth, x subsampling and y subsampling, three times


class TiffHandle:
    """An open TIFF, closed when its last series is dropped."""

    def __init__(self, location: str, ome_xml: str | None = None) -> None:
        self.tiff = tifffile.TiffFile(location, omexml=ome_xml)
        self.lock = threading.Lock()
        weakref.finalize(self, self.tiff.close)

    def check_last_page(self) -> None:
        """tifffile stops where a file is cut, and would return the pages before that as all."""
        layout, link = self.tiff.tiff, self.tiff.pages.next_page_offset
        if link is None:
            raise InputError("the file is truncated before its first page")
        stored = self.read(self.tiff.pages.first, link, layout.offsetsize)
        (next_offset,) = struct.unpack(layout.offsetformat, stored)
        if next_offset >= self.tiff.filehandle.size:
            raise InputError(f"the file is truncated after page {len(self.tiff.pages)}")

    def read(self, page: Any, offset: int, size: int) -> bytes:
        """Return `size` bytes from the file of `page`, which may be another member of a set."""
        handle = page.parent.filehandle
        if offset + size > handle.size:
            raise InputError(
                f"{handle.name} is truncated: data end at byte {offset + size} of {handle.size}"
            )
        if handle is self.tiff.filehandle and hasattr(os, "pread"):  # Windows has none
            return os.pread(handle.fileno(), size, offset)
        with open(handle.path, "rb") as file:  # noqa: PTH123
            file.seek(offset)
            return file.read(size)


def create_series(file: TiffHandle, image: TiffImage) -> Series:
    """Return `image` as a series, whose axes are those that count its pages, then a page's own."""
    pages, key = image.pages, image.pages.keyframe
    _, depth, height, width, contiguous = key.shaped
    if key.dtype is None or depth > 1 or key.photometric in _LAB_SPACES:
        raise InputError("unsupported pixel layout or colour space: save the image as OME-TIFF")
    outer, own, kept = _split_axes(pages)
    axes, shape = zip(*outer, *(own[index] for index in kept), strict=True)

    is_packed_ycbcr = _is_packed_ycbcr(key)
    is_raw = key.is_final and not is_packed_ycbcr
    row_bytes = width * contiguous * key.dtype.itemsize
    rows, columns = key.tilelength or key.rowsperstrip or height, key.tilewidth or width
    if is_raw:
        rows, columns = max(RAW_BAND_BYTES // row_bytes, 1), width
    down, across = math.ceil(height / rows), math.ceil(width / columns)
    stored_dtype = key.dtype.newbyteorder(key.parent.byteorder)
    page_strides = [math.prod(shape[axis + 1 : len(outer)]) for axis in range(len(outer))]
    own_axes = [len(outer) + kept.index(axis) if axis in kept else -1 for axis in range(3)]
    is_ycbcr = _decodes_to_ycbcr(file, key)
    unscanned = (0, 128, 128) if is_ycbcr and contiguous == 3 else 0

    @lru_cache(MAX_CACHED_PAGES)
    def get_page(index: int) -> tuple[Any, int]:
        """Return page `index` of the series, and the offset of its data."""
        if is_raw and pages.dataoffset and any(key.databytecounts) and not pages.is_multifile:
            return key, pages.dataoffset + index * key.nbytes
        with file.lock:
            page = pages[index]
        is_stored = all if is_raw else any
        if page is None or not (is_stored(page.databytecounts) and is_stored(page.dataoffsets)):
            position = np.unravel_index(index, shape[: len(outer)]) if outer else ()
            coordinates = f" ({format_coordinates(''.join(axes), position)})" if outer else ""
            files = f", as is {', '.join(image.absent_files[:5])}" if image.absent_files else ""
            raise InputError(f"plane {index}{coordinates} is missing{files}")
        if page.parent is not key.parent and _get_layout(page.keyframe) != _get_layout(key):
            raise InputError(
                f"{page.parent.filename} and {key.parent.filename} are one image, but differ in "
                "their tiles, byte order or use of compression: save them alike"
            )
        return page, page.dataoffsets[0]

    def locate(region: Region) -> tuple[Any, int, int, int, int, int]:
        """Return a chunk's page, that page's offset, and its sample, top, left and segment."""
        starts = [span.start for span in region]
        page, start = get_page(math.sumprod(starts[: len(outer)], page_strides))
        sample, top, left = [starts[axis] if axis >= 0 else 0 for axis in own_axes]
        segment = (sample * down + top // rows) * across + left // columns
        return page, start, sample, top, left, segment

    def decode_row(region: Region, count: int) -> NDArray[Any] | None:
        page, *_, segment = locate(region)
        return decode_tiles(partial(file.read, page), page, slice(segment, segment + count))

    def decode(region: Region) -> NDArray[Any]:
        page, start, sample, top, left, segment = locate(region)
        size = min(rows, height - top), min(columns, width - left)
        if is_raw:
            data = file.read(page, start + (sample * height + top) * row_bytes, size[0] * row_bytes)
            return np.frombuffer(data, stored_dtype).reshape([s.stop - s.start for s in region])
        if not (page.databytecounts[segment] and page.dataoffsets[segment]):
            pixels = np.full((*size, contiguous), unscanned, key.dtype)
        else:
            data = file.read(page, page.dataoffsets[segment], page.databytecounts[segment])
            pixels = _decode_segment(page, data, segment, is_packed_ycbcr)[: size[0], : size[1]]
        return pixels.reshape([span.stop - span.start for span in region])

    def count_missing_chunks(region: Region) -> tuple[int, int]:
        """A sparse file omits the segments that were never scanned. All of a page are counted."""
        missing = total = 0
        for position in product(*(range(span.start, span.stop) for span in region[: len(outer)])):
            page, _ = get_page(math.sumprod(position, page_strides))
            missing += 0 if is_raw else page.databytecounts.count(0)
            total += len(page.databytecounts)
        return missing, total

    chunks = 1, min(rows, height), min(columns, width), contiguous
    series = Series(
        name=image.name,
        axes="".join("?" if letter in "QI" else letter for letter in axes),
        shape=shape,
        dtype=key.dtype,
        chunks=(*(1 for _ in outer), *(chunks[index] for index in kept)),
        decode=RowDecoder(decode, decode_row) if supports_rows(key) else decode,
        channels=image.channels,
        is_rgb=key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and pages.kind != "lsm",
        pixel_size=image.pixel_size,
        z_spacing=_get_z_spacing(pages),
        well=image.well,
        site=image.site,
        palette=_get_palette(pages),
        white_level=_get_white_level(key),
        count_missing_chunks=count_missing_chunks,
    )
    sample_count = series.sizes.get("S", 1)
    if is_ycbcr and sample_count >= 3:
        coefficients = _get_rationals(key, "YCbCrCoefficients") or photometric.LUMA_COEFFICIENTS
        reference = _get_rationals(key, "ReferenceBlackWhite")
        convert = partial(photometric.convert_ycbcr, coefficients=coefficients, reference=reference)
        return photometric.convert_to_rgb(series, convert)
    if key.photometric == PHOTOMETRIC.SEPARATED and sample_count == 4:
        return photometric.convert_to_rgb(series, photometric.convert_cmyk)
    return series


def _split_axes(pages: Any) -> tuple[list[tuple[str, int]], list[tuple[str, int]], list[int]]:
    """Return the axes that count pages, a page's four axes, and the indices of those in use."""
    separate, _, height, width, contiguous = page_shape = pages.keyframe.shaped
    counts = range(len(pages.shape) + 1)
    count = next((n for n in counts if math.prod(pages.shape[n:]) == math.prod(page_shape)), None)
    if count is None:
        raise InputError(f"the pages do not add up to the declared shape {pages.shape}")
    sized = list(zip(pages.axes, pages.shape, strict=True))
    letters = [letter for letter, size in sized if size > 1]
    outer = [(letter, size) for letter, size in sized[:count] if size > 1]
    inner = iter(letters[len(outer) :])
    # A page of one pixel's width is a row of channels only if the writer said so.
    own = [
        (next(inner, letter) if size > 1 else letter, size)
        for letter, size in zip("SYXS", (separate, height, width, contiguous), strict=True)
    ]
    kept = [
        index
        for index, (letter, size) in enumerate(own)
        if size > 1 or (letter in "YX" and letter not in letters)
    ]
    return outer, own, kept


def _get_layout(page: Any) -> tuple[Any, ...]:
    return (page.parent.byteorder, page.shaped) if page.is_final else (page.chunks, page.shaped)


def _decode_segment(page: Any, data: bytes, index: int, is_packed_ycbcr: bool) -> NDArray[Any]:
    """Return a strip or tile as (y, x, sample)."""
    key = page.keyframe
    if not is_packed_ycbcr:
        tables = page.jpegtables
        return key.decode(data, index, jpegtables=tables, jpegheader=key.jpegheader)[0][0]
    # Each unit holds the luma of a block of pixels, then one Cb and one Cr.
    across, down = key.subsampling or (2, 2)
    unit_count = math.ceil((key.tilewidth or key.imagewidth) / across)
    decompressed = np.frombuffer(tifffile.TIFF.DECOMPRESSORS[key.compression](data), np.uint8)
    units = decompressed.reshape(-1, unit_count, across * down + 2)
    luma = units[..., :-2].reshape(-1, unit_count, down, across).swapaxes(1, 2)
    chroma = units[..., -2:].repeat(down, axis=0).repeat(across, axis=1)
    return np.dstack([luma.reshape(chroma.shape[:2]), chroma])


def _is_packed_ycbcr(page: Any) -> bool:
    """Return whether chroma is subsampled outside an image codec, which tifffile cannot decode."""
    return bool(
        page.photometric == PHOTOMETRIC.YCBCR
        and page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS
        and page.is_subsampled
        and (page.shaped[4], page.bitspersample, page.predictor) == (3, 8, 1)
    )


def _decodes_to_ycbcr(file: TiffHandle, page: Any) -> bool:
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        if not (page.parent.is_svs or page.photometric == PHOTOMETRIC.YCBCR):
            return False  # Bio-Formats writes RGB under the same number
        # The decoder takes a codestream for YCbCr only if its chroma is subsampled.
        offset = next(
            (a for a, n in zip(page.dataoffsets, page.databytecounts, strict=True) if n), 0
        )
        header = file.read(page, offset, _CODESTREAM_COMPONENTS.stop)
        components = header[_CODESTREAM_COMPONENTS]
        return header.startswith(_CODESTREAM_START) and {*components[1::3], *components[2::3]} == {
            1
        }
    if page.compression in _JPEG_COMPRESSIONS:
        return bool(page.photometric == PHOTOMETRIC.YCBCR and page.shaped[0] > 1)
    is_image_codec = page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS
    return bool(page.photometric == PHOTOMETRIC.YCBCR and not is_image_codec)


def _get_rationals(page: Any, tag: str) -> Sequence[float] | None:
    values = page.tags.valueof(tag)
    return [a / b for a, b in zip(values[::2], values[1::2], strict=True)] if values else None


def _get_palette(pages: Any) -> NDArray[np.uint8] | None:
    """Return the (n, 3) palette, unless indices are intensities.

    In an LSM, and in an image with several channels, a palette is only a display setting.
    """
    key = pages.keyframe
    if key.photometric != PHOTOMETRIC.PALETTE or key.colormap is None or pages.kind == "lsm":
        return None
    if key.samplesperpixel > 1 or "C" in pages.axes or key.dtype.kind not in "bu":
        return None
    colors = key.colormap.T  # 16 bits, but some writers store 8
    palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    return None if photometric.is_intensity_ramp(palette) else palette


def _get_white_level(page: Any) -> int | None:
    """Return the value from which min-is-white pixels are subtracted. Untagged means black."""
    is_tagged = "PhotometricInterpretation" in page.tags
    if page.photometric != PHOTOMETRIC.MINISWHITE or not is_tagged:
        return None
    return {"i": -1, "f": 1}.get(page.dtype.kind, 2**page.bitspersample - 1)


def _get_z_spacing(pages: Any) -> float | None:
    if "Z" not in pages.axes or pages.coord_units.get("Z", "micrometer") != "micrometer":
        return None
    return abs(float(pages.coord_scales.get("Z", 0))) or None
