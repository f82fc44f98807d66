"""Imaris 5.5, which is HDF5, through h5py."""

import math
import weakref
from functools import cache
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (it registers LZ4, which Imaris 9 and later may use)
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.series import Region, Series
from gpu_seg.io.units import get_micrometres

FULL_RESOLUTION = "DataSet/ResolutionLevel 0"
MIN_READ_PX = 512


def open_series(location: str) -> list[Series]:
    """Datasets are padded to whole chunks, so the image's size comes from attributes."""
    file = h5py.File(location, "r", rdcc_nbytes=0)
    if f"{FULL_RESOLUTION}/TimePoint 0/Channel 0/Data" not in file:
        file.close()
        raise InputError(f"unsupported format: an HDF5 file without Imaris's {FULL_RESOLUTION}")
    level = file[FULL_RESOLUTION]

    @cache
    def get_dataset(time: int, channel: int) -> Any:
        if (name := f"TimePoint {time}/Channel {channel}/Data") not in level:
            raise InputError(f"channel {channel} of time point {time} is missing from the file")
        return level[name]

    def decode(region: Region) -> NDArray[Any]:
        return np.asarray(get_dataset(region[0].start, region[1].start)[region[2:]])[None, None]

    def count_missing_chunks(region: Region) -> tuple[int, int]:
        """HDF5 counts the chunks of a whole dataset only."""
        dataset = get_dataset(region[0].start, region[1].start)
        if dataset.chunks is None:
            return 0, 1
        total = math.prod(math.ceil(n / c) for n, c in zip(size, dataset.chunks, strict=True))
        return max(total - dataset.id.get_num_chunks(), 0), total

    weakref.finalize(decode, file.close)
    first, info = get_dataset(0, 0), file.get("DataSetInfo/Image")
    size = [
        int(_get_text(first.parent, f"ImageSize{axis}") or _get_text(info, axis) or padded)
        for axis, padded in zip("ZYX", first.shape, strict=True)
    ]
    depth, *plane = first.chunks or (1, MIN_READ_PX, size[2])
    chunks = depth, *(side * math.ceil(MIN_READ_PX / side) for side in plane)
    z, y, x = (_get_spacing(info, 2 - axis, count) for axis, count in enumerate(size))
    channel_count = _count_members(level["TimePoint 0"], "Channel")
    names = (_get_text(file.get(f"DataSetInfo/Channel {n}"), "Name") for n in range(channel_count))
    series = Series(
        name="0",
        axes="TCZYX",
        shape=(_count_members(level, "TimePoint"), channel_count, *size),
        dtype=first.dtype,
        chunks=(1, 1, *map(min, chunks, size)),
        decode=decode,
        channels=tuple("" if name == "(name not specified)" else name for name in names),
        pixel_size=(y, x) if y and x else None,
        z_spacing=z,
        count_missing_chunks=count_missing_chunks,
    )
    return [series]


def _get_text(group: Any, name: str) -> str:
    """Imaris stores an attribute as an array of single characters."""
    value = b"" if group is None else group.attrs.get(name, b"")
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        value = value.tobytes()
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode().strip("\0 ")
    except UnicodeDecodeError:
        return value.decode("latin-1").strip("\0 ")


def _get_spacing(info: Any, dimension: int, pixel_count: int) -> float | None:
    """Return micrometres for each pixel. Dimension 0 is x, and extents are outer pixel edges."""
    low, high = (_get_text(info, f"Ext{end}{dimension}") for end in ("Min", "Max"))
    factor = get_micrometres(_get_text(info, "Unit") or "um")
    return abs(float(high) - float(low)) * factor / pixel_count if low and high and factor else None


def _count_members(group: Any, prefix: str) -> int:
    return 1 + max(int(name.split()[-1]) for name in group if name.startswith(f"{prefix} "))
