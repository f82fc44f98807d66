"""The pipeline with arrays as its source, and memory as its sink."""

import tempfile
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend, get_array_backend, get_backend
from gpu_seg.core.geometry import Box
from gpu_seg.core.images import LumaImage, to_host
from gpu_seg.core.sources import ArraySource
from gpu_seg.core.threads import get_shared_pool
from gpu_seg.methods.protocols import Detector
from gpu_seg.pipeline.executors import PipelineExecutor
from gpu_seg.pipeline.job import BackendHandle
from gpu_seg.pipeline.memory_sinks import EncodedLabels, LabelSink, TableSink
from gpu_seg.pipeline.runner import Sink, run_pipeline
from gpu_seg.pipeline.workflows.base import Workflow
from gpu_seg.pipeline.workflows.segmentation import SegmentationWorkflow

if TYPE_CHECKING:
    import pandas as pd

SLAB_BYTES = 2**28  # of a Dask array are computed at a time


def compute_labels(image: Any, detector: Detector[Any], backend: Backend) -> Any:
    """Return the uint32 labels of a (y, x) or (y, x, RGB) `image`, as an array of its kind."""
    segmentation = _Segmentation(image, detector, backend)
    if not _is_dask_array(image):
        return segmentation().rasterize(
            Box(0, 0, *image.shape[:2]), get_array_backend(image, backend)
        )

    import dask.array
    from dask.delayed import delayed

    # Ids count through the whole image, so every chunk of labels depends on one task.
    encoded = delayed(segmentation.compute_on_host, pure=False)()
    meta = np.empty((0, 0), np.uint32)
    return dask.array.map_blocks(_rasterize_chunk, encoded, chunks=image.chunks[:2], meta=meta)


def compute_table(
    images: Mapping[int, Any], workflow: Workflow[Any], backend: Backend
) -> "pd.DataFrame":
    """Return the first table of `workflow` for `images`, which are arrays by channel index."""
    return _run(images, workflow, TableSink(), backend)


def _run[T](
    images: Mapping[int, Any], workflow: Workflow[Any], sink: Sink[T], backend: Backend
) -> T:
    arrays = {key: _spill(a) if _is_dask_array(a) else a for key, a in images.items()}
    source = ArraySource(
        {key: LumaImage(a) if len(a.shape) == 3 else a for key, a in arrays.items()}
    )
    if backend.is_threaded and Box(0, 0, *source.shape).area > backend.block_limits.min_pixels:
        executor = PipelineExecutor.on_threads(get_shared_pool(), backend)
    else:
        executor = PipelineExecutor.inline(BackendHandle(backend, is_shared=False))
    return run_pipeline(source, workflow, sink, executor)


class _Segmentation:
    """Segments an image when it is called. Dask does not look into it for the image's graph."""

    def __init__(self, image: Any, detector: Detector[Any], backend: Backend) -> None:
        self._image, self._detector, self._backend = image, detector, backend
        self._cached: EncodedLabels | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_segmentation, (self._image, self._detector, self._backend.name)

    def __call__(self) -> EncodedLabels:
        workflow = SegmentationWorkflow(self._detector)
        return _run({0: self._image}, workflow, LabelSink(), self._backend)

    def compute_on_host(self) -> EncodedLabels:
        """The runs are kept, so that a later `compute` of any part only rasterises it."""
        with self._lock:
            if self._cached is None:
                blocks = self().blocks
                self._cached = EncodedLabels(
                    [(box, to_host(r).copy(), ids) for box, r, ids in blocks]
                )
            return self._cached


def _restore_segmentation(image: Any, detector: Detector[Any], backend: str) -> _Segmentation:
    return _Segmentation(image, detector, get_backend(backend))


def _rasterize_chunk(encoded: EncodedLabels, block_info: Any) -> NDArray[np.uint32]:
    (top, bottom), (left, right) = block_info[None]["array-location"]
    return encoded.rasterize(Box(top, left, bottom, right))


def _is_dask_array(array: object) -> bool:
    return hasattr(array, "__dask_graph__") and hasattr(array, "blocks")


def _spill(array: Any) -> NDArray[Any]:
    """Compute each chunk of a Dask array once, into a temporary file, and map that.

    The sample and the tiles overlap, so reading them from the graph would compute chunks again.
    """
    with tempfile.TemporaryFile() as file:
        row_count = max(SLAB_BYTES * array.numblocks[0] // array.nbytes, 1)
        for start in range(0, array.numblocks[0], row_count):
            slab = to_host(array.blocks[start : start + row_count].compute())
            file.write(np.ascontiguousarray(slab, array.dtype).data)
        file.flush()
        return np.asarray(np.memmap(file, array.dtype, "c", shape=array.shape))
