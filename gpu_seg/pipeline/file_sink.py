"""The sink that writes a result's files to its staging directory while blocks still run."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import get_backend
from gpu_seg.core.geometry import Box
from gpu_seg.io.fields import Field
from gpu_seg.io.metadata import ResultStatistics
from gpu_seg.io.publisher import PendingResult
from gpu_seg.io.writers.ome_zarr import LabelPyramid
from gpu_seg.io.writers.parquet import ArrowTable, TableWriter, to_arrow
from gpu_seg.pipeline.checkpoints import BlockStore, CheckpointStore, MemoryStore
from gpu_seg.pipeline.executors import InlineExecutor, PipelineExecutor, TaskGroup
from gpu_seg.pipeline.job import Job
from gpu_seg.pipeline.objects import Strip
from gpu_seg.pipeline.runner import BlockTotals
from gpu_seg.pipeline.workflows.base import StoredWorkflow, Totals
from gpu_seg.tiling.grid import Grid
from gpu_seg.tiling.stitching import Part, Stitcher, TileIds

type _TablePart = tuple[dict[str, ArrowTable], Totals]

MIN_PENDING_TABLE_PARTS = 8


class FileSink:
    """Workers write the label shards. A thread for each table appends its row groups in order."""

    def __init__(
        self,
        pending: PendingResult,
        workflow: StoredWorkflow[Any],
        backend_name: str,
        *,
        is_resumable: bool,
    ) -> None:
        """A field that `is_resumable` keeps its blocks on disk, and writes on several threads."""
        self._pending, self._workflow, self._backend_name = pending, workflow, backend_name
        self._is_resumable, self._directory = is_resumable, pending.paths.staging_directory
        self._pyramid = LabelPyramid(
            self._directory / f"{workflow.labels_name}.ome.zarr", pending.field.image_shape
        )
        self._unwritten_shards = self._pyramid.list_shards(pending.field.box)[::-1]
        self._totals: Counter[str] = Counter()
        self._label_tasks, self._table_tasks, self._stack = TaskGroup(), TaskGroup(), ExitStack()
        self._writers: dict[str, tuple[TableWriter, Executor]] = {}

    def create_store(self, plan: Any) -> BlockStore:
        self._pending.prepare(plan, self._backend_name)
        work_directory = self._pending.paths.work_directory
        return CheckpointStore(work_directory) if self._is_resumable else MemoryStore()

    def write(self, job: Job, stitcher: Stitcher, executor: PipelineExecutor) -> None:
        field = self._pending.field
        for name in () if self._writers else self._workflow.table_names:
            writer = self._stack.enter_context(TableWriter(self._directory / f"{name}.parquet"))
            thread: Executor = ThreadPoolExecutor(1) if self._is_resumable else InlineExecutor()
            self._writers[name] = writer, self._stack.enter_context(thread)
        max_pending = len(self._writers) * max(executor.worker_count, MIN_PENDING_TABLE_PARTS)
        for part in stitcher.pop_parts():
            future = executor.submit(_build_arrow_tables, job, field.name, part)
            for name, (_, writer_thread) in self._writers.items():
                self._table_tasks.add(writer_thread.submit(self._append_rows, name, future))
            self._table_tasks.wait(max_pending)

        while self._unwritten_shards:
            shard = self._unwritten_shards[-1]
            tiles = job.grid.get_indices(job.grid.find_tiles(shard.relative_to(field.box)))
            if tiles[-1] >= stitcher.resolved_tiles:
                break
            self._unwritten_shards.pop()
            tile_ids = stitcher.get_tile_ids(tiles)
            self._label_tasks.add(
                executor.submit(_write_labels, job, self._pyramid, field.box, shard, tile_ids)
            )
            self._label_tasks.wait(2 * executor.worker_count)

    def _append_rows(self, name: str, future: Future[_TablePart]) -> None:
        tables, totals = future.result()
        if name in tables:
            self._writers[name][0].append(tables[name])
        if name == self._workflow.table_names[0]:
            self._totals.update(totals)

    def finish(self, job: Job, totals: BlockTotals, executor: PipelineExecutor) -> ResultStatistics:
        started, field = time.perf_counter(), self._pending.field
        complete_pyramid(self._pyramid, field, self._label_tasks, executor)
        self._table_tasks.wait()
        self._stack.close()
        summary = self._workflow.finalize(
            job.plan, dict(self._totals), totals.thumbnail, self._directory
        )
        return ResultStatistics(
            backend=self._backend_name,
            **summary._asdict(),
            tiles=job.grid.tiles.area,
            tiles_reused=totals.reused_tiles,
            times=totals.seconds | {"write": time.perf_counter() - started},
        )

    def close(self) -> None:
        self._label_tasks.cancel()
        self._table_tasks.cancel()
        self._stack.close()


def _build_arrow_tables(job: Job, field_name: str, part: Part) -> _TablePart:
    tables, totals = job.build_tables(part)
    return {name: to_arrow(columns, field_name) for name, columns in tables.items()}, totals


def complete_pyramid(
    pyramid: LabelPyramid, field: Field, tasks: TaskGroup, executor: PipelineExecutor
) -> None:
    """Wait for the `tasks` that write the shards, and write the metadata and the coarse levels."""
    pyramid.write_metadata(field.pixel_size, field.origin)
    tasks.wait()
    for chunks in pyramid.list_coarse_chunks(field.box):
        for chunk in chunks:
            tasks.add(executor.submit(pyramid.write_coarse_chunk, *chunk))
        tasks.wait()


def _write_labels(job: Job, pyramid: LabelPyramid, box: Box, shard: Box, tile_ids: TileIds) -> None:
    write_shard(pyramid, box, shard, job.grid, job.load_strips(tile_ids))


def write_shard(
    pyramid: LabelPyramid, box: Box, shard: Box, grid: Grid, tile_strips: Iterable[Strip]
) -> None:
    """Write `shard`, a box of the slide, from the tiles under it. The field shows `box`."""
    cpu = get_backend("cpu")
    strips = [
        (grid.get_interior_box(tiles).translate(box.top, box.left), results, ids)
        for tiles, results, ids in tile_strips
        if ids.any()
    ]

    def rasterize(level: int, windows: Sequence[Box]) -> Iterator[NDArray[np.uint32] | None]:
        first = windows[0]
        in_row = [s for s in strips if s[0].top < first.bottom and first.top < s[0].bottom]
        labels = cpu.empty(first.downsample(1 << level).shape, np.uint32)
        for window in windows:
            parts = [s for s in in_row if s[0].left < window.right and window.left < s[0].right]
            if parts:
                labels.fill(0)
            top, left = window.top - box.top, window.left - box.left
            for _, results, ids in parts:
                cpu.rasterize_runs(results.runs, ids, results.first_label, top, left, level, labels)
            yield labels if parts else None

    pyramid.write_shard(shard, rasterize)
