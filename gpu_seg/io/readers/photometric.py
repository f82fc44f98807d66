"""From stored values to what a viewer shows: palettes, inverted grey, YCbCr and CMYK."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.io.series import Region, Series

LUMA_COEFFICIENTS = (0.299, 0.587, 0.114)
MAX_RAMP_STEP = 24  # of 255: the largest step between neighbouring colours of a lookup table
MAX_LUMA_DROP = 3  # of 255: rounding makes the luma of a lookup table dip slightly
MIN_RAMP_LENGTH = 16


def is_intensity_ramp(palette: NDArray[np.uint8]) -> bool:
    """Return whether an (n, 3) palette brightens with the index, so that indices are intensities.

    Unused black entries may follow the ramp, and its ends may mark clipping, as in HiLo.
    """
    colors = palette[: np.flatnonzero(palette.any(axis=1)).max(initial=0) + 1].astype(int)
    is_long = len(colors) >= MIN_RAMP_LENGTH
    colors = colors[1:-1] if is_long else colors
    steps, luma = np.diff(colors, axis=0), colors @ LUMA_COEFFICIENTS
    if (steps >= 0).all():
        return True
    is_smooth = is_long and np.abs(steps).max() <= MAX_RAMP_STEP
    return bool(is_smooth and (np.maximum.accumulate(luma) - luma).max() <= MAX_LUMA_DROP)


def apply_display_mapping(series: Series) -> Series:
    """Return `series` with its `palette` or its `white_level` applied."""
    decode, palette, white_level = series.decode, series.palette, series.white_level
    if white_level is not None:

        def invert(region: Region) -> NDArray[Any]:
            pixels = decode(region)
            return ~pixels if pixels.dtype == bool else pixels.dtype.type(white_level) - pixels

        return replace(series, decode=invert, white_level=None)
    if palette is None:
        return series
    table = palette if np.ptp(palette, axis=1).any() else palette[:, 0]
    ndim = len(series.shape)

    def look_up(region: Region) -> NDArray[Any]:
        return table.take(decode(region[:ndim]), axis=0, mode="clip")

    return replace(
        series,
        axes=series.axes + "S" * (table.ndim - 1),
        shape=series.shape + table.shape[1:],
        chunks=series.chunks + table.shape[1:],
        dtype=table.dtype,
        decode=look_up,
        is_rgb=table.ndim > 1,
        palette=None,
    )


def convert_to_rgb(series: Series, convert: Callable[[NDArray[Any]], NDArray[Any]]) -> Series:
    """Return a series of three samples. `convert` maps (..., samples) to (..., 3)."""
    axis = series.axes.index("S")

    def decode(region: Region) -> NDArray[Any]:
        samples = series.read((*region[:axis], slice(0, series.shape[axis]), *region[axis + 1 :]))
        return np.moveaxis(convert(np.moveaxis(samples, axis, -1)), -1, axis)

    shape, chunks = (
        (*sizes[:axis], 3, *sizes[axis + 1 :]) for sizes in (series.shape, series.chunks)
    )
    return replace(series, shape=shape, chunks=chunks, decode=decode, is_rgb=True)


def convert_ycbcr(
    samples: NDArray[Any],
    coefficients: Sequence[float] = LUMA_COEFFICIENTS,
    reference: Sequence[float] | None = None,
) -> NDArray[Any]:
    """Convert unsigned YCbCr to RGB, by section 21 of TIFF 6.0.

    `reference` is the ReferenceBlackWhite tag: each sample's codes of zero and of full scale.
    """
    top = np.iinfo(samples.dtype).max
    codes = np.reshape(reference or (0, top, top // 2 + 1, top, top // 2 + 1, top), (3, 2))
    gains = np.array([top, top // 2, top // 2]) / (codes[:, 1] - codes[:, 0])
    red, green, blue = coefficients
    matrix = np.array(
        [
            [1, 0, 2 - 2 * red],
            [1, -blue * (2 - 2 * blue) / green, -red * (2 - 2 * red) / green],
            [1, 2 - 2 * blue, 0],
        ]
    )
    rgb = (samples[..., :3] - codes[:, 0].astype(np.float32)) @ (matrix * gains).T.astype(
        np.float32
    )
    return np.rint(rgb.clip(0, top)).astype(samples.dtype)


def convert_cmyk(samples: NDArray[Any]) -> NDArray[Any]:
    """Convert unsigned CMYK to RGB, without a colour profile."""
    top = np.iinfo(samples.dtype).max
    remaining = (top - samples[..., :4]).astype(np.float32)
    return np.rint(remaining[..., :3] * remaining[..., 3:] / top).astype(samples.dtype)
