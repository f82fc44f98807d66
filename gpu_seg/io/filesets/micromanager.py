"""Micro-Manager's separate image files, in a directory for each position with `metadata.txt`."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpu_seg.io.filesets.grouping import Acquisition, FieldKey, Plane

METADATA_FILE = "metadata.txt"
AUXILIARY_FILES = ("display_and_comments.txt", "DisplaySettings.json", "comments.txt")

_VERSION_1_NAME = re.compile(r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3,})\.tiff?")
_VERSION_2_NAME = re.compile(
    r"img_channel(?P<channel>\d+)_position(?P<position>\d+)_time(?P<time>\d+)_z(?P<z>\d+)\.tiff?"
)
_PLATE_POSITION = re.compile(r"(?P<well>[A-Z]{1,2}\d{1,2})-Site_(?P<site>\d+)")


def find_acquisitions(paths: Sequence[Path]) -> list[Acquisition]:
    planes = defaultdict(list)
    for path in paths:
        if plane := _parse_name(path):
            planes[path.parent].append(plane)
    acquisitions = [Acquisition(directory, found) for directory, found in planes.items()]
    for acquisition in acquisitions:
        roots = acquisition.directory, acquisition.directory.parent
        acquisition.auxiliary = [str(root / name) for root in roots for name in AUXILIARY_FILES]
        if (path := acquisition.directory / METADATA_FILE).is_file():
            _read_metadata(path, acquisition)
    return acquisitions


def _parse_name(path: Path) -> Plane | None:
    match = _VERSION_2_NAME.fullmatch(path.name) or _VERSION_1_NAME.fullmatch(path.name)
    if not match:
        return None
    name, channel = path.parent.name, match["channel"]
    position = _PLATE_POSITION.fullmatch(name)
    well, site = position.groups() if position else ("", "")
    specimen = str(path.parent.with_name(well)) if well else ""
    if match.re is _VERSION_2_NAME:
        channel, site = str(int(channel)), site or str(int(match["position"]))
    return Plane(
        str(path),
        FieldKey(name, well, site, int(match["time"]), specimen),
        channel,
        int(match["z"]),
    )


def _read_metadata(path: Path, acquisition: Acquisition) -> None:
    """The file is JSON, but an aborted acquisition leaves it unterminated, so keys are searched."""
    text = path.read_text(encoding="utf-8", errors="replace")
    acquisition.metadata_files = (str(path),)
    names = _find_value(text, "ChNames")
    if isinstance(names, list):
        is_numbered = _VERSION_2_NAME.fullmatch(Path(acquisition.planes[0].path).name)
        acquisition.channel_names = {
            str(index if is_numbered else name): str(name) for index, name in enumerate(names)
        }
    size = _find_length(text, "PixelSize_um") or _find_length(text, "PixelSizeUm")
    acquisition.pixel_size = (size, size) if size else None
    acquisition.z_spacing = _find_length(text, "z-step_um")
    on_disk = {entry.name for entry in acquisition.directory.iterdir()}
    listed = set(re.findall(r'"FileName"\s*:\s*"(?:[^"]*/)?([^"/]+)"', text))
    absent = (_parse_name(acquisition.directory / name) for name in sorted(listed - on_disk))
    acquisition.absent = list(filter(None, absent))


def _find_value(text: str, key: str) -> Any:
    match = re.search(rf'"{key}"\s*:\s*', text)
    try:
        return json.JSONDecoder().raw_decode(text, match.end())[0] if match else None
    except ValueError:
        return None


def _find_length(text: str, key: str) -> float | None:
    try:
        return abs(float(_find_value(text, key))) or None
    except (TypeError, ValueError):
        return None
