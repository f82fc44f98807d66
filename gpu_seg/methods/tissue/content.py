"""A coarse summary of every part of a brightfield image: where it is stained, and how smoothly."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.images import Image, read_window, to_host
from gpu_seg.core.threads import parallel_map

CELL_PX = 64
BLOCK_PX = 2048  # read at a time; wide enough that most blocks show some glass
BIN_PX = 4
PATCH_BINS = 4  # smoothness is judged over a square of this side
GLASS_QUANTILE = 0.98
BLOCK_GLASS_QUANTILE = 0.75  # of the blocks' glass levels, since some blocks are all tissue
STAINED_ABSORPTION = 0.05
"""Absorption is the fraction of the glass's intensity that is lost: 1 - transmittance."""
MIN_SOLID_ABSORPTION = 0.14  # above that of glass under uneven illumination
MAX_SOLID_DEVIATION = 0.1  # standard deviation over absorption, which staining does not change
SOLID_EDGE_BINS = 3  # the edge of solid tissue is rough, and does not count as texture
MIN_TRANSMITTANCE, MAX_TRANSMITTANCE = 0.02, 0.98
MAX_NEGATIVE_FRACTION = 0.01  # of a block; more means that the intensities were rescaled

_CELL_BINS = CELL_PX // BIN_PX


@dataclass(frozen=True)
class Content:
    """Float32 arrays with one value for each square cell of `CELL_PX`.

    Solid tissue is stained and smooth, and textured tissue is all other stained tissue. Densities
    are natural-log optical densities, so that a weaker stain scales them all alike.
    """

    glass: float
    """The intensity of glass, in the file's units."""
    is_stained: NDArray[np.bool_]
    solid_fraction: NDArray[np.float32]
    solid_density: NDArray[np.float32]
    """The mean of the cell's solid tissue."""
    texture_fraction: NDArray[np.float32]
    texture_density: NDArray[np.float32]
    """The maximum of the cell's textured tissue."""

    @classmethod
    def from_image(cls, image: Image) -> "Content":
        """Read the whole 2D `image` once, a block at a time, on the host."""
        bounds = Box(0, 0, *image.shape)
        blocks = [
            Box(y, x, y + BLOCK_PX, x + BLOCK_PX).intersect(bounds)
            for y in range(0, bounds.bottom, BLOCK_PX)
            for x in range(0, bounds.right, BLOCK_PX)
        ]
        cells = np.zeros((5, *bounds.downsample(CELL_PX).shape), np.float32)
        glass_levels = parallel_map(partial(_summarize_block, image, cells), blocks)
        glass = float(np.quantile([g for g in glass_levels if g > 0] or [0], BLOCK_GLASS_QUANTILE))
        darkest, solid_fraction, solid, texture_fraction, texture = cells
        is_stained = (darkest > 0) & (darkest < (1 - STAINED_ABSORPTION) * glass)
        if np.isnan(glass_levels).any():  # with no true zero, there are no optical densities
            is_stained[:], solid_fraction[:] = True, 0

        def compute_density(intensity: NDArray[np.float32]) -> NDArray[np.float32]:
            return -np.log(np.clip(intensity / (glass or 1), MIN_TRANSMITTANCE, MAX_TRANSMITTANCE))

        return cls(
            glass=glass,
            is_stained=is_stained,
            solid_fraction=solid_fraction,
            solid_density=compute_density(solid),
            texture_fraction=texture_fraction,
            texture_density=compute_density(texture),
        )


def _summarize_block(image: Image, cells: NDArray[np.float32], block: Box) -> float:
    """Write the raw statistics of `block` to its part of `cells`, and return its glass level.

    The five rows of `cells` are the darkest patch, solid fraction, mean solid intensity, textured
    fraction and darkest textured intensity. The level is 0 if the block was not scanned, and NaN
    if its pixels are negative.
    """
    pixels = to_host(read_window(image, block))
    sampled = pixels[::7, ::7]
    if np.mean(sampled < 0) > MAX_NEGATIVE_FRACTION:
        return math.nan
    if not len(sampled := sampled[(sampled > 0) & np.isfinite(sampled)]):
        return 0.0
    glass = float(np.quantile(sampled, GLASS_QUANTILE))
    half = _bin_pixels(_scale_to_glass(pixels, glass))
    mean = _bin_pixels(half)
    patch_mean = cv2.blur(mean, (PATCH_BINS, PATCH_BINS))
    darkest, solid_fraction, solid, texture_fraction, texture = cells[
        :, *block.downsample(CELL_PX).slices
    ]
    darkest[:] = glass * _find_cell_minima(patch_mean)
    absorption = 1 - patch_mean
    is_stained = absorption > STAINED_ABSORPTION
    if not is_stained.any():
        return glass

    variance = cv2.blur(_bin_pixels(half * half), (PATCH_BINS, PATCH_BINS)) - patch_mean**2
    is_solid = (absorption > MIN_SOLID_ABSORPTION) & (
        variance < (MAX_SOLID_DEVIATION * absorption) ** 2
    )
    footprint = np.ones((2 * SOLID_EDGE_BINS + 1,) * 2, np.uint8)
    is_textured = is_stained & (cv2.dilate(is_solid.view(np.uint8), footprint) == 0)
    solid_fraction[:] = _bin_pixels(is_solid.astype(np.float32), _CELL_BINS)
    solid[:] = (
        glass * _bin_pixels(patch_mean * is_solid, _CELL_BINS) / np.maximum(solid_fraction, 1e-6)
    )
    texture_fraction[:] = _bin_pixels(is_textured.astype(np.float32), _CELL_BINS)
    texture[:] = glass * _find_cell_minima(np.where(is_textured, mean, np.float32(1)))
    return glass


def _scale_to_glass(pixels: NDArray[Any], glass: float) -> NDArray[np.float32]:
    """Return transmittances, padded to whole cells. Padding and unscanned pixels are glass."""
    height, width = pixels.shape
    padded = np.ones((height + -height % CELL_PX, width + -width % CELL_PX), np.float32)
    values = np.multiply(
        pixels,
        1 / glass,
        out=padded[:height, :width],
        casting="unsafe",
        dtype=np.result_type(pixels, np.float32),
    )
    if not (pixels.min() > 0 and np.isfinite(pixels.max())):
        values[~((values > 0) & np.isfinite(values))] = 1
    return padded


def _bin_pixels(values: NDArray[Any], factor: int = 2) -> NDArray[np.float32]:
    size = values.shape[1] // factor, values.shape[0] // factor
    return np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_AREA), np.float32)


def _find_cell_minima(values: NDArray[Any]) -> NDArray[np.float32]:
    rows = values.reshape(-1, _CELL_BINS, values.shape[1]).min(axis=1)
    return rows.reshape(len(rows), -1, _CELL_BINS).min(axis=2)
