"""The steps that workflows share: a detector on a batch, and the part that each tile keeps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.methods.protocols import Detector, Estimate, Labels, split_batch
from gpu_seg.pipeline.tile_results import FRAGMENTS, POINTS, TileResults
from gpu_seg.tiling.stitching import encode_borders
from gpu_seg.tiling.tile_batch import TileBatch


class Fragments(NamedTuple):
    """The outputs of the stage `extract_fragments`. `offsets` is always on the host."""

    runs: Array
    offsets: NDArray[np.int64]
    source_labels: Array
    borders: Array

    @property
    def size(self) -> int:
        return int(self.offsets[-1, FRAGMENTS])

    def get_tiles(self) -> NDArray[np.int64]:
        """Return the index of each fragment's tile."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets[:, FRAGMENTS]))

    def find(self, tiles: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.int32]:
        """Return the fragment that each of `labels` has in its tile, or 0. All is on the host."""
        keys = np.append(self.get_tiles() << 32 | self.source_labels, np.iinfo(np.int64).max)
        queries, order = tiles.astype(np.int64) << 32 | labels, np.argsort(keys)
        rows = order[np.searchsorted(keys[order], queries)]
        return np.where(keys[rows] == queries, rows + 1, 0).astype(np.int32)

    def to_results(self, point_tiles: NDArray[Any] | None = None, **tables: Any) -> TileResults:
        """Return the results with these fragments, whose `borders` must be on the host."""
        offsets = np.zeros((len(self.offsets), 3), np.int64)
        offsets[:, :POINTS] = self.offsets
        if point_tiles is not None:
            offsets[:, POINTS] = np.searchsorted(point_tiles, np.arange(len(offsets)))
        return TileResults(offsets, self.runs, encode_borders(self.borders), **tables)


def segment_tiles(detector: Detector[Any], estimate: Estimate[Any], batch: TileBatch) -> Labels:
    """Return the labels of every window of `batch`, with 0 in the margins that were not scanned."""
    backend, max_label, labels = batch.backend, 0, None
    radii = []
    for indices, part, parameters in split_batch(detector, estimate, batch):
        found = detector.segment(part, parameters)
        if part is batch:
            return found
        assert found.max_label is not None
        labels = backend.zeros(batch.shape, np.int32) if labels is None else labels
        distinct = (
            found.labels + (found.labels > 0) * np.int32(max_label) if max_label else found.labels
        )
        corners, (_, height, width) = part.windows[:, :2] - batch.windows[indices, :2], part.shape
        for y, x in np.unique(corners, axis=0).tolist():
            selected = np.flatnonzero((corners == (y, x)).all(axis=1))
            labels[indices[selected], y : y + height, x : x + width] = distinct[selected]
        radii += [(a + max_label, b + max_label, radius) for a, b, radius in found.regional_radii]
        max_label += found.max_label
    labels = backend.zeros(batch.shape, np.int32) if labels is None else labels
    return Labels(labels, max_label, tuple(radii))


def extract_fragments(batch: TileBatch, found: Labels, spans: Array | None = None) -> Fragments:
    """Return the parts of `found` in the interiors of `batch`. `spans` are its runs, if known."""
    backend, (_, height, width) = batch.backend, batch.shape
    spans = backend.encode_runs(found.labels) if spans is None else spans
    keys, max_key = backend.upload(spans[:, 2]), found.max_label
    if max_key is None:
        tiles = spans[:, 0].astype(np.int64) // (height * width)
        unique, inverse = backend.xp.unique(tiles * 2**32 + keys, return_inverse=True)
        keys, max_key = inverse.astype(np.int32), unique.size
    border_length = int((batch.interiors[:, 2:] - batch.interiors[:, :2]).max()) + 1
    return Fragments(
        *backend.extract_fragments(
            found.labels, spans, keys, max_key, upload_boxes(batch), border_length
        )
    )


def download_nested[T](backend: Backend, value: T) -> T:
    """Return nested tuples, lists and dicts with their arrays on the host, in one wait."""
    arrays: list[Array] = []
    _map_arrays(backend, arrays.append, value)
    results = iter(backend.download_all(*arrays))
    return _map_arrays(backend, lambda _: next(results), value)


def _map_arrays(backend: Backend, function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_arrays(backend, function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_arrays(backend, function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return function(value) if backend.is_resident(value) else value


def upload_boxes(batch: TileBatch) -> Array:
    """Return the (n, 8) interior and window of each tile, in the back end's memory."""
    return batch.backend.upload(np.concatenate([batch.interiors, batch.windows], axis=1))
