"""Nuclei that come from a label image."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.core import rle
from gpu_seg.core.errors import InputError
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import Image, slice_window
from gpu_seg.core.sources import LABEL_CHANNEL, ImageSource
from gpu_seg.core.statistics import compute_weighted_median
from gpu_seg.methods.protocols import Estimate, Labels
from gpu_seg.tiling.grid import Tiling
from gpu_seg.tiling.tile_batch import TileBatch

MAX_LABEL = 2**31 - 1
MAX_WINDOW_PX = 4096  # the side of the squares in which the labels are scanned
COMPONENT_WINDOW_PX = 1024  # likewise for a binary mask. It cuts objects, so it is fixed
COMPONENT_HALO_PX = 2


@dataclass(frozen=True)
class ImportedParameters:
    radius: float = 0.0
    """Of the disc with the area-weighted median area, in pixels."""
    max_extent: int = 0
    """No bounding box has a longer side, in pixels."""
    is_binary: bool = False
    """Whether the nuclei are the 4-connected components of the pixels that are not 0."""
    ids: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    """0 and every id in ascending order, if `segment` gives indices into these."""

    crops_unscanned = False

    def to_json(self) -> dict[str, Any]:
        return {"radius": self.radius}

    def get_source_ids(self, labels: NDArray[np.int32]) -> NDArray[Any]:
        """Return the value in the label image for each of the `labels` from `segment`."""
        if self.ids is None:
            return labels.astype(np.uint32)
        ids = self.ids[np.minimum(labels, 1) if self.is_binary else labels]
        return ids.astype(np.promote_types(np.min_scalar_type(self.ids[-1]), np.uint32))


class _LabelRangeError(InputError):
    pass


@dataclass(frozen=True)
class ImportedLabels:
    """Takes the source's `LABEL_CHANNEL` as it is. Pixels with one label are one nucleus."""

    may_renumber: bool = False
    """Whether to accept ids above `MAX_LABEL`, and to split a binary mask into its components."""

    name = "imported"
    version = 1
    channels = (LABEL_CHANNEL,)

    def estimate_parameters(
        self, backend: Backend, source: ImageSource
    ) -> Estimate[ImportedParameters]:
        """Check the range of every label, and measure the typical area."""
        image, parameters = source.get_channel(LABEL_CHANNEL), ImportedParameters()
        try:
            labels, areas, extents = _measure_labels(backend, image, parameters)
        except _LabelRangeError:
            if not self.may_renumber:
                raise
            parameters = ImportedParameters(ids=_list_ids(backend, image))
            labels, areas, extents = _measure_labels(backend, image, parameters)
        if not len(labels):
            return Estimate(None, is_complete=True)
        if self.may_renumber and len(labels) == 1:
            ids = np.append(np.uint32(0), parameters.get_source_ids(labels))
            parameters = ImportedParameters(is_binary=True, ids=ids)
            _, areas, extents = _measure_labels(backend, image, parameters)
            extents *= 2  # a window's border may have halved a component
        radius = math.sqrt(compute_weighted_median(areas, areas) / math.pi)
        parameters = replace(parameters, radius=radius, max_extent=int(extents.max()))
        return Estimate(parameters, is_complete=True)

    def get_tiling(self, parameters: ImportedParameters | None) -> Tiling:
        return Tiling(COMPONENT_HALO_PX if parameters and parameters.is_binary else 0)

    def segment(self, batch: TileBatch, parameters: ImportedParameters) -> Labels:
        return _convert_labels(batch.backend, batch.load(LABEL_CHANNEL), parameters)


def _convert_labels(backend: Backend, stored: Any, parameters: ImportedParameters) -> Labels:
    if parameters.is_binary:
        return Labels(*backend.label_components(stored != 0))
    if parameters.ids is not None:
        stored = backend.xp.searchsorted(backend.upload(parameters.ids), stored)
    labels = stored.view(np.int32) if stored.dtype.itemsize == 4 else stored.astype(np.int32)
    return Labels(labels, max_label=None)


def _list_windows(image: Image, side: int) -> list[Box]:
    height, width = image.shape
    return [
        Box(top, left, min(top + side, height), min(left + side, width))
        for top in range(0, height, side)
        for left in range(0, width, side)
    ]


def _list_ids(backend: Backend, image: Image) -> NDArray[Any]:
    """Return 0 and all values of `image`, in ascending order."""

    def list_values(box: Box) -> NDArray[Any]:
        values = slice_window(image, box).ravel()
        return np.unique(np.append(values[:1], values[1:][values[1:] != values[:-1]]))

    parts = backend.map(list_values, _list_windows(image, COMPONENT_WINDOW_PX))
    ids = np.unique(np.concatenate([np.zeros(1, parts[0].dtype), *parts]))
    if ids[0] < 0:
        raise InputError(f"labels must be 0 for the background, or positive, not {ids[0]}")
    return ids


def _measure_labels(
    backend: Backend, image: Image, parameters: ImportedParameters
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return each distinct label, its area, and the longer side of its bounding box."""
    side = min(math.isqrt(backend.get_max_batch_pixels()), MAX_WINDOW_PX)
    windows = _list_windows(image, COMPONENT_WINDOW_PX if parameters.is_binary else side)
    tables = backend.map(partial(_measure_window, backend, image, parameters), windows)
    table = np.concatenate(tables, axis=1)
    labels, areas, *edges = table if parameters.is_binary else _merge_by_label(table)
    negated_top, negated_left, bottom, right = edges
    return labels, areas, np.maximum(bottom + negated_top, right + negated_left)


def _measure_window(
    backend: Backend, image: Image, parameters: ImportedParameters, box: Box
) -> NDArray[np.int64]:
    """Return the table of `_merge_by_label` for the labels in `box`."""
    stored = slice_window(image, box)
    stored = backend.stack([stored.astype(stored.dtype.newbyteorder("="), copy=False)])
    # The runs have the values of `stored` only if those fit in 32 bits.
    fits = np.can_cast(stored.dtype, np.uint32) or np.can_cast(stored.dtype, np.int32)
    is_checked = not fits and parameters.ids is None
    extremes = map(int, backend.download_all(stored.min(), stored.max())) if is_checked else ()
    spans = backend.encode_runs(_convert_labels(backend, stored, parameters).labels)
    y, x, lengths, labels = rle.from_spans(backend.download(spans), box).T
    for value in (*extremes, *labels[labels < 0][:1].astype(stored.dtype).tolist()):
        if not 0 <= value <= MAX_LABEL:
            raise _LabelRangeError(f"nuclei must be 0, or labels from 1 to 2**31 - 1, not {value}")
    return _merge_by_label(np.array([labels, lengths, -y, -x, y + 1, x + lengths], np.int64))


def _merge_by_label(table: NDArray[np.int64]) -> NDArray[np.int64]:
    """Merge the columns with one label. The rows are label, area, -top, -left, bottom and right."""
    table = table.take(np.argsort(table[0]), axis=1)
    starts = np.flatnonzero(np.diff(table[0], prepend=0))
    merged = np.maximum.reduceat(table, starts, axis=1)
    merged[1] = np.add.reduceat(table[1], starts)
    return merged
