"""Downsampling and upsampling by an integer factor."""

import numpy as np
from scipy import ndimage

from cpu_reference.intrinsics import Array


def downsample(batch: Array, factor: int) -> Array:
    """Return float32 means of `factor` x `factor` blocks. Border pixels repeat to fill a block."""
    image_count, height, width = batch.shape
    padded = np.pad(batch, ((0, 0), (0, -height % factor), (0, -width % factor)), mode="edge")
    blocks = padded.reshape(image_count, padded.shape[1] // factor, factor, -1, factor)
    return np.asarray(blocks.mean(axis=(2, 4), dtype=np.float64), np.float32)


def upsample(batch: Array, factor: int, shape: tuple[int, ...]) -> Array:
    """Interpolate `batch` bilinearly, back to the `shape` that was downsampled by `factor`."""
    y, x = (np.indices(shape[1:]) + 0.5) / factor - 0.5
    return np.stack(
        [ndimage.map_coordinates(image, (y, x), order=1, mode="nearest") for image in batch]
    )
