"""DeltaVision, whose header the mrc package parses."""

from pathlib import Path
from typing import Any

import mrc
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.series import Region, Series

HEADER_BYTES = 1024
BAND_BYTES = 2**21


def open_series(location: str) -> list[Series]:
    """Rows are stored from the bottom up. They are flipped, as softWoRx and Bio-Formats do."""
    try:
        with mrc.DVFile(location) as file:
            header, axes, shape, dtype = file.hdr, file.axes, file.shape, file.dtype
    except ValueError as error:
        raise InputError(f"the file is truncated, or its header is damaged: {error}") from error
    *outer_shape, height, width = shape
    row_bytes = width * dtype.itemsize

    def decode(region: Region) -> NDArray[Any]:
        """Unlike the package's memory map, a read leaves nothing resident."""
        *outer, rows, _ = region
        section = int(np.ravel_multi_index([span.start for span in outer], outer_shape))
        first_row, row_count = (section + 1) * height - rows.stop, rows.stop - rows.start
        with Path(location).open("rb") as stream:
            stream.seek(HEADER_BYTES + header.ext_hdr_len + first_row * row_bytes)
            pixels = np.frombuffer(stream.read(row_count * row_bytes), dtype)
        return pixels.reshape(1, 1, 1, row_count, width)[..., ::-1, :]

    wavelengths = header.wave1, header.wave2, header.wave3, header.wave4, header.wave5
    y, x, z = (float(f"{size:.7g}") for size in (header.dy, header.dx, header.dz))  # from float32
    series = Series(
        name="0",
        axes=axes,
        shape=shape,
        dtype=dtype,
        chunks=(1, 1, 1, min(max(BAND_BYTES // row_bytes, 1), height), width),
        decode=decode,
        channels=tuple(str(value) if value > 0 else "" for value in wavelengths[: header.nc]),
        pixel_size=(y, x) if min(y, x) > 0 else None,
        z_spacing=z if z > 0 else None,
    )
    return [series]
