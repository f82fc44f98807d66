"""Tissue regions, and the watershed that outlines them."""

from typing import Any

import numpy as np

from gpu_seg.api.checks import validate_image, validate_labels, validate_shapes
from gpu_seg.backends import Backend, get_array_backend, get_backend
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import read_window, slice_window
from gpu_seg.core.options import TissueOptions
from gpu_seg.kernels.flood import MASKED
from gpu_seg.methods.tissue.detector import TissueDetector
from gpu_seg.pipeline.arrays import compute_labels

MAX_FLOODED_PIXELS = 500_000_000  # passes between basins are counted in 32 bits


def segment_tissue(
    image: Any,
    *,
    markers: str = "clustering",
    object_point: tuple[int, int] | None = None,
    background_point: tuple[int, int] | None = None,
    backend: str | Backend = "auto",
    classes: int = 4,
    object_class: int | None = None,
    fuzzy_kmeans: bool = False,
    published: bool = False,
) -> Any:
    """Label the regions of one kind of tissue, such as bone, in a bright-field image.

    Parameters
    ----------
    image
        Grey, as for `segment_nuclei`, or y by x by RGB(A), which is turned to grey.
    markers
        "clustering", or "fuzzy" for the rules, which need both points.
    object_point, background_point
        A (y, x) inside the object, and one outside. For clustering, the first picks the class.
    backend
        As for `segment_nuclei`.
    classes, object_class, fuzzy_kmeans
        For clustering. Class 1 is the darkest. By default the object is the class that is most
        dark, smooth and solid.
    published
        Whether to keep to the paper's steps.

    Returns
    -------
    labels
        As for `segment_nuclei`, with an id for each connected region.

    Examples
    --------
    >>> from gpu_seg.simulate import simulate_tissue
    >>> image, bone = simulate_tissue(0)
    >>> bool(((segment_tissue(image) > 0) == bone).mean() > 0.98)
    True
    """
    options = TissueOptions(
        markers, object_point, background_point, classes, object_class, fuzzy_kmeans, published
    )
    is_color = np.ndim(image) == 3 and np.shape(image)[2] in (3, 4)
    image = validate_image("image", image, ndim=3 if is_color else 2)
    return compute_labels(image, TissueDetector((0,), options), get_backend(backend))


def watershed(
    relief: Any, markers: Any, mask: Any = None, *, backend: str | Backend = "auto"
) -> Any:
    """Flood a relief from its markers, across the sides of pixels.

    A pixel takes the label of its neighbour where the water stands lowest. Level water drains
    by the fewest steps to its rim or to a marker, and any other tie goes to the first of the
    neighbours above, left, right and below. Without ties, the result is scikit-image's.

    Parameters
    ----------
    relief
        A y by x array of any integer or float type, with up to 500 million pixels.
    markers
        Integer labels of the same shape, from 1 to 2**31 - 1, and 0 elsewhere.
    mask
        Water stays where this is true.
    backend
        As for `segment_nuclei`.

    Returns
    -------
    labels
        uint32, with 0 where no water came. A CuPy array for a CuPy `relief`.

    Examples
    --------
    >>> watershed([[0, 1, 5, 2, 0]], [[7, 0, 0, 0, 3]]).tolist()
    [[7, 7, 7, 3, 3]]
    """
    relief, markers = validate_image("relief", relief), validate_labels("markers", markers)
    mask = None if mask is None else validate_image("mask", mask)
    validate_shapes(relief=relief, markers=markers, mask=mask)
    if (relief.shape[0] + 2) * (relief.shape[1] + 2) > MAX_FLOODED_PIXELS:
        raise InputError(
            f"relief has shape {relief.shape}, above the limit of {MAX_FLOODED_PIXELS:,} px"
        )
    started, bounds = get_backend(backend), Box(0, 0, *relief.shape)
    heights = started.stack([read_window(relief, bounds)])
    seeds = started.stack([slice_window(markers, bounds)])
    lowest, highest = map(int, started.download_all(seeds.min(), seeds.max()))
    if lowest < 0 or highest >= 2**31:
        value = lowest if lowest < 0 else highest
        raise InputError(f"markers must be 0, or labels from 1 to 2**31 - 1, not {value}")
    seeds = seeds.astype(np.int32, copy=False)
    if mask is not None:
        seeds = started.xp.where(started.stack([slice_window(mask, bounds)]) != 0, seeds, MASKED)
    if heights.dtype.kind == "f" and ((heights != heights) & (seeds >= 0)).any():
        raise InputError("relief holds NaN: leave those pixels out with mask")
    return get_array_backend(relief, started).upload(
        started.flood(heights, seeds)[0].view(np.uint32)
    )
