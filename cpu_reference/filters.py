"""The stages that back ends take from their libraries, and not from `gpu_seg.kernels`."""

import numpy as np
from scipy import ndimage

from cpu_reference.intrinsics import Array


def blur(batch: Array, taps: Array) -> Array:
    """Correlate each image with the 1D `taps` along x and y, mirrored at its borders."""
    along_x = ndimage.correlate1d(batch.astype(np.float64), taps, axis=2, mode="reflect")
    return np.asarray(ndimage.correlate1d(along_x, taps, axis=1, mode="reflect"), np.float32)


def band_pass(batch: Array, fine: Array, broad: Array) -> Array:
    """Return the blur by the taps `fine` minus the blur by the taps `broad`."""
    return np.asarray(blur(batch, fine) - blur(batch, broad))


def erode(batch: Array, footprint: Array) -> Array:
    """Return the minimum of each image under the 2D `footprint`."""
    return ndimage.minimum_filter(batch, footprint=footprint[None], mode="nearest")


def dilate(batch: Array, footprint: Array) -> Array:
    """Return the maximum of each image under the 2D `footprint`."""
    return ndimage.maximum_filter(batch, footprint=footprint[None], mode="nearest")


def label_components(mask: Array) -> tuple[Array, int]:
    """Return the 4-connected components of all images in raster order, and their count."""
    connectivity = np.zeros((3, 3, 3), bool)
    connectivity[1] = ndimage.generate_binary_structure(2, 1)
    labels, count = ndimage.label(mask, connectivity)
    return labels, count
