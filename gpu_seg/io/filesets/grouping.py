"""From the files of an acquisition, each with its coordinates, to a set of files for each field."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gpu_seg.io.names import format_names


class ChannelFiles(NamedTuple):
    """The files of one channel, in z order."""

    name: str
    """From the acquisition's metadata or the file name. If empty, the file's own is used."""
    default_name: str
    """For a channel that has no other name."""
    z_indices: tuple[int, ...]
    paths: tuple[str, ...]


@dataclass(frozen=True)
class FileSet:
    """The files of one field. Lengths are in micrometres.

    `specimen` is the same for the fields of one well. `is_uniform` says that every file is a
    plane of one size and type, so that one header describes the set. `error` says why the set
    cannot be read.
    """

    name: str
    channels: tuple[ChannelFiles, ...]
    metadata_files: tuple[str, ...] = ()
    pixel_size: tuple[float, float] | None = None
    z_spacing: float | None = None
    well: str = ""
    site: str = ""
    specimen: str = ""
    is_uniform: bool = False
    error: str = ""

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(path for channel in self.channels for path in channel.paths)

    @property
    def image_count(self) -> int:
        return sum(len(channel.paths) for channel in self.channels)

    @property
    def members(self) -> tuple[str, ...]:
        return self.images + self.metadata_files


class FieldKey(NamedTuple):
    name: str
    well: str = ""
    site: str = ""
    time: int = 0
    specimen: str = ""
    """What the field shares with the other sites of its well, if that is more than `well`."""


class Plane(NamedTuple):
    """One file, and its coordinates."""

    path: str
    field: FieldKey
    channel: str
    z: int


@dataclass
class Acquisition:
    """The files that one run of an instrument wrote, or that match a pattern in one directory.

    Attributes
    ----------
    absent
        Planes that the metadata lists, and that are not on disk.
    channel_names
        By `Plane.channel`, in the order of acquisition.
    channel_prefix
        Goes before a channel's number, which could otherwise be taken for its index.
    has_regular_stacks
        Whether a channel has the same z planes in every field.
    """

    directory: Path
    planes: list[Plane] = field(default_factory=list)
    absent: list[Plane] = field(default_factory=list)
    auxiliary: list[str] = field(default_factory=list)
    metadata_files: tuple[str, ...] = ()
    channel_names: dict[str, str] = field(default_factory=dict)
    channel_prefix: str = "ch"
    pixel_size: tuple[float, float] | None = None
    z_spacing: float | None = None
    has_regular_stacks: bool = True
    is_uniform: bool = False

    def split_into_fields(self) -> Iterator[FileSet]:
        fields: dict[FieldKey, dict[str, list[Plane]]] = defaultdict(lambda: defaultdict(list))
        z_by_channel: dict[str, set[int]] = defaultdict(set)
        absent: dict[FieldKey, list[str]] = defaultdict(list)
        for plane in sorted(self.planes, key=lambda plane: plane.z):
            fields[plane.field][plane.channel].append(plane)
            z_by_channel[plane.channel].add(plane.z)
        for plane in self.absent:
            absent[plane.field].append(Path(plane.path).name)
        unlisted = sorted(z_by_channel.keys() - self.channel_names.keys(), key=_get_natural_key)
        order = [*self.channel_names, *unlisted]
        channel_sets = {frozenset(channels) for channels in fields.values()}
        has_time_points = len({key.time for key in fields}) > 1
        for key, channels in fields.items():
            missing = absent[key] or self._find_missing(channels, channel_sets, z_by_channel)
            yield FileSet(
                name=f"{key.name}_t{key.time}" if has_time_points else key.name,
                channels=tuple(
                    self._describe_channel(channel, channels[channel], len(channels))
                    for channel in order
                    if channel in channels
                ),
                metadata_files=self.metadata_files,
                pixel_size=self.pixel_size,
                z_spacing=self.z_spacing,
                well=key.well,
                site=key.site,
                specimen=str(self.directory / (key.specimen or key.well or key.name)),
                is_uniform=self.is_uniform,
                error=_find_duplicate(channels) or _describe_missing(missing),
            )

    def _describe_channel(self, channel: str, planes: list[Plane], count: int) -> ChannelFiles:
        name = self.channel_names.get(channel, "" if channel.isdecimal() else channel)
        resembles_index = channel.isdecimal() and int(channel) <= max(count, 9)
        default_name = f"{self.channel_prefix}{channel}" if resembles_index else channel
        z_indices, paths = zip(*((plane.z, plane.path) for plane in planes), strict=True)
        return ChannelFiles(name, default_name if count > 1 else "", z_indices, paths)

    def _find_missing(
        self,
        channels: dict[str, list[Plane]],
        channel_sets: set[frozenset[str]],
        z_by_channel: dict[str, set[int]],
    ) -> list[str]:
        """Name the channels that other fields have, and the planes that leave a gap in a stack."""
        supersets = (other - channels.keys() for other in channel_sets if other >= channels.keys())
        missing = [f"channel {name}" for name in sorted(frozenset[str]().union(*supersets))]
        every_z = set[int]().union(*z_by_channel.values())
        is_consecutive = self.has_regular_stacks or any(z + 1 in every_z for z in every_z)
        for channel, planes in channels.items():
            span = range(planes[0].z, planes[-1].z + 1)
            expected = {z for z in every_z if z in span}
            if is_consecutive and len(span) <= 4 * len(every_z):
                expected.update(span)
            if self.has_regular_stacks:
                expected |= z_by_channel[channel]
            suffix = f" of channel {channel}" if channel else ""
            missing += [f"z {z}{suffix}" for z in sorted(expected - {p.z for p in planes})]
        return missing


def _find_duplicate(channels: dict[str, list[Plane]]) -> str:
    for planes in channels.values():
        for first, second in pairwise(planes):
            if first.z == second.z:
                return f"{first.path} and {second.path} are the same channel and z of one field"
    return ""


def _describe_missing(names: list[str]) -> str:
    return f"files of this field are missing: {format_names(names)}" if names else ""


def _get_natural_key(text: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", text)]
