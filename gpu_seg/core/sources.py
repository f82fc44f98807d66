"""Where the pipeline reads its pixels from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.images import Image, read_window, slice_window

type Allocator = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]
type ChannelGroups = dict[tuple[int, ...], Any]
"""Arrays of shape (channel, y, x), on the host or on a GPU, by the channels that they hold."""

LABEL_CHANNEL = -1
"""The index under which a source offers a label image that the user supplied."""


class ImageSource(Protocol):
    """The channels of one field. A source that goes to a Dask worker must pickle small."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def itemsize(self) -> int:
        """The bytes of one pixel of one channel, as `read_channels` returns it."""

    @property
    def is_striped(self) -> bool:
        """Whether a read decodes whole rows, so that blocks should be wide and short."""

    def get_channel(self, channel: int) -> Image:
        """Return one channel as a lazy image."""

    def read_channels(
        self, channels: tuple[int, ...], box: Box, allocate: Allocator, overlap: int
    ) -> ChannelGroups:
        """Return `box` of `channels`: pixels in a dtype of `get_pixel_dtype`, labels as stored.

        `allocate` gives a host buffer to decode into. Later reads come no further than
        `overlap` pixels into `box`.
        """


@dataclass(frozen=True)
class ArraySource:
    """Images of one shape, by channel index. A read of an array in memory is a view."""

    images: Mapping[int, Image]

    itemsize = 2  # sizes the blocks, which cost no memory here
    is_striped = False

    @property
    def shape(self) -> tuple[int, int]:
        height, width = next(iter(self.images.values())).shape
        return height, width

    def get_channel(self, channel: int) -> Image:
        return self.images[channel]

    def read_channels(
        self, channels: tuple[int, ...], box: Box, allocate: Allocator, overlap: int
    ) -> ChannelGroups:
        return {(channel,): self._read(channel, box)[None] for channel in channels}

    def _read(self, channel: int, box: Box) -> Any:
        if channel != LABEL_CHANNEL:
            return read_window(self.images[channel], box)
        labels = slice_window(self.images[channel], box)
        return labels.astype(labels.dtype.newbyteorder("="), copy=False)
