"""MetaXpress plates from an ImageXpress, and MetaMorph's `.nd` acquisitions."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tifffile

from gpu_seg.io.filesets.grouping import Acquisition, FieldKey, Plane

PROJECTION_Z = 0  # ZStep_0 holds projections, and planes count from ZStep_1

_PLATE_FILE = re.compile(
    r"(?P<plate>.+)_(?P<well>[A-Z]{1,2}\d\d)(?:_s(?P<site>\d+))?(?:_w(?P<channel>\d\d??))?"
    r"(?:_z(?P<z>\d+))?(?P<thumbnail>_[Tt]humb)?"
    r"(?P<guid>_?[\dA-Fa-f]{8}(?:-[\dA-Fa-f]{4}){3}-[\dA-Fa-f]{12})?"
    r"(?P<late_thumbnail>_[Tt]humb)?\.(?i:tiff?)"
)
_ND_FILE = re.compile(
    r"(?:_w(?P<channel>\d)(?P<name>.*?))?(?P<thumbnail>_thumb)?(?:_s(?P<site>\d+))?"
    r"(?:_t(?P<time>\d+))?\.(?:tiff?|stk)",
    re.IGNORECASE,
)


def find_plates(paths: Sequence[Path]) -> list[Acquisition]:
    """Recognise `[TimePoint_1/][ZStep_1/]Plate_E07_s1_w1<GUID>.tif` and its thumbnails."""
    plates: dict[tuple[Path, str], Acquisition] = {}
    for path in paths:
        if not (match := _PLATE_FILE.fullmatch(path.name)):
            continue
        directory, z = _strip_directory(path.parent, "ZStep_")
        directory, time = _strip_directory(directory, "TimePoint_")
        if (directory, match["plate"]) not in plates:
            plates[directory, match["plate"]] = Acquisition(
                directory / match["plate"], channel_prefix="w"
            )
        plate = plates[directory, match["plate"]]
        if match["thumbnail"] or match["late_thumbnail"]:
            plate.auxiliary.append(str(path))
        elif match["channel"] or match["guid"] or match["z"] or z is not None:
            site = str(int(match["site"])) if match["site"] else ""
            name = f"{match['plate']}_{match['well']}" + (f"_s{site}" if site else "")
            key = FieldKey(name, match["well"], site, time or 0)
            index = int(match["z"]) + 1 if match["z"] else PROJECTION_Z - 1 if z is None else z
            plate.planes.append(Plane(str(path), key, match["channel"] or "", index))
    acquisitions = []
    for (directory, name), plate in plates.items():
        plate.auxiliary += [str(directory / f"{name}.{suffix}") for suffix in ("HTD", "htd")]
        acquisitions += _drop_projections(plate)
    for acquisition in acquisitions:
        _read_channel_names(acquisition)
    return acquisitions


def find_nd_acquisitions(paths: Sequence[Path]) -> list[Acquisition]:
    """Recognise `base_w1DAPI_s1_t1.tif` or `.stk` beside `base.nd`."""
    acquisitions = {
        path.with_suffix(""): Acquisition(path.with_suffix(""), auxiliary=[str(path)])
        for path in paths
        if path.suffix.lower() == ".nd"
    }
    for path in paths if acquisitions else ():
        # The longest base name comes first, since "cell" is a prefix of "cell_w2".
        for separator in reversed(list(re.finditer("_", path.name))):
            base, rest = path.name[: separator.start()], path.name[separator.start() :]
            acquisition, match = acquisitions.get(path.parent / base), _ND_FILE.fullmatch(rest)
            if acquisition and match:
                _add_nd_file(acquisition, path, match)
                break
    for acquisition in acquisitions.values():
        acquisition.channel_names = dict(sorted(acquisition.channel_names.items()))
    return [acquisition for acquisition in acquisitions.values() if acquisition.planes]


def _add_nd_file(acquisition: Acquisition, path: Path, match: re.Match[str]) -> None:
    if match["thumbnail"]:
        acquisition.auxiliary.append(str(path))
        return
    site, channel = match["site"] or "", match["channel"] or ""
    name = acquisition.directory.name + (f"_s{site}" if site else "")
    key = FieldKey(name, site=site, time=int(match["time"] or 0))
    acquisition.planes.append(Plane(str(path), key, channel, 0))
    acquisition.channel_names[channel] = match["name"] or ""


def get_metaseries_channel(tiff: Any) -> str:
    """Return the name of the channel in an open MetaSeries TIFF."""
    plane = tiff.metaseries_metadata.get("PlaneInfo", {})
    return str(plane.get("_IllumSetting_") or plane.get("image-name", ""))


def _read_channel_names(plate: Acquisition) -> None:
    """One protocol acquires a whole plate, so one file of each channel stands for the others."""
    examples = {plane.channel: plane.path for plane in plate.planes}
    names, layouts = {}, set()
    with suppress(Exception):  # each field then reads its own files, and names any damage
        for channel in sorted(examples, key=lambda number: int(number or 0)):
            with tifffile.TiffFile(examples[channel]) as tiff:
                if not tiff.is_metaseries or tiff.pages.is_multipage:
                    return
                names[channel] = get_metaseries_channel(tiff)
                layouts.add((tiff.pages.first.shape, tiff.pages.first.dtype))
        if len(layouts) == 1 and len(set(names.values())) == len(names):
            plate.channel_names, plate.is_uniform = names, True


def _strip_directory(directory: Path, prefix: str) -> tuple[Path, int | None]:
    number = directory.name.removeprefix(prefix)
    if number != directory.name and number.isdecimal():
        return directory.parent, int(number)
    return directory, None


def _drop_projections(plate: Acquisition) -> list[Acquisition]:
    """Keep a projection, from ZStep_0 or else its parent, only if its channel has no planes.

    Return the fields that have planes, and apart from them those that have only projections.
    """
    top_z: dict[tuple[FieldKey, str], int] = {}
    for _, field, channel, z in plate.planes:
        top_z[field, channel] = max(z, top_z.get((field, channel), z))
    stacked = {field for (field, _), z in top_z.items() if z > PROJECTION_Z}
    with_planes, projected = replace(plate, planes=[]), replace(plate, planes=[])
    for plane in plate.planes:
        if plane.z <= PROJECTION_Z and plane.z < top_z[plane.field, plane.channel]:
            plate.auxiliary.append(plane.path)
        else:
            acquisition = with_planes if plane.field in stacked else projected
            acquisition.planes.append(plane._replace(z=max(plane.z, PROJECTION_Z)))
    return [with_planes, projected]
