"""Reading the levels of a result's label images."""

import json
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.io.readers import wrap_read_errors

if TYPE_CHECKING:
    import dask.array

_open_lock = Lock()


class LabelLevel:
    """One level of a label image, opened on first use. `excluded_ids` read as background."""

    ndim = 2

    def __init__(self, path: Path, excluded_ids: Sequence[int]) -> None:
        self._path, self._excluded_ids = path, np.array(excluded_ids, np.int64)
        self._opened: tuple[Any, Callable[[Any], NDArray[Any]]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelLevel, (self._path, self._excluded_ids)  # the decoder cannot be pickled

    @property
    def shape(self) -> tuple[int, int]:
        return self._open()[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._open()[0].dtype

    def __getitem__(self, slices: tuple[slice, slice]) -> NDArray[np.uint32]:
        array, decode_chunk = self._open()
        (top, bottom, row_step), (left, right, column_step) = map(
            slice.indices, slices, array.shape
        )
        bounds, (height, width) = Box(0, 0, *array.shape), array.chunks
        box = Box(top, left, bottom, right).intersect(bounds)
        labels = np.empty(box.shape, array.dtype)
        tops, lefts = (
            range(top - top % height, bottom, height),
            range(left - left % width, right, width),
        )
        for y, x in product(tops, lefts):
            chunk = Box(y, x, y + height, x + width).intersect(bounds)
            with wrap_read_errors(f"{self._path} cannot be read"):
                values = decode_chunk(chunk.slices)
            overlap = chunk.intersect(box)
            labels[overlap.translate(-top, -left).slices] = values[overlap.translate(-y, -x).slices]
        if self._excluded_ids.size:
            labels = _erase_labels(labels, self._excluded_ids)
        return labels[::row_step, ::column_step]

    def to_dask(self) -> "dask.array.Array":
        import dask.array

        array = self._open()[0]
        labels = dask.array.from_zarr(array)
        if not self._excluded_ids.size:
            return labels
        return labels.map_blocks(_erase_labels, excluded_ids=self._excluded_ids, dtype=array.dtype)

    def _open(self) -> tuple[Any, Callable[[Any], NDArray[Any]]]:
        """Return the zarr array, and a function that decodes one of its chunks."""
        with _open_lock, wrap_read_errors(f"{self._path} cannot be read"):
            if self._opened is None:
                import zarr

                from gpu_seg.io.readers.zarr_chunks import create_chunk_decoder

                array: Any = zarr.open_array(self._path, mode="r", zarr_format=3)
                self._opened = array, create_chunk_decoder(array) or array.__getitem__
            return self._opened


def _erase_labels(labels: NDArray[np.uint32], excluded_ids: NDArray[Any]) -> NDArray[np.uint32]:
    return np.where(np.isin(labels, excluded_ids), 0, labels)


def open_label_image(path: Path, excluded_ids: Sequence[int]) -> list[LabelLevel]:
    """Return the levels of the OME-Zarr at `path`: full resolution, then each half of the last."""
    with wrap_read_errors(f"{path} cannot be read"):
        attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
        levels = attributes["ome"]["multiscales"][0]["datasets"]
        return [LabelLevel(path / level["path"], excluded_ids) for level in levels]
