"""The resolution at which nuclei of a given size are segmented, and the grids that follow."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpu_seg.methods.filter_kernels import snap

RADIUS_RANGE_PX = (3.0, 128.0)  # of an estimate
MAX_WORKING_RADIUS_PX = 18.0  # larger nuclei are found in a downsampled image
RADIUS_STEPS_PER_OCTAVE = 4
DENOISING_RADII = 0.18
BACKGROUND_CELL_RADII = 0.5
NOISE_CELL_PX = 16
NEIGHBORHOOD_CELL_RADII = 8.0
REFERENCE_RADII_PX = (6.0, 14.0, 45.0)


@dataclass(frozen=True)
class Scale:
    """Lengths are in working pixels, each the mean of `reduction` squared pixels of the image."""

    reduction: int
    radius: float
    """One of a few radii, which sizes the filters. A small change of estimate seldom moves it."""
    typical_area: float
    """From the exact radius."""
    denoising_sigma: float = 0.0
    """Of the further smoothing that a noisy image gets."""

    @classmethod
    def from_radius(
        cls, radius: float, max_working_radius: float = MAX_WORKING_RADIUS_PX
    ) -> "Scale":
        """Return the scale for nuclei of `radius` image pixels."""
        snapped = snap(radius, RADIUS_STEPS_PER_OCTAVE)
        reduction = math.ceil(snapped / max_working_radius)
        return cls(reduction, snapped / reduction, math.pi * (radius / reduction) ** 2)

    def add_denoising(self) -> "Scale":
        """Return this scale with the smoothing that an image of few photons needs."""
        return replace(self, denoising_sigma=DENOISING_RADII * self.radius)

    def interpolate(self, constants: tuple[float, ...]) -> float:
        """Return this scale's value of a constant that is given at `REFERENCE_RADII_PX`."""
        return float(np.interp(self.radius * self.reduction, REFERENCE_RADII_PX, constants))

    @property
    def background_cell(self) -> int:
        """The side of a cell of the background map. It is even."""
        return 2 * max(round(BACKGROUND_CELL_RADII * self.radius / 2), 1)

    @property
    def noise_cell(self) -> int:
        """The side of a cell of the noise map: a multiple of `background_cell`."""
        return round(NOISE_CELL_PX / self.background_cell) * self.background_cell

    @property
    def neighborhood_cell(self) -> int:
        """The side of a cell of the sums over neighbouring nuclei."""
        return round(NEIGHBORHOOD_CELL_RADII * self.radius)

    @property
    def alignment(self) -> int:
        """Windows that start a multiple of this many image pixels apart share a background grid."""
        return self.background_cell * self.reduction
