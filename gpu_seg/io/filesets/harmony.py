"""Exports of Harmony, from an Operetta or Opera Phenix: `r01c01f01p01-ch1sk1fk1fl1.tiff`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from gpu_seg.io.filesets.grouping import Acquisition, FieldKey, Plane
from gpu_seg.io.names import format_well
from gpu_seg.io.units import get_micrometres

INDEX_FILES = ("Index.idx.xml", "Index.xml", "Index.ref.xml")

_FILE_NAME = re.compile(
    r"r(?P<row>\d\d)c(?P<column>\d\d)f(?P<site>\d+)p(?P<z>\d+)-ch(?P<channel>\d+)"
    r"(?:sk|t)(?P<time>\d+)(?:fk\d+fl\d+)?\.tiff?",
    re.IGNORECASE,
)
_WELL_DIRECTORY = re.compile(r"r\d\dc\d\d")


def find_acquisitions(paths: Sequence[Path]) -> list[Acquisition]:
    acquisitions: dict[Path, Acquisition] = {}
    for path in paths:
        if match := _FILE_NAME.fullmatch(path.name):
            directory = path.parents[bool(_WELL_DIRECTORY.fullmatch(path.parent.name))]
            if directory not in acquisitions:
                acquisitions[directory] = Acquisition(directory, is_uniform=True)
            acquisitions[directory].planes.append(_parse_name(str(path), match, directory))
    for directory, acquisition in acquisitions.items():
        candidates = (root / name for root in (directory, directory.parent) for name in INDEX_FILES)
        if index := next(filter(Path.is_file, candidates), None):
            acquisition.metadata_files = (str(index),)
            with suppress(ElementTree.ParseError):  # a cut index still describes its first images
                _read_index(index, acquisition)
            names = acquisition.channel_names
            acquisition.channel_names = {key: names[key] for key in sorted(names, key=int)}
    return list(acquisitions.values())


def _parse_name(path: str, match: re.Match[str], directory: Path) -> Plane:
    # Harmony writes to "<plate>__<date>-Measurement 1/Images".
    measurement = directory.parent.name if directory.name.lower() == "images" else directory.name
    well = format_well(int(match["row"]) - 1, int(match["column"]) - 1)
    site = str(int(match["site"]))
    name = f"{measurement.partition('__')[0]}_{well}_s{site}"
    key = FieldKey(name, well, site, int(match["time"]))
    return Plane(path, key, str(int(match["channel"])), int(match["z"]))


def _read_index(path: Path, acquisition: Acquisition) -> None:
    """Channels are described in each `Image` element up to Harmony 5, and in `Entry` after it."""
    listed = {Path(plane.path).name for plane in acquisition.planes}
    z_positions: dict[str, float] = {}
    for _, element in ElementTree.iterparse(path):
        if element.tag.rpartition("}")[2] not in ("Image", "Entry"):
            continue
        children = {child.tag.rpartition("}")[2]: child for child in element}
        texts = {tag: (child.text or "").strip() for tag, child in children.items()}
        channel = element.get("ChannelID") or texts.get("ChannelID", "")
        if texts.get("ChannelName") and channel.isdecimal():
            acquisition.channel_names.setdefault(str(int(channel)), texts["ChannelName"])
        if not acquisition.pixel_size:
            y, x = (_get_length(children.get(f"ImageResolution{axis}")) for axis in "YX")
            acquisition.pixel_size = (y, x) if y and x else None
        plane = texts.get("PlaneID", "")
        if plane not in z_positions and (z := _get_length(children.get("PositionZ"))) is not None:
            z_positions[plane] = z
        url = texts.get("URL", "").replace("\\", "/")
        name = url.rpartition("/")[2]
        is_absent = name not in listed and not (acquisition.directory / url).exists()
        if is_absent and (match := _FILE_NAME.fullmatch(name)):
            acquisition.absent.append(_parse_name(url, match, acquisition.directory))
        element.clear()
    if {"1", "2"} <= z_positions.keys():
        acquisition.z_spacing = abs(z_positions["2"] - z_positions["1"]) or None


def _get_length(element: ElementTree.Element | None) -> float | None:
    """Return the element's value in micrometres."""
    if element is None or not (factor := get_micrometres(element.get("Unit", "m"))):
        return None
    try:
        return float(f"{float(element.text or '') * factor:.12g}")
    except ValueError:
        return None
