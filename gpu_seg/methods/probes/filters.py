"""The band-pass for probes of one sigma, and what it makes of a probe and of white noise."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from gpu_seg.kernels.clutter import SEGMENT_PX
from gpu_seg.kernels.peaks import MAX_PLATEAU_RADIUS_PX
from gpu_seg.methods.filter_kernels import gaussian

FINE_BLUR_SIGMAS = 0.7
BROAD_BLUR_SIGMAS = 1.4
DROP_DISTANCE_SIGMAS = 1.6
ROUGHNESS_RADIUS_SIGMAS = 3.0
ROUGHNESS_RADII_PX = (4, 6)  # a wider patch would dilute the grain of a clump
APERTURE_SIGMAS = 3.0
MIN_APERTURE_PX = 2.5
BLOCK_SIGMAS = 10.0
MEASURABLE_SIGMAS = (0.4, 4.0)  # in pixels, and as a multiple of the filter's sigma
SIGMA_CURVE_LENGTH = 129
WHITE_ROUGHNESS = 6 * math.sqrt(2 / math.pi)  # of white noise with a sigma of 1
QUADRATURE_POINTS = 12  # along each of the four axes of a drop


@dataclass(frozen=True)
class ProbeFilter:
    """A difference of Gaussians that matches Gaussian probes of `sigma` px."""

    sigma: float
    fine_taps: NDArray[np.float32]
    broad_taps: NDArray[np.float32]
    side: int
    """The distance of a drop along y or x, in pixels."""
    diagonal: int
    """Its step along both y and x."""
    response_per_amplitude: float
    """The peak response to a matching probe of amplitude 1."""
    noise_gain: float
    """The sigma of the response to white noise with a sigma of 1."""
    clutter_per_contrast: float
    """That sigma over the mean dark contrast of the same response."""
    sigma_curve: NDArray[np.float64]
    """A Gaussian's sigma in pixels, for evenly spaced values of its sharpness from 0 to 2."""

    @property
    def roughness_radius(self) -> int:
        return int(np.clip(round(ROUGHNESS_RADIUS_SIGMAS * self.sigma), *ROUGHNESS_RADII_PX))

    @property
    def aperture_radius(self) -> float:
        return max(APERTURE_SIGMAS * self.sigma, MIN_APERTURE_PX)

    @property
    def block_px(self) -> int:
        """The side of the blocks that stand in for nuclei."""
        return SEGMENT_PX * max(round(BLOCK_SIGMAS * self.sigma / SEGMENT_PX), 1)

    @property
    def halo(self) -> int:
        """The context in pixels that decides about a peak, where regions are blocks."""
        support = len(self.broad_taps) // 2 + self.side
        return max(2 * self.block_px, 2 * MAX_PLATEAU_RADIUS_PX) + support


@lru_cache(maxsize=64)
def get_probe_filter(sigma: float) -> ProbeFilter:
    """Return the filter for probes of `sigma` px."""
    fine, broad = gaussian(FINE_BLUR_SIGMAS * sigma), gaussian(BROAD_BLUR_SIGMAS * sigma)
    side, diagonal = (max(round(DROP_DISTANCE_SIGMAS * sigma / step), 1) for step in (1, 2**0.5))

    def compute_response(sigmas: NDArray[np.float64], dy: int, dx: int) -> NDArray[np.float64]:
        """Return the band-pass of Gaussians of `sigmas`, at (dy, dx) from their centres."""
        blurs = []
        for taps in fine, broad:
            offsets = np.arange(len(taps))[:, None] - len(taps) // 2
            along_y, along_x = (
                taps @ np.exp(-0.5 * ((offsets + shift) / sigmas) ** 2) for shift in (dy, dx)
            )
            blurs.append(along_y * along_x)
        return np.asarray(blurs[0] - blurs[1])

    sigmas = np.geomspace(MEASURABLE_SIGMAS[1] * sigma, MEASURABLE_SIGMAS[0], 64)
    around = (compute_response(sigmas, side, 0) + compute_response(sigmas, diagonal, diagonal)) / 2
    sharpness = np.maximum.accumulate(1 - around / compute_response(sigmas, 0, 0))
    padded = np.pad(fine, (len(broad) - len(fine)) // 2)
    kernel = np.outer(padded, padded) - np.outer(broad, broad)
    noise_gain = float(np.sqrt((kernel**2).sum()))
    return ProbeFilter(
        sigma,
        fine,
        broad,
        side,
        diagonal,
        response_per_amplitude=float(compute_response(np.array([sigma]), 0, 0)[0]),
        noise_gain=noise_gain,
        clutter_per_contrast=noise_gain / _compute_white_contrast(kernel, side, diagonal),
        sigma_curve=np.interp(np.linspace(0, 2, SIGMA_CURVE_LENGTH), sharpness, sigmas),
    )


def _compute_white_contrast(kernel: NDArray[np.float32], side: int, diagonal: int) -> float:
    """Return the mean dark contrast of white noise with a sigma of 1, filtered with `kernel`.

    The four drops at a pixel are jointly normal, so this is an integral over four dimensions.
    """
    padded = np.pad(kernel.astype(np.float64), side)
    axes = np.array([(side, 0), (0, side), (diagonal, diagonal), (diagonal, -diagonal)])
    drops = np.array(
        [
            padded - (np.roll(padded, axis, (0, 1)) + np.roll(padded, -axis, (0, 1))) / 2
            for axis in axes
        ]
    ).reshape(len(axes), -1)
    count = QUADRATURE_POINTS
    nodes = np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])
    points = (nodes / nodes.std())[np.indices((count,) * len(axes)).reshape(len(axes), -1)]
    rises = np.einsum("ij,jk", np.linalg.cholesky(np.einsum("ik,jk", drops, drops)), points)
    return float(np.maximum(rises.min(axis=0), 0).mean())
