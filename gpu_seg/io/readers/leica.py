"""LIF, through liffile. Each image is a series, and each tile of a tile scan a field."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import liffile
import numpy as np
from numpy.typing import NDArray

from gpu_seg.io.series import Region, Series


def open_series(location: str) -> list[Series]:
    file = liffile.LifFile(location)
    lock = threading.Lock()

    def read_frame(image: Any, region: Region) -> NDArray[Any]:
        spans = zip(image.dims, region, strict=True)
        with lock:
            frame = image.frame(**{axis: span.start for axis, span in spans if axis not in "YXS"})
        return np.reshape(frame, [span.stop - span.start for span in region])

    weakref.finalize(read_frame, file.close)
    # The photon counts of a FLIM image are listed beside it, as an ordinary image.
    images = [image for image in file.images if not image.is_flim]
    name_counts = Counter(image.name for image in images)
    return [
        _create_series(
            image, read_frame, image.name if name_counts[image.name] == 1 else image.path
        )
        for image in images
    ]


def _create_series(
    image: Any, read_frame: Callable[[Any, Region], NDArray[Any]], name: str
) -> Series:
    axes, name = "".join(axis[0] for axis in image.dims), name.replace("/", "_")
    if not {"Y", "X"} <= set(image.dims) or set(image.frames.frame_dims) - {"Y", "X", "S"}:
        return Series.from_error(
            name, f"unsupported axes {axes}: the image was not scanned in y by x planes"
        )
    steps = [np.diff(image.coords.get(axis, [])[:2]) for axis in "ZYX"]  # in metres
    z, y, x = (abs(float(step[0])) * 1e6 if len(step) else 0.0 for step in steps)
    return Series(
        name=name,
        axes=axes,
        shape=image.shape,
        dtype=image.dtype,
        chunks=tuple(size if axis in "YXS" else 1 for axis, size in image.sizes.items()),
        decode=partial(read_frame, image),
        channels=tuple(map(str, image.coords.get("C", ()))),
        is_rgb="S" in image.dims,
        pixel_size=(y, x) if y and x else None,
        z_spacing=z or None,
    )
