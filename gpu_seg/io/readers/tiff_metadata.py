"""What each TIFF dialect says about its images: names, pixel sizes, and which are fields."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tifffile import RESUNIT

from gpu_seg.core.errors import InputError
from gpu_seg.io.filesets.containers import list_referenced_files
from gpu_seg.io.filesets.metamorph import get_metaseries_channel
from gpu_seg.io.names import format_well
from gpu_seg.io.units import get_micrometres

MAX_PIXEL_UM = 20.0  # 72 and 300 dpi are a screen's and a printer's, never a microscope's
MAX_PRINT_DPI = 9600
SCANNER_AUXILIARY_NAMES = {"thumbnail", "label", "macro", "map", "overview", "probability"}
"""tifffile's names for the other images of a slide scanner's file."""

_USER_NAMED_KINDS = ("ome", "shaped", "lsm", "stk", "scn")
_IMAGEJ_POSITION = re.compile(r"([czt]:\d+(/\d+)?[;,]? ?)+(- )?")


@dataclass(frozen=True)
class TiffImage:
    """An image that may be a field. `pages` is tifffile's series, or None with an `error`."""

    name: str
    pages: Any
    title: str = ""
    channels: tuple[str, ...] = ()
    pixel_size: tuple[float, float] | None = None
    well: str = ""
    site: str = ""
    absent_files: tuple[str, ...] = ()
    error: str = ""


def list_images(tiff: Any) -> list[TiffImage]:
    """Return the images of `tiff`, without those that its dialect marks as auxiliary."""
    kind = tiff.series[0].kind if tiff.series else ""
    if tiff.ome_metadata and kind not in ("mmstack", "ndtiff"):
        with suppress(ElementTree.ParseError):  # tifffile logs it, and reads the pages as they are
            if images := list(_list_ome_images(tiff)):
                return images
    _check_complete(tiff, kind)
    if kind == "scn":
        return list(_list_scn_images(tiff))
    images = [
        TiffImage(
            name=str(index),
            pages=pages,
            title=pages.name if kind == "shaped" else "",
            channels=_get_channel_names(tiff, pages),
            pixel_size=_get_metaseries_pixel_size(tiff) or _get_pixel_size(pages),
        )
        for index, pages in enumerate(tiff.series)
    ]
    return [image for image in images if not _is_auxiliary(image.pages)] or images


def _is_auxiliary(pages: Any) -> bool:
    is_named = pages.kind not in _USER_NAMED_KINDS
    return bool(
        (is_named and pages.name.casefold() in SCANNER_AUXILIARY_NAMES)
        or (pages.keyframe.is_reduced and pages.name != "Baseline")
    )


def _check_complete(tiff: Any, kind: str) -> None:
    """Refuse a file that tifffile would read as something other than what its header declares."""
    if tiff.is_imagej and kind in ("generic", "uniform"):
        declared = (tiff.imagej_metadata or {}).get("images", 1)
        if declared > len(tiff.pages):
            raise InputError(
                f"the file is truncated: its ImageJ header declares {declared} planes, and those "
                f"after plane {len(tiff.pages) - 1} are missing or incomplete"
            )
    if kind == "bif":
        for joint in re.findall(r"<TileJointInfo[^>]*>", _get_xmp(tiff.series[0].keyframe)):
            if re.search(r"Overlap[XY]=['\"]-?0*[1-9]", joint):
                raise InputError(
                    "unsupported format: the tiles of this BIF overlap, so nuclei would be counted "
                    "twice. Convert it to OME-TIFF or OME-Zarr"
                )


