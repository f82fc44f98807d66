"""PNG, JPEG and BMP. They decode only as a whole."""

import warnings
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers.photometric import is_intensity_ramp
from gpu_seg.io.series import Region, Series

_PNG_DEPTH_BYTE = 24


def open_series(location: str) -> list[Series]:
    with _open_image(location) as image, Path(location).open("rb") as file:
        is_rgb = image.mode.startswith(("RGB", "CMYK"))
        is_16_bit = image.format == "PNG" and file.read(32)[_PNG_DEPTH_BYTE] == 16
        shape = (image.height, image.width, 3)[: 3 if is_rgb else 2]
        palette = _get_palette(image)
    # A grey palette holds the intensities, and a coloured ramp is a way to show them.
    is_grey = palette is not None and not np.ptp(palette, axis=1).any()

    def decode(_: Region) -> NDArray[Any]:
        if is_16_bit:  # Pillow would keep only 8 bits of each colour
            pixels = np.asarray(imagecodecs.png_decode(Path(location).read_bytes()))
        else:
            with _open_image(location) as image:
                mode = "L" if is_grey else {"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)
                pixels = np.asarray(image.convert(mode))
        if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
            pixels = pixels[..., :-1] * (pixels[..., -1:] > 0)  # transparent means not scanned
        if pixels.ndim == 3 and pixels.shape[2] < 3:
            pixels = np.broadcast_to(pixels, shape) if is_rgb else pixels[..., 0]
        return pixels

    series = Series(
        name="0",
        axes="YXS"[: len(shape)],
        shape=shape,
        dtype=np.dtype(np.uint16 if is_16_bit else np.uint8),
        chunks=shape,
        decode=decode,
        is_rgb=is_rgb,
        palette=None if palette is None or is_grey or is_intensity_ramp(palette) else palette,
    )
    return [series]


def _open_image(location: str) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(location)
    except Image.DecompressionBombError as error:
        raise InputError(f"{str(error).split(', could')[0]}: save it as a tiled TIFF") from None


def _get_palette(image: Image.Image) -> NDArray[np.uint8] | None:
    """Return the (n, 3) RGB palette. `Image.getpalette` would decode the pixels."""
    if image.mode != "P" or image.palette is None:
        return None
    holder = Image.new("P", (1, 1))
    holder.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    return np.array(holder.getpalette(), np.uint8).reshape(-1, 3)
