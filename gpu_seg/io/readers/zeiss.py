"""CZI, through czifile. Each scene is a series, and a mosaic is read as one image."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import czifile
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.series import Region, Series, format_coordinates

MAX_CHUNK_SIZES = {"Y": 2048, "X": 2048, "S": 4}


def open_series(location: str) -> list[Series]:
    file = czifile.CziFile(location)
    lock = threading.Lock()

    def read_chunk(image: Any, region: Region) -> NDArray[Any]:
        spans = dict(zip(image.dims, region, strict=True))
        starts = dict(zip(image.dims, image.start, strict=True))
        plane = {axis: starts[axis] + spans[axis].start for axis in spans if axis not in "YXS"}
        left, top, _, _ = image.bbox
        y, x = spans["Y"], spans["X"]
        box = left + x.start, top + y.start, x.stop - x.start, y.stop - y.start
        shape = [span.stop - span.start for span in region]
        try:
            with lock:
                return np.reshape(image(roi=box, **plane).asarray(fillvalue=0), shape)
        except ValueError as error:
            if str(error) == "roi matches no subblocks":
                return np.zeros(shape, image.dtype)  # a mosaic omits what was not scanned
            if str(error) == "selection matches no subblocks":
                coordinates = format_coordinates("".join(plane), list(plane.values()))
                raise InputError(f"the plane at {coordinates} is missing from the file") from None
            raise

    weakref.finalize(read_chunk, file.close)
    _check_single_file(file, Path(location))
    names = _get_scene_names(file)
    return [
        _create_series(image, read_chunk, *names.get(index, (str(index), "", "")))
        for index, image in file.scenes.items()
    ]


def _check_single_file(file: Any, path: Path) -> None:
    """czifile omits the subblocks of other parts, which would then read as zeros."""
    parts = {file.header.file_part}
    if file.header.directory_position:
        directory = czifile.CziSegment(file, file.header.directory_position).data()
        parts |= {entry.file_part for entry in getattr(directory, "entries", ())}
    if parts == {0}:
        return
    advice = "a CZI in several files is unsupported: save it from ZEN as one file"
    if file.header.file_part:
        raise InputError(f"the file is part {file.header.file_part} of a CZI, and {advice}")
    names = ", ".join(f"{path.stem}({part}){path.suffix}" for part in sorted(parts - {0}))
    raise InputError(
        f"pixels are missing from the file. They are in its parts {names}, and {advice}"
    )


def _get_scene_names(file: Any) -> dict[int, tuple[str, str, str]]:
    """Return each scene's name, well and site, by its index."""
    root, names = file.xml_element, {}
    sites: Counter[str] = Counter()
    for scene in () if root is None else root.iterfind(".//Dimensions/S/Scenes/Scene[@Index]"):
        shape, name = scene.find("Shape"), scene.get("Name", "")
        well = (shape is not None and shape.get("Name")) or scene.findtext("ArrayName") or ""
        sites[well] += 1
        site = (name or str(sites[well])) if well else ""
        name = f"{well}_{site}" if well and well != name else name
        names[int(scene.get("Index"))] = name or scene.get("Index"), well, site
    return names


def _create_series(
    image: Any, read_chunk: Callable[[Any, Region], NDArray[Any]], name: str, well: str, site: str
) -> Series:
    return Series(
        name=name,
        axes="".join(image.dims),
        shape=image.shape,
        dtype=image.dtype,
        chunks=tuple(min(MAX_CHUNK_SIZES.get(a, 1), size) for a, size in image.sizes.items()),
        decode=partial(read_chunk, image),
        channels=tuple(image.channels),
        is_rgb="S" in image.dims,
        pixel_size=image.mpp and (image.mpp[1], image.mpp[0]),
        z_spacing=abs(image.coord_scales.get("Z", 0)) * 1e6 or None,
        well=well,
        site=site,
    )
