"""Refuse arrays that cannot be what their argument says."""

import os
from typing import Any

import numpy as np

from gpu_seg.core.errors import InputError


def validate_image(name: str, array: Any, ndim: int = 2) -> Any:
    """Return the argument `name` as a non-empty, real array with `ndim` axes."""
    if not hasattr(array, "shape"):
        if isinstance(array, str | os.PathLike):
            raise InputError(f"{name} must be an array, not a path: gpu_seg.run reads files")
        array = np.asarray(array)
    if len(array.shape) != ndim:
        raise InputError(
            f"{name} must be one channel, with axes y and x, but its shape is {tuple(array.shape)}"
        )
    if any(size != size for size in array.shape):
        raise InputError(f"{name} has chunks of unknown size: call its compute_chunk_sizes()")
    if 0 in array.shape:
        raise InputError(f"{name} is empty: its shape is {tuple(array.shape)}")
    if np.dtype(array.dtype).kind not in "biuf":
        raise InputError(f"{name} must hold integers or floats, not {array.dtype}")
    return array


def validate_labels(name: str, array: Any) -> Any:
    labels = validate_image(name, array)
    if np.dtype(labels.dtype).kind == "f":
        raise InputError(f"{name} must hold integer labels, not {labels.dtype}")
    return labels


def validate_shapes(**arrays: Any) -> None:
    (first, shape), *others = ((n, tuple(a.shape)) for n, a in arrays.items() if a is not None)
    for name, other in others:
        if other != shape:
            raise InputError(f"{name} has shape {other}, but {first} has shape {shape}")
