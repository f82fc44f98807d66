"""The files of one field, joined into one series along channels and z."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.filesets import ChannelFiles, FileSet
from gpu_seg.io.readers import open_series
from gpu_seg.io.series import Region, Series

MAX_OPEN_MEMBERS = 4
MIN_CHUNK_PIXELS = 2**21  # large chunks keep the cost of reopening a member small


def open_file_set(file_set: FileSet) -> list[Series]:
    """Return the set as one series. At most the first file of each channel is opened now.

    A channel with fewer planes than the others repeats its nearest one, which leaves its maximum
    projection unchanged. An RGB file that holds one channel gives its brightest sample.
    """
    if file_set.error:
        raise InputError(file_set.error)
    if file_set.image_count == 1:
        return [_annotate(series, file_set) for series in open_series(file_set.images[0])]
    open_member = lru_cache(MAX_OPEN_MEMBERS)(_open_member)
    examples = (file_set.channels[0] if file_set.is_uniform else c for c in file_set.channels)
    heads = [_get_header(open_member(channel.paths[0])) for channel in examples]
    joined = "CSZ" if len(heads) > 1 else "Z"
    sizes = _get_common_sizes(heads[0], joined)
    for channel, head in zip(file_set.channels, heads, strict=True):
        _check_member(channel.paths[0], head, joined, sizes, file_set)
        if len(channel.paths) > 1 and head.sizes.get("Z", 1) > 1:
            raise InputError(f"{channel.paths[0]} is one z plane of its set, but holds a z-stack")
    stacks = _align_stacks(file_set.channels, heads)
    outer = {"C": len(stacks), "Z": len(stacks[0])}
    outer = {axis: size for axis, size in outer.items() if size > 1}
    dtype = np.result_type(*(head.dtype for head in heads))

    def decode(region: Region) -> NDArray[Any]:
        starts = {axis: span.start for axis, span in zip(outer, region, strict=False)}
        path, z = stacks[starts.get("C", 0)][starts.get("Z", 0)]
        member = open_member(path)
        _check_member(path, member, joined, sizes, file_set)
        if member.sizes.get("Z", 1) != heads[starts.get("C", 0)].sizes.get("Z", 1):
            raise InputError(f"{path} is one z plane of its set, but holds a z-stack")
        if not np.can_cast(member.dtype, dtype):
            raise InputError(f"{path} has pixels of {member.dtype}, and its set of {dtype}")
        pixels = _read_member(member, joined, z, iter(region[len(outer) :]).__next__)
        return pixels.astype(dtype, copy=False).reshape([s.stop - s.start for s in region])

    def count_missing_chunks(region: Region) -> tuple[int, int]:
        """Members are counted whole."""
        spans = dict(zip(outer, region, strict=False))
        selected = (
            stack[spans.get("Z", slice(None))] for stack in stacks[spans.get("C", slice(None))]
        )
        counts = [(0, 0)]
        for path in {path for stack in selected for path, _ in stack}:
            member = open_member(path)
            whole = tuple(slice(0, size) for size in member.shape)
            counts.append(
                member.count_missing_chunks(whole) if member.count_missing_chunks else (0, 1)
            )
        return sum(missing for missing, _ in counts), sum(total for _, total in counts)

    # Only zarr stores and tiled files are sparse in practice, and counting opens every member.
    may_be_sparse = heads[0].chunks[heads[0].axes.index("X")] < heads[0].sizes["X"]
    may_be_sparse |= Path(file_set.images[0]).is_dir()
    own_names = [head.channels[0] if len(head.channels) == 1 else "" for head in heads]
    has_distinct_names = len(set(own_names)) == len(heads)
    series = Series(
        name="0",
        axes="".join((*outer, *(axis for axis, _ in sizes))),
        shape=(*outer.values(), *(size for _, size in sizes)),
        dtype=dtype,
        chunks=(*(1 for _ in outer), *_choose_chunks(heads[0], joined)),
        decode=decode,
        channels=heads[0].channels,
        is_rgb=heads[0].is_rgb and "S" not in joined,
        pixel_size=heads[0].pixel_size,
        z_spacing=heads[0].z_spacing,
        count_missing_chunks=count_missing_chunks if may_be_sparse else None,
        warnings=tuple(dict.fromkeys(warning for head in heads for warning in head.warnings)),
    )
    if len(heads) > 1:
        names = (
            channel.name or (has_distinct_names and name) or channel.default_name
            for channel, name in zip(file_set.channels, own_names, strict=True)
        )
        series = replace(series, channels=tuple(names))
    return [_annotate(series, file_set)]


def _annotate(series: Series, file_set: FileSet) -> Series:
    only_name = file_set.channels[0].name if len(file_set.channels) == 1 else ""
    return replace(
        series,
        channels=(only_name,) if only_name and len(series.channels) < 2 else series.channels,
        pixel_size=file_set.pixel_size or series.pixel_size,
        z_spacing=file_set.z_spacing or series.z_spacing,
        well=file_set.well,
        site=file_set.site,
    )


def _open_member(path: str) -> Series:
    try:
        first, *others = open_series(path)
        if others or first.error:
            raise InputError(first.error or f"a member of a set holds {len(others) + 1} images")
    except InputError as error:
        raise InputError(f"{Path(path).name}: {error}") from error
    return first


def _get_header(member: Series) -> Series:
    """Return `member` without its functions, which keep its file open."""
    placeholder = Series.from_error(member.name, "only the header was kept")
    return replace(member, decode=placeholder.decode, count_missing_chunks=None)


def _get_common_sizes(member: Series, joined: str) -> list[tuple[str, int]]:
    """Return the axes that all members share, with their sizes."""
    return [pair for pair in zip(member.axes, member.shape, strict=True) if pair[0] not in joined]


def _check_member(
    path: str, member: Series, joined: str, sizes: list[tuple[str, int]], file_set: FileSet
) -> None:
    if "C" in joined and member.sizes.get("C", 1) > 1:
        raise InputError(f"{path} is one channel of its set, but holds {member.sizes['C']}")
    if (actual := _get_common_sizes(member, joined)) != sizes:
        raise InputError(
            f"{path} has the axes {dict(actual)}, but {file_set.images[0]} has {dict(sizes)}"
        )


def _align_stacks(
    channels: tuple[ChannelFiles, ...], heads: list[Series]
) -> list[list[tuple[str, int]]]:
    """Return, for each channel and z of the set, a path and a z index within that file."""
    stacks = []
    for channel, head in zip(channels, heads, strict=True):
        planes = {z: (path, 0) for z, path in zip(channel.z_indices, channel.paths, strict=True)}
        if (depth := head.sizes.get("Z", 1)) > 1:
            planes = {channel.z_indices[0] + z: (channel.paths[0], z) for z in range(depth)}
        stacks.append(planes)
    # The z index of a channel with one plane is arbitrary.
    every_z = sorted({z for planes in stacks if len(planes) > 1 for z in planes}) or [0]
    return [
        [planes.get(z) or planes[min(planes, key=lambda own: abs(own - z))] for z in every_z]
        for planes in stacks
    ]


def _read_member(
    member: Series, joined: str, z: int, get_next_span: Callable[[], slice]
) -> NDArray[Any]:
    spans = {
        "C": slice(0, 1),
        "Z": slice(z, z + 1),
        "S": slice(0, min(member.sizes.get("S", 1), 3)),
    }
    pixels = member.read(tuple(spans[a] if a in joined else get_next_span() for a in member.axes))
    if "S" in joined and "S" in member.axes:
        return np.asarray(pixels.max(axis=member.axes.index("S")))
    return pixels


def _choose_chunks(member: Series, joined: str) -> list[int]:
    """Return whole multiples of the member's chunks."""
    chunks = dict(zip(member.axes, member.chunks, strict=True))
    side = math.isqrt(MIN_CHUNK_PIXELS)
    width = min(chunks["X"] * math.ceil(side / chunks["X"]), member.sizes["X"])
    height = chunks["Y"] * math.ceil(MIN_CHUNK_PIXELS / width / chunks["Y"])
    spatial = {"Y": min(height, member.sizes["Y"]), "X": width}
    pairs = zip(member.axes, member.chunks, strict=True)
    return [spatial.get(axis, size) for axis, size in pairs if axis not in joined]
