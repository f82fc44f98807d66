"""The over-segmentation from the gradient's minima, and the morphology of masks."""

from dataclasses import dataclass

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.kernels.runs import stripes
from gpu_seg.methods.filter_kernels import disc, gaussian, square

SMOOTHING_SIGMA_PX = 0.7
GRADIENT_SCALE = 1024  # integer steps per unit of darkness
MAX_GRADIENT = 2**16 - 1
FRACTION_CELL_PX = 2


def compute_gradient(backend: Backend, darkness: Array, published: bool) -> Array:
    """Return the 3 x 3 morphological gradient of the batch `darkness`, as uint16."""
    smoothed = darkness if published else backend.blur(darkness, gaussian(SMOOTHING_SIGMA_PX))
    gradient = backend.dilate(smoothed, square(1))
    gradient -= backend.erode(smoothed, square(1))
    gradient *= GRADIENT_SCALE
    return backend.xp.minimum(gradient, MAX_GRADIENT).astype(np.uint16)


@dataclass(frozen=True)
class Regions:
    """The catchment basins of a gradient, as int32 `labels`."""

    labels: Array
    table: Array
    """The result of `describe_regions`: area, mean and deviation of darkness, by label."""

    @classmethod
    def from_gradient(cls, backend: Backend, darkness: Array, gradient: Array) -> "Regions":
        elevation = MAX_GRADIENT + 1 - gradient.astype(np.int32)
        spans = backend.encode_runs(stripes(backend, elevation > 0))
        labels, count, _ = backend.label_basins(elevation, spans, 1)
        return cls(labels, backend.describe_regions(labels, count, darkness))

    def rasterize(self, values: Array) -> Array:
        """Return the batch in which each pixel has `values[label]`."""
        return values.take(self.labels)


def compute_local_fraction(backend: Backend, mask: Array, sigma: float) -> Array:
    """Return the Gaussian mean of `mask` at `sigma` px, downsampled by `FRACTION_CELL_PX`."""
    cells = backend.downsample(mask.astype(np.float32), FRACTION_CELL_PX)
    return backend.blur(cells, gaussian(sigma / FRACTION_CELL_PX))


def erode_mask(backend: Backend, mask: Array, radius: float) -> Array:
    """Erode the bool batch `mask` by a disc of `radius` px."""
    return backend.erode(mask.view(np.uint8), disc(radius)).view(np.bool_)


def dilate_mask(backend: Backend, mask: Array, radius: float) -> Array:
    """Dilate the bool batch `mask` by a disc of `radius` px."""
    return backend.dilate(mask.view(np.uint8), disc(radius)).view(np.bool_)