def _get_xmp(page: Any) -> str:
    value = page.tags.valueof("XMP", "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _list_ome_images(tiff: Any) -> Iterator[TiffImage]:
    """tifffile has no series for an `Image` without pixels, so the two lists are matched here."""
    root, directory = ElementTree.fromstring(tiff.ome_metadata), Path(tiff.filehandle.dirname)
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        raise InputError(f"its metadata file {binary_only.get('MetadataFile')} is missing")
    # Asking for a kind parses the file again, so it is done only where another kind came first.
    found = tiff.series if tiff.series and tiff.series[0].kind == "ome" else tiff.series(kind="ome")
    remaining = [pages for pages in found if pages.kind == "ome"][::-1]
    elements = root.findall("{*}Image/{*}Pixels/{*}TiffData/../..")
    wells, has_series = _get_ome_wells(root), bool(remaining)
    for index, element in enumerate(elements):
        well, site = wells.get(element.get("ID", ""), ("", ""))
        name, title = f"{well}_s{site}" if well else str(index), element.get("Name", "")
        foreign = list_referenced_files(element, root.get("UUID"))
        absent = tuple(file for file in foreign if not (directory / file).exists())
        is_absent = bool(absent) and len(absent) == len(list_referenced_files(element))
        if is_absent or not (remaining and _is_same_image(element, remaining[-1])):
            if absent or has_series:
                error = f"the pixels are missing: {', '.join(absent[:5]) or 'no page holds them'}"
                yield TiffImage(name, None, title, well=well, site=site, error=error)
            continue
        channels = tuple(
            channel.get("Name") or channel.get("Fluor") or ""
            for channel in element.iterfind(".//{*}Channel")
        )
        pages = remaining.pop()
        pixel_size = _get_ome_pixel_size(element) or _get_tagged_pixel_size(pages.keyframe)
        yield TiffImage(name, pages, title, channels, pixel_size, well, site, absent)


def _is_same_image(element: ElementTree.Element, pages: Any) -> bool:
    attributes = element.findall("{*}Pixels")[0].attrib
    size = pages.keyframe.imagelength, pages.keyframe.imagewidth
    return (element.get("Name") or pages.name) == pages.name and size == (
        int(attributes.get("SizeY", 0)),
        int(attributes.get("SizeX", 0)),
    )


def _get_ome_pixel_size(element: ElementTree.Element) -> tuple[float, float] | None:
    attributes = element.findall("{*}Pixels")[0].attrib
    y, x = (
        float(attributes.get(f"PhysicalSize{axis}") or 0)
        * (get_micrometres(attributes.get(f"PhysicalSize{axis}Unit", "um")) or 0)
        for axis in "YX"
    )
    return _select_plausible((y, x))


def _get_ome_wells(root: ElementTree.Element) -> dict[str, tuple[str, str]]:
    """Return the well and the site of each image of a plate, by the image's ID."""
    return {
        reference.get("ID", ""): (
            format_well(int(well.get("Row", 0)), int(well.get("Column", 0))),
            str(site),
        )
        for well in root.iterfind("{*}Plate/{*}Well")
        for site, reference in enumerate(well.iterfind("{*}WellSample/{*}ImageRef"), 1)
    }


def _list_scn_images(tiff: Any) -> Iterator[TiffImage]:
    """The macro image is the one whose view, in nanometres, is the whole collection."""
    collections = ElementTree.fromstring(tiff.scn_metadata).iterfind("{*}collection")
    elements = [
        (collection, image)
        for collection in collections
        for image in collection.iterfind("{*}image/{*}pixels/{*}dimension/../..")
    ]
    for index, ((collection, image), pages) in enumerate(zip(elements, tiff.series, strict=True)):
        view = next((view.attrib for view in image.iterfind("{*}view")), {})
        is_macro = all(
            view.get(f"size{axis}", "") == collection.get(f"size{axis}")
            and not int(view.get(f"offset{axis}", 0))
            for axis in "YX"
        )
        if is_macro and len(elements) > 1:
            continue
        y = float(view.get("sizeY", 0)) / 1e3 / pages.keyframe.imagelength
        x = float(view.get("sizeX", 0)) / 1e3 / pages.keyframe.imagewidth
        channels = image.iterfind(".//{*}channelSettings/{*}channel")
        yield TiffImage(
            name=str(index),
            pages=pages,
            title=pages.name,
            channels=tuple(channel.get("name", "") for channel in channels),
            pixel_size=_select_plausible((y, x)) or _get_pixel_size(pages),
        )


def _get_channel_names(tiff: Any, pages: Any) -> tuple[str, ...]:
    if pages.kind == "qpi" and "C" in pages.axes:
        descriptions = (page.aspage().description.partition("?>")[2] for page in pages)
        return tuple(ElementTree.fromstring(each).findtext("Name", "") for each in descriptions)
    if pages.kind == "lsm":
        return tuple((tiff.lsm_metadata.get("ChannelColors") or {}).get("ColorNames", ()))
    if pages.kind in ("mmstack", "ndtiff"):
        return tuple(map(str, tiff.micromanager_metadata["Summary"].get("ChNames", ())))
    if pages.kind == "stk":
        return (str(pages.name),)
    if tiff.is_metaseries:
        return (get_metaseries_channel(tiff),)
    labels = (tiff.imagej_metadata or {}).get("Labels", ())
    channel_count = dict(zip(pages.axes, pages.shape, strict=True)).get("C", 1)
    return _parse_imagej_labels([labels] if isinstance(labels, str) else labels, channel_count)


def _parse_imagej_labels(labels: list[Any], channel_count: int) -> tuple[str, ...]:
    """ImageJ labels every plane, channels first. A label may be a position and a file name."""
    lines = [str(label).partition("\n")[0] for label in labels]
    names = [_IMAGEJ_POSITION.sub("", line, count=1) for line in lines]
    first = names[:channel_count]
    if names != lines and (channel_count == 1 or len(set(first)) < channel_count):
        return ()
    return () if channel_count == 1 and len(set(names)) > 1 else tuple(first)


def _get_metaseries_pixel_size(tiff: Any) -> tuple[float, float] | None:
    plane = tiff.metaseries_metadata.get("PlaneInfo", {}) if tiff.is_metaseries else {}
    factor = get_micrometres(plane.get("spatial-calibration-units"))
    if not (factor and plane.get("spatial-calibration-state")):
        return None
    y, x = (float(plane.get(f"spatial-calibration-{axis}", 0)) * factor for axis in "yx")
    return _select_plausible((y, x))


def _get_pixel_size(pages: Any) -> tuple[float, float] | None:
    """Return micrometres along y and x, from the dialect's metadata or the resolution tags."""
    if pages.kind in ("generic", "uniform") or not pages.mpp:
        return _get_tagged_pixel_size(pages.keyframe)
    x, y = map(float, pages.mpp)
    # tifffile falls back on the resolution tags too.
    is_tagged = math.isclose(
        x * pages.keyframe.get_resolution(RESUNIT.MICROMETER)[0], 1, rel_tol=1e-6
    )
    is_tagged &= pages.keyframe.resolutionunit != RESUNIT.NONE
    return None if is_tagged and _is_print_resolution(x) else _select_plausible((y, x))


def _get_tagged_pixel_size(page: Any) -> tuple[float, float] | None:
    if page.resolutionunit == RESUNIT.NONE:
        return None
    across, down = page.get_resolution(RESUNIT.MICROMETER)
    if min(across, down) <= 0 or _is_print_resolution(1 / across):
        return None
    return _select_plausible((1 / down, 1 / across))


def _is_print_resolution(pixel_size: float) -> bool:
    """Figures are saved at round numbers of dots per inch, which say nothing of the specimen."""
    dpi = 25_400 / pixel_size
    is_round = any(abs(dpi - round(dpi / step) * step) < 0.5 for step in (100, 360))
    return is_round and dpi < MAX_PRINT_DPI + 1


def _select_plausible(size: tuple[float, float]) -> tuple[float, float] | None:
    return size if 0 < min(size) <= max(size) < MAX_PIXEL_UM else None
