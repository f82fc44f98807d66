"""Chunks that a format allows to be omitted, and that a partial copy omits too."""

from collections.abc import Iterable
from dataclasses import replace

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import get_series
from gpu_seg.io.fields import Field
from gpu_seg.io.readers import wrap_read_errors
from gpu_seg.io.series import Region


def check_stored_chunks(field: Field, requested_channels: Iterable[int]) -> Field:
    """Return `field` with the number of its absent chunks, and a warning if there are any.

    Raises
    ------
    InputError
        If one of `requested_channels` has no stored chunk at all.
    """
    count_missing = get_series(field.source)[field.series].count_missing_chunks
    if count_missing is None:
        return field
    with wrap_read_errors("the input cannot be read", field.source.location):
        missing, total = count_missing(_get_region(field, field.box, None))
        if not missing:
            return field
        for channel in requested_channels:
            absent, expected = count_missing(
                _get_region(field, Box(0, 0, *field.image_shape), channel)
            )
            if absent == expected:
                raise InputError(
                    f"all {expected:,} chunks of channel {field.channels[channel]} are missing: "
                    "the channel is blank, or its chunks were not copied"
                )
    warning = (
        f"{missing:,} of {total:,} chunks are missing from the input, and were read as empty: "
        "those areas are blank, or were not copied."
    )
    return replace(field, missing_chunks=missing, warnings=(*field.warnings, warning))


def _get_region(field: Field, box: Box, channel: int | None) -> Region:
    """Return the field's part of its series within `box`, for one channel or for all."""
    spans = dict(zip("YX", box.slices, strict=True))
    indices = {}
    if channel is not None:
        sample_count = field.shape[field.axes.index("S")] if "S" in field.axes else 1
        indices = dict(zip("CS", divmod(channel, sample_count), strict=True))
    return tuple(
        spans.get(axis, slice(0, size))
        if (index := indices.get(axis, fixed)) is None
        else slice(index, index + 1)
        for axis, size, fixed in zip(field.axes, field.shape, field.index, strict=True)
    )
