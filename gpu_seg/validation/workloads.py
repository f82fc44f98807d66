"""The images and the calls of the array functions that `verify` and `bench` run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from scipy.ndimage import distance_transform_edt

import cpu_reference
from gpu_seg import find_probes, measure_nuclei, segment_nuclei, segment_tissue
from gpu_seg.backends import Backend, get_backend
from gpu_seg.core import rle
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import read_window
from gpu_seg.core.options import METHODS
from gpu_seg.io.channels import find_channel, find_nuclear_channel
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import find_sources
from gpu_seg.measure.intensity import list_object_pixels
from gpu_seg.simulate import simulate_field, simulate_slide, simulate_tissue

CELL_EXPANSION_PX = 6
SMALL_NUCLEI_BINNING = 4
BLEED_THROUGH = 0.5
MAX_WINDOW_SIDE_PX = 512
"""The reference is slow, so only the centre of a larger input is verified."""
MIN_BIOPSY_SIDE_PX = 160
MAX_BIOPSY_SIDE_PX = 512
"""A larger biopsy is a mirrored copy of one of this size."""


@dataclass(frozen=True)
class Workload:
    """An array function with its options bound, and the 2D image to run it on."""

    name: str
    function: Callable[..., Any]
    image: Any

    def run(self, backend: Backend) -> Any:
        """Return a DataFrame, or a label image in the memory of `backend`."""
        return self.function(backend.upload(self.image), backend=backend)


def create_workloads(nuclei: NDArray[Any], probes: NDArray[Any]) -> list[Workload]:
    """Return the fluorescence workloads, then the tissue ones at the size and dtype of `nuclei`."""
    return [
        *create_fluorescence_workloads(nuclei, probes),
        *create_tissue_workloads(nuclei.shape, nuclei.dtype),
    ]


def create_fluorescence_workloads(nuclei: NDArray[Any], probes: NDArray[Any]) -> list[Workload]:
    """Return each nucleus method, each probe method and the measurement, on two 2D channels."""
    detections = [
        Workload(f"{name}, {method}", partial(function, method=method), image)
        for method in METHODS
        for name, function, image in (
            ("nuclei", segment_nuclei, nuclei),
            ("probes", find_probes, probes),
        )
    ]
    labels = segment_nuclei(nuclei, backend="cpu")
    leaky = probes + BLEED_THROUGH * nuclei.astype(np.float32)
    find_in_nuclei = partial(find_probes, nuclei=labels, nuclear_image=nuclei)
    return [
        *detections,
        Workload("probes in nuclei", find_in_nuclei, leaky),
        Workload("measurement", partial(measure_nuclei, nuclei=labels), nuclei),
        Workload("cell expansion", _expand_cells, labels),
        Workload("channels in cells", partial(_measure_channels, labels=labels), probes),
        Workload("label overlay", _overlay_shifted, labels),
    ]


def _overlay_shifted(labels: Any, backend: Backend) -> Any:
    """Lay the odd labels, moved by a few rows, over all of them, as a second pass would."""
    lower, count = labels[None].astype(np.int32), int(backend.download(labels).max())
    upper = backend.upload(np.roll(backend.download(lower), CELL_EXPANSION_PX, axis=1))
    is_odd = backend.upload(np.arange(count + 1) % 2 == 1)
    return backend.overlay_labels(lower, count, upper, is_odd, 0.3)[0]


def _expand_cells(labels: Any, backend: Backend) -> Any:
    return backend.expand_labels(labels[None], CELL_EXPANSION_PX**2)[0]


def _measure_channels(image: Any, labels: NDArray[np.uint32], backend: Backend) -> pd.DataFrame:
    """Return the first pixel of each label, and the intensities of `image` within it."""
    box = Box(0, 0, *image.shape)
    spans = get_backend("cpu").encode_runs(labels[box.slices][None].astype(np.int32))
    runs = rle.sort_by_label(rle.from_spans(spans, box))
    indices, offsets = list_object_pixels(backend, runs, box)
    table = backend.download(backend.measure_pixels(image[None], indices, backend.upload(offsets)))
    corners = runs[rle.get_label_offsets(runs)[:-1], : rle.X + 1]
    columns = ["y", "x", "total", "squares", "max"]
    return pd.DataFrame(np.hstack([corners, table[:, 0]]), columns=columns)


def create_tissue_workloads(shape: tuple[int, ...], dtype: DTypeLike) -> list[Workload]:
    """Return each tissue method, on a simulated biopsy of at least `shape` (height, width)."""
    height, width = np.clip(shape, MIN_BIOPSY_SIDE_PX, MAX_BIOPSY_SIDE_PX).tolist()
    biopsy, bone = simulate_tissue(0, (height, width))
    padding = [(0, size) for size in np.maximum(np.subtract(shape, biopsy.shape), 0)]
    image = np.pad(biopsy, padding, "symmetric").astype(np.result_type(dtype, np.uint8))
    segment_fuzzy = partial(
        segment_tissue,
        markers="fuzzy",
        object_point=find_innermost_point(bone),
        background_point=find_innermost_point(~bone),
    )
    return [
        Workload("tissue, clustering", segment_tissue, image),
        Workload("tissue, fuzzy", segment_fuzzy, image),
    ]


def find_innermost_point(mask: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the (y, x) of the pixel of `mask` that is farthest from its boundary."""
    distances = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(distances.argmax(), mask.shape)
    return int(y), int(x)


def simulate_images() -> list[NDArray[np.uint8]]:
    """Return the default inputs of `verify`: a few large nuclei, and many small ones."""
    nuclei, probes = simulate_slide(1, 2, 2).image
    binned = cpu_reference.downsample(nuclei[None], SMALL_NUCLEI_BINNING)[0].astype(np.uint8)
    small_nuclei = np.pad(binned, [(0, size) for size in binned.shape], "symmetric")
    height, width = small_nuclei.shape
    return [
        simulate_field(1, shape=(400, 500)).image,
        np.stack([small_nuclei, probes[:height, :width]]),
    ]


def read_central_window(
    location: str, *, nuclei: str | None, probes: str | None, axes: str | None
) -> NDArray[Any]:
    """Return the centre of the first field at `location`, with shape (2, height, width).

    `nuclei` and `probes` name the two channels. By default they are the nuclear channel, or
    channel 0 if there is none, and the channel after it.
    """
    source = find_sources(location)[0]
    try:
        field = list_fields(source, axes=axes)[0]
        try:
            stain = find_nuclear_channel(field)
        except InputError:
            stain = 0  # any channel can check the arithmetic
        stain = stain if nuclei is None else find_channel(field, nuclei)
        probe = (stain + 1) % len(field.channels) if probes is None else find_channel(field, probes)
        y, x = (size // 2 for size in field.image_shape)
        box = Box(y, x, y, x).expand(MAX_WINDOW_SIDE_PX // 2).intersect(field.box)
        return np.stack(
            [read_window(field.get_channel(channel), box) for channel in (stain, probe)]
        )
    except InputError as error:
        raise InputError(f"{source.redacted_location}: {error}") from None
