"""Sinks that keep a field's labels or tables in memory, for the array functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_seg.backends import Backend, get_backend
from gpu_seg.core.columns import Categorical, Columns
from gpu_seg.core.geometry import Box
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.pipeline.checkpoints import MemoryStore
from gpu_seg.pipeline.executors import PipelineExecutor
from gpu_seg.pipeline.job import Job
from gpu_seg.pipeline.runner import BlockTotals
from gpu_seg.tiling.stitching import Stitcher

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class EncodedLabels:
    """A field's labels as runs, from which any part can be rasterised."""

    blocks: list[tuple[Box, Array, Array]]
    """Each block's pixels, its runs, and the id of each of its fragments."""

    def rasterize(self, box: Box, backend: str | Backend = "cpu") -> Array:
        """Return `box` as uint32 labels in the memory of `backend`."""
        started = get_backend(backend)
        labels = started.xp.zeros(box.shape, np.uint32)

        def rasterize_block(block: tuple[Box, Array, Array]) -> None:
            runs, ids = map(started.upload, block[1:])
            started.rasterize_runs(runs, ids, 1, box.top, box.left, 0, labels)

        started.map(rasterize_block, [b for b in self.blocks if b[0].intersect(box).area])
        return labels


class _MemorySink:
    """Nothing is gained by streaming into memory, so all work waits for `finish`."""

    def create_store(self, plan: Any) -> MemoryStore:
        return MemoryStore()

    def write(self, job: Job, stitcher: Stitcher, executor: PipelineExecutor) -> None:
        self._stitcher = stitcher

    def close(self) -> None:
        pass


class LabelSink(_MemorySink):
    def finish(self, job: Job, totals: BlockTotals, executor: PipelineExecutor) -> EncodedLabels:
        return EncodedLabels(
            [
                (
                    job.grid.get_interior_box(block),
                    job.store.load(block).runs,
                    self._stitcher.get_tile_ids(job.grid.get_indices(block)).ids,
                )
                for block in job.layout.list_blocks()
            ]
        )


class TableSink(_MemorySink):
    """Returns the workflow's first table."""

    def finish(self, job: Job, totals: BlockTotals, executor: PipelineExecutor) -> "pd.DataFrame":
        import pandas as pd

        futures = [executor.submit(job.build_tables, part) for part in self._stitcher.pop_parts()]
        tables = (future.result()[0][job.workflow.table_names[0]] for future in futures)
        frames = [pd.DataFrame(dict(_decode_text(table)), copy=False) for table in tables]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def _decode_text(table: Columns) -> Iterator[tuple[str, Any]]:
    import pandas as pd

    for name, column in table.items():
        is_text = isinstance(column, Categorical)
        yield name, pd.array(column.categories, "str").take(column.codes) if is_text else column
