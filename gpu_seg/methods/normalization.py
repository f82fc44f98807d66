"""The map from a file's intensities to a method's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array

CAMERA_BITS = (10, 12, 14, 16)


@dataclass(frozen=True)
class Normalization:
    """`(raw - offset) * gain`, and 0 for pixels that are not finite or that hold no data."""

    offset: float
    gain: float
    zero_is_nodata: bool
    """Whether a raw 0 marks a pixel that was never scanned."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Normalization":
        return cls(stored["offset"], stored["gain"], stored["blank"])

    def to_json(self) -> dict[str, Any]:
        return {"offset": self.offset, "gain": self.gain, "blank": self.zero_is_nodata}

    def apply(self, backend: Backend, batch: Array) -> Array:
        """Return a raw (batch, y, x) array as float32."""
        return backend.normalize_intensity(batch, self.upload_conversions(backend, batch.shape[0]))

    def upload_conversions(self, backend: Backend, image_count: int) -> Array:
        """Return the `conversions` of the stage `normalize_intensity`."""
        row = self.offset, self.gain, 0.0 if self.zero_is_nodata else np.nan
        return backend.upload(np.array([row] * image_count))


def infer_saturation_level(maximum: Any, dtype: np.dtype[Any]) -> Any:
    """Return where the camera clips, for each `maximum` that was seen in pixels of `dtype`.

    A camera may shift its bits to the top of 16, so that 12 bits clip at 65520.
    """
    bits = np.array([8] if dtype == np.uint8 else [*CAMERA_BITS, 32])
    is_shifted = np.isin(maximum, [2**16 - 2 ** (16 - count) for count in CAMERA_BITS])
    return np.where(
        is_shifted, maximum, 2 ** bits[np.searchsorted(2 ** bits[:-1], maximum, "right")] - 1
    )
