"""TIFF and its dialects, through tifffile: OME, ImageJ, SVS, NDPI, QPTIFF, SCN, LSM and STK."""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.filesets.containers import list_referenced_files
from gpu_seg.io.names import format_names
from gpu_seg.io.readers.auxiliary import drop_auxiliary_images
from gpu_seg.io.readers.tiff_metadata import TiffImage, list_images
from gpu_seg.io.readers.tiff_pages import TiffHandle, create_series
from gpu_seg.io.series import Region, Series

CUCIM_CHUNK_PX = 1024


def open_series(location: str) -> list[Series]:
    """`location` is a TIFF, or the companion file of an OME-TIFF set."""
    is_companion = location.lower().endswith(".ome")
    file = _open_companion(Path(location)) if is_companion else TiffHandle(location)
    file.check_last_page()
    images = list_images(file.tiff)
    titles = [image.title for image in images]
    return drop_auxiliary_images([_create_series(file, image) for image in images], titles)


def _open_companion(path: Path) -> TiffHandle:
    """tifffile reads the set through any one member, given the companion's metadata."""
    root = ElementTree.fromstring(path.read_bytes())
    if not (names := list_referenced_files(root)):
        raise InputError("the companion file names no TIFF file")
    for name in names:
        if (path.parent / name).is_file():
            return TiffHandle(str(path.parent / name), ElementTree.tostring(root, "unicode"))
    raise InputError(f"the files that hold the pixels are missing: {format_names(names)}")


def _create_series(file: TiffHandle, image: TiffImage) -> Series:
    try:
        if image.error:
            raise InputError(image.error)
        return create_series(file, image)
    except InputError as error:
        return Series.from_error(image.name, str(error), image.well, image.site)


def through_cucim(location: str, series: list[Series]) -> list[Series]:
    """Hand an RGB slide of Aperio's to cuCIM, where it decodes the same pixels as tifffile.

    cuCIM turns grey images into 8-bit colour, picks its reader by a lower-case suffix, and
    fills absent tiles with 255.
    """
    if not (location.endswith(".svs") and series[0].axes == "YXS" and find_spec("cucim")):
        return series
    with tifffile.TiffFile(location) as tiff:
        if not (tiff.is_svs and all(tiff.pages.first.databytecounts)):
            return series
    slide = import_module("cucim").CuImage(location)

    def decode(region: Region) -> NDArray[Any]:
        rows, columns, _ = region
        size = columns.stop - columns.start, rows.stop - rows.start
        return np.asarray(slide.read_region(location=(columns.start, rows.start), size=size))

    return [replace(series[0], chunks=(CUCIM_CHUNK_PX, CUCIM_CHUNK_PX, 3), decode=decode)]
