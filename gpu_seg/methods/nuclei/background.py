"""The first step of `adaptive`: maps of the background, the noise and the intensity floor.

All are local, so a region gets the same maps whatever the rest of the slide holds. Lengths named
`_RADII` are multiples of the nucleus radius, and `_SIGMAS` are multiples of the local noise.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.noise import UNKNOWN
from gpu_seg.methods.filter_kernels import box, gaussian, square
from gpu_seg.methods.normalization import Normalization
from gpu_seg.methods.nuclei.scale import Scale

MIN_FILL_PX = 96  # a constant area at the dtype's maximum is unscanned if it is this wide,
MIN_FILL_RADII = 3.0  # and this wide

SMOOTHING_PX = (0.44, 0.58, 0.58)  # at each of `REFERENCE_RADII_PX`
SMOOTHING_RADII = 0.037

# The background is a blend of two openings. The narrow one follows haze between nuclei, and
# the wide one keeps a cluster or a giant nucleus from becoming background.
NARROW_OPENING_RADII = (1.1, 1.4, 1.1)  # at each of `REFERENCE_RADII_PX`
WIDE_OPENING_RADII = 4.0
HAZE_FRACTION = 0.78  # of the narrow opening's height above the wide one
BACKGROUND_BLUR_CELLS = 1.0
OPENING_BIAS_SIGMAS = 1.95  # an opening of single pixels lies this far below the mean of noise,
OPENING_BIAS_POWER = -0.7  # and less by this power of the cell's side

# The coarse estimate sees correlated noise, but in dense tissue it sees nuclei. It is kept within
# these multiples of the fine one, and noise that is a large part of the raw level is not believed.
CORRELATION_GAINS = (2.0, 7.0)
MAX_NOISE_LEVEL_FRACTION = 0.05
MIN_NOISE_STEPS = 1.1  # grey levels
MIN_NOISE = 1e-4  # of the typical intensity
NOISE_BLUR_CELLS = 0.7

FLOOR_SIGMAS = 3.2
FLOOR_FRACTION = 0.2  # of the mean intensity of the surroundings, background included
FLOOR_BLUR_RADII = 3.5


class Camera(NamedTuple):
    """What bounds the noise, in normalised units."""

    step: float
    """One grey level."""
    level: float
    """The raw value of the darkest background."""
    max_noise: float = UNKNOWN
    """Of a pixel. It serves where an image is so far downsampled that every cell holds an edge."""

    @classmethod
    def from_normalization(cls, normalization: Normalization, step: float) -> "Camera":
        return cls(step, abs(normalization.offset * normalization.gain))


@dataclass(frozen=True)
class Background:
    """float32 batches. The first is at the working scale, and the rest are of background cells."""

    smoothed: Array
    half: Array
    """`smoothed` at half size."""
    level: Array
    haze: Array
    """The part of `level` that lies above the wide opening."""
    noise: Array
    """The standard deviation of `smoothed`."""
    floor: Array
    """The least intensity above `level` that a nucleus has. `UNKNOWN` in an image with none."""
    has_signal: Array
    """Boolean: for each image, whether an area of half a nucleus's width exceeds the floor."""


def apply_opening(backend: Backend, batch: Array, footprint: NDArray[np.uint8]) -> Array:
    return backend.dilate(backend.erode(batch, footprint), footprint)


def prepare_values(
    backend: Backend, raw: Array, normalization: Normalization, radius: float
) -> Array:
    """Return the raw batch as float32, without gaps, constant fills, and hot or dead pixels."""
    conversions = normalization.upload_conversions(backend, raw.shape[0])
    fill_side = round(max(MIN_FILL_PX, MIN_FILL_RADII * radius))
    return backend.despeckle(backend.normalize_and_repair(raw, conversions, fill_side))


def estimate_background(
    backend: Backend, values: Array, scale: Scale, camera: Camera
) -> Background:
    """Estimate the maps of `values`, a despeckled batch at the working scale."""
    xp, cell = backend.xp, scale.background_cell
    sigmas = scale.interpolate(SMOOTHING_PX), SMOOTHING_RADII * scale.radius, scale.denoising_sigma
    taps = gaussian(math.hypot(*sigmas))
    smoothed = backend.blur(values, taps)
    half = backend.downsample(smoothed, 2)
    cells = backend.downsample(half, cell // 2)
    factor = scale.noise_cell // cell

    pixel_noise = _estimate_noise(backend, values, scale, camera)
    coarse_noise = backend.blur(pixel_noise, gaussian(NOISE_BLUR_CELLS)) * np.float32(taps @ taps)
    noise = backend.upsample(coarse_noise, factor, cells.shape)

    narrow, wide = (
        apply_opening(backend, cells, square(radii * scale.radius / cell))
        for radii in (scale.interpolate(NARROW_OPENING_RADII), WIDE_OPENING_RADII)
    )
    haze = (narrow - wide) * np.float32(HAZE_FRACTION)
    level = backend.blur(wide + haze, gaussian(BACKGROUND_BLUR_CELLS))
    level = level + noise * np.float32(OPENING_BIAS_SIGMAS * cell**OPENING_BIAS_POWER)

    signal = cells - level
    surroundings = backend.blur(
        backend.downsample(signal, factor), box(FLOOR_BLUR_RADII * scale.radius / scale.noise_cell)
    )
    floor = xp.maximum(
        coarse_noise * np.float32(FLOOR_SIGMAS), surroundings * np.float32(FLOOR_FRACTION)
    )
    floor = backend.upsample(floor, factor, cells.shape)
    excess = backend.blur(signal, gaussian(BACKGROUND_BLUR_CELLS)) - floor
    has_signal = excess.max(axis=(1, 2)) > 0
    floor = xp.where(has_signal[:, None, None], floor, np.float32(UNKNOWN))
    return Background(smoothed, half, level, haze, noise, floor, has_signal)


def _estimate_noise(backend: Backend, values: Array, scale: Scale, camera: Camera) -> Array:
    """Return the pixel noise of each noise cell, from the quietest cells around it."""
    xp = backend.xp
    fine, coarse = backend.measure_noise(values, scale.noise_cell)
    fine, coarse = backend.erode(fine, square(1)), backend.erode(coarse, square(2))
    minimum = np.float32(max(MIN_NOISE_STEPS * camera.step / scale.reduction, MIN_NOISE))
    maximum = max(np.float32(camera.max_noise / scale.reduction), minimum)
    fine = xp.clip(fine * (fine < UNKNOWN), minimum, maximum)
    low, high = (fine * np.float32(gain) for gain in CORRELATION_GAINS)
    low = xp.minimum(low, maximum)
    limit = xp.minimum(xp.maximum(low, np.float32(MAX_NOISE_LEVEL_FRACTION * camera.level)), high)
    return xp.clip(coarse, fine, limit)
