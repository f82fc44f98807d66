"""Label images and masks that a user supplies for a field."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import Image
from gpu_seg.core.sources import LABEL_CHANNEL, Allocator, ChannelGroups, ImageSource
from gpu_seg.io.field_reader import FieldReader, get_series
from gpu_seg.io.fields import Field, list_fields
from gpu_seg.io.partners import Partner
from gpu_seg.io.sources import Source

MAX_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class SuppliedLabels:
    """The box of `field` as a lazy image of integers. In an RGB image, a colour is 0xRRGGBB."""

    field: Field

    @property
    def shape(self) -> tuple[int, int]:
        return self.field.box.shape

    @property
    def source(self) -> Source:
        return self.field.source

    def __getitem__(self, slices: tuple[slice, slice]) -> NDArray[Any]:
        box, channels = Box.from_slices(slices), range(len(self.field.channels[:3]))
        pixels = np.empty((len(channels), *box.shape), np.dtype(self.field.dtype).newbyteorder("="))
        try:
            FieldReader(self.field).read_into(pixels, channels, box)
            return _to_integers(pixels)
        except InputError as error:
            raise InputError(f"{self.source.redacted_location}: {error}") from None


@dataclass(frozen=True)
class LabeledSource:
    """An `ImageSource` with the channels of `pixels`, and `labels` as its `LABEL_CHANNEL`."""

    pixels: ImageSource
    labels: SuppliedLabels

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape

    @property
    def itemsize(self) -> int:
        return self.pixels.itemsize

    @property
    def is_striped(self) -> bool:
        return self.pixels.is_striped

    def get_channel(self, channel: int) -> Image:
        return self.labels if channel == LABEL_CHANNEL else self.pixels.get_channel(channel)

    def read_channels(
        self, channels: tuple[int, ...], box: Box, allocate: Allocator, overlap: int
    ) -> ChannelGroups:
        others = tuple(channel for channel in channels if channel != LABEL_CHANNEL)
        groups = self.pixels.read_channels(others, box, allocate, overlap) if others else {}
        if LABEL_CHANNEL in channels:
            groups[LABEL_CHANNEL,] = self.labels[box.slices][None]
        return groups


def open_supplied_labels(partner: Partner, field: Field) -> SuppliedLabels:
    """Return the plane of `partner` that belongs to `field`, cropped to its box.

    Unless the file `is_for_field` alone, an input with several fields needs a plane for each.

    Raises
    ------
    InputError
        If the file cannot be read, or its shape is not the field's.
    """
    path, is_for_field = partner
    try:
        planes = _list_planes(Source.from_location(path), field)
        plane = planes[0] if is_for_field and len(planes) == 1 else _select_plane(planes, field)
        if plane.error:
            raise InputError(plane.error)
        if len(plane.channels) > 1 and not plane.is_rgb:
            raise InputError(f"it must have one channel, but its shape is {plane.shape}")
        if plane.image_shape != field.image_shape:
            raise InputError(
                f"its shape {plane.image_shape} differs from the image's shape {field.image_shape}"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SuppliedLabels(replace(plane, box=field.box))


def _list_planes(source: Source, field: Field) -> list[Field]:
    """Axes that the file does not name are those along which the input has its fields."""
    source = replace(source, as_labels=True)
    series, axes = get_series(source)[0], None
    lengths = [size for size in series.shape if size > 1]
    if "?" in series.axes and len(lengths) > 2:
        indexed = zip(field.axes, field.index, field.shape, strict=True)
        axes = "".join(a for a, index, size in indexed if index is not None and size > 1) + "YX"
        if len(axes) != len(lengths):
            raise InputError(
                f"its shape {series.shape} differs from the image's shape {field.image_shape}"
            )
    return list_fields(source, axes=axes, z="each")


def _select_plane(planes: list[Field], field: Field) -> Field:
    for plane in planes:
        if plane.name == field.name:
            return plane
    if not field.name:
        raise InputError(f"it must be one 2D image, but has {len(planes)}: {planes[0].shape}")
    raise InputError(
        f"it has no plane for the field {field.name}: give a stack like the input's, or a "
        f"directory with a file for each field, such as {field.source.stem}__{field.name}.tif"
    )


def _to_integers(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return the (y, x) labels that the (1 or 3, y, x) `pixels` stand for."""
    if pixels.dtype.kind == "f":
        is_integer = (pixels == np.rint(pixels)) & (np.abs(pixels) <= MAX_EXACT_FLOAT)
        if not is_integer.all():
            raise InputError(f"labels must be integers, not {pixels[~is_integer][0]}")
        pixels = pixels.astype(np.int64)
    if len(pixels) == 1:
        return pixels[0].view(np.uint8) if pixels.dtype == np.bool_ else pixels[0]
    bits = 8 if pixels.itemsize == 1 else 16
    red, green, blue = pixels.astype(np.int32 if pixels.itemsize == 1 else np.int64)
    return red << 2 * bits | green << bits | blue
