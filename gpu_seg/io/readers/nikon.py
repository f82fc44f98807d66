"""ND2, through the nd2 package."""

import threading
import weakref
from pathlib import Path
from typing import Any

import nd2
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.series import Region, Series, format_coordinates


def open_series(location: str) -> list[Series]:
    file = nd2.ND2File(location)
    lock = threading.Lock()

    def decode(region: Region) -> NDArray[Any]:
        starts = [span.start for span in region[: len(loop_sizes)]]
        index = int(np.ravel_multi_index(starts, loop_sizes)) if loop_sizes else 0
        with lock:
            is_stored = _is_frame_stored(file, index)
            frame = np.array(file.read_frame(index)) if is_stored else None
        if frame is None:
            coordinates = format_coordinates("".join(sizes), starts)
            raise InputError(f"frame {index} ({coordinates}) is missing from the file")
        frame = frame.reshape([span.stop - span.start for span in region])
        return frame[..., ::-1] if "S" in sizes else frame  # blue is stored first

    weakref.finalize(decode, file.close)
    sizes = dict(file.sizes)
    loop_sizes = [size for axis, size in sizes.items() if axis not in "CYXS"]
    channels = file.metadata.channels or []
    voxel = file.voxel_size()
    is_calibrated = channels[0].volume.axesCalibrated if channels else (False,) * 3
    series = Series(
        name="0",
        axes="".join(sizes),
        shape=tuple(sizes.values()),
        dtype=file.dtype,
        chunks=tuple(size if axis in "CYXS" else 1 for axis, size in sizes.items()),
        decode=decode,
        channels=tuple(channel.channel.name for channel in channels),
        is_rgb=file.is_rgb,
        pixel_size=(voxel.y, voxel.x) if is_calibrated[0] else None,
        z_spacing=voxel.z if is_calibrated[2] else None,
    )
    return [series]


def _is_frame_stored(file: Any, index: int) -> bool:
    """The package returns zeros for an absent or cut frame, and has no public way to tell."""
    offset = file._rdr._frame_offsets.get(index)
    attributes = file.attributes
    size = 0 if attributes.compressionType else attributes.heightPx * (attributes.widthBytes or 0)
    return offset is not None and offset + size <= Path(file.path).stat().st_size
