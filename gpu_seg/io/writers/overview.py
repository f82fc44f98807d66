"""`overview.tif`: a field's channels, subsampled, in the file's units."""

import math
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray

from gpu_seg.io.atomic import open_atomic

NAME = "overview.tif"


def get_overview_stride(shape: tuple[int, int], max_side: int) -> int:
    """Return the lowest power of two that reduces `shape` to at most `max_side` pixels a side."""
    return 1 << max(math.ceil(math.log2(max(shape) / max_side)), 0)


def write_overview(
    directory: Path, layers: NDArray[Any], stride: int, channels: tuple[int, ...]
) -> None:
    metadata = {"axes": "CYX", "step": stride, "channels": channels}
    with open_atomic(directory / NAME) as file:
        tifffile.imwrite(file, layers, photometric="minisblack", metadata=metadata)


def read_overview(directory: Path) -> tuple[dict[int, NDArray[Any]], int]:
    """Return each stored channel's pixels by its index, and the stride between them."""
    with tifffile.TiffFile(directory / NAME) as tiff:
        (metadata,) = tiff.shaped_metadata or ()
        layers = tiff.asarray().reshape(metadata["shape"])
    return dict(zip(metadata["channels"], layers, strict=True)), metadata["step"]
