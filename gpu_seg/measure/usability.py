"""Whether a nucleus is fit to count signals in: the future work of Restif's paper."""

import math

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.columns import Categorical, Columns

SMALL_FRACTION = 0.25  # of the typical area
LARGE_FRACTION = 3.0
MERGED_FRACTION = 1.4  # with two concavities, an object this large is two nuclei
MAX_CONCAVITY_RADII = 0.45  # of the disc of equal area
MAX_FOURIER_RESIDUAL = 0.12
MIN_FOCUS = 0.12
MAX_SATURATION = 0.5


def classify_usability(nuclei: Columns, radii: NDArray[np.float64]) -> Columns:
    """Return `usable`, and the first `reason` why not.

    `radii` has the typical radius around each nucleus, in pixels. Where it is NaN, any size passes.
    """
    size = nuclei["area"] / (math.pi * radii**2)
    own_radius = np.sqrt(nuclei["area"] / math.pi)
    conditions = {
        "edge": nuclei["touches_edge"],
        "small": size < SMALL_FRACTION,
        "merged": (size > MERGED_FRACTION) & (nuclei["concavities"] >= 2),
        "large": size > LARGE_FRACTION,
        "saturated": nuclei["saturation"] > MAX_SATURATION,
        "blurred": nuclei["focus"] < MIN_FOCUS,
        "concave": (nuclei["concavities"] > 0)
        & (nuclei["concavity_depth"] > MAX_CONCAVITY_RADII * own_radius),
        "irregular": nuclei["fourier_residual"] > MAX_FOURIER_RESIDUAL,
    }
    codes = np.select(list(conditions.values()), list(range(1, len(conditions) + 1)), 0)
    return {"usable": codes == 0, "reason": Categorical(codes, ("", *conditions))}
