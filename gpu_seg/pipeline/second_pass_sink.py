"""The sink that runs the second pass between the stitching of a field and its output."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import FieldReader
from gpu_seg.io.metadata import ResultStatistics
from gpu_seg.io.publisher import PendingResult
from gpu_seg.io.writers.ome_zarr import LabelPyramid
from gpu_seg.pipeline.checkpoints import BlockStore, CheckpointStore, MemoryStore
from gpu_seg.pipeline.compartments import CompartmentPass
from gpu_seg.pipeline.executors import PipelineExecutor, TaskGroup
from gpu_seg.pipeline.file_sink import FileSink, complete_pyramid, write_shard
from gpu_seg.pipeline.job import Job
from gpu_seg.pipeline.runner import BlockTotals
from gpu_seg.pipeline.workflows.base import SecondPass
from gpu_seg.tiling.stitching import PART_TILES, Stitcher

CHANNELS_PER_FULL_PART = 10  # with more, the parts of the table get fewer rows to bound memory


class SecondPassSink:
    """Holds the output of `sink` back until every nucleus has its id and has been measured."""

    def __init__(
        self,
        sink: FileSink,
        pending: PendingResult,
        options: SecondPass,
        on_block: Callable[[int, int], None],
        *,
        is_resumable: bool,
    ) -> None:
        """`on_block` receives the index of each block that has started, and the block count."""
        self._on_block = on_block
        self._sink, self._pending, self._options = sink, pending, options
        self._is_resumable, self._tasks = is_resumable, TaskGroup()

    def create_store(self, plan: Any) -> BlockStore:
        return self._sink.create_store(plan)

    def write(self, job: Job, stitcher: Stitcher, executor: PipelineExecutor) -> None:
        self._stitcher = stitcher

    def finish(self, job: Job, totals: BlockTotals, executor: PipelineExecutor) -> ResultStatistics:
        started, limits = time.perf_counter(), executor.backend_info.block_limits
        chunk_channel_count = FieldReader(self._pending.field).get_chunk_channel_count()
        store = self._create_second_store()
        second = CompartmentPass.create(job, self._options, limits, store, chunk_channel_count)
        # Blocks are smaller than in the first pass, so more of them fit in the same memory.
        max_pending = executor.max_pending_blocks * (limits.max_pixels // limits.min_pixels)
        blocks = second.layout.list_blocks()
        for index, block in enumerate(blocks):
            tiles = job.grid.get_indices(job.grid.find_tiles(second.get_label_box(block)))
            tile_ids = self._stitcher.get_tile_ids(tiles)
            self._tasks.add(executor.submit(second.process_block, job, block, tile_ids))
            self._tasks.wait(min(max_pending, 2 * executor.worker_count))
            self._on_block(index, len(blocks))
        self._tasks.wait()
        if self._options.expansion is not None:
            self._write_cells(second, executor)
        totals.seconds["compartments"] = time.perf_counter() - started

        job = replace(job, plan=replace(job.plan, compartments=second))
        scale = min(CHANNELS_PER_FULL_PART / len(second.channels), 1)
        self._stitcher.part_tiles = max(int(PART_TILES * scale), 1)
        self._sink.write(job, self._stitcher, executor)
        return self._sink.finish(job, totals, executor)

    def close(self) -> None:
        self._tasks.cancel()
        self._sink.close()

    def _create_second_store(self) -> BlockStore:
        if not self._is_resumable:
            return MemoryStore()
        directory = self._pending.paths.work_directory / "compartments"
        directory.mkdir(exist_ok=True)
        return CheckpointStore(directory)

    def _write_cells(self, second: CompartmentPass, executor: PipelineExecutor) -> None:
        field = self._pending.field
        pyramid = LabelPyramid(
            self._pending.paths.staging_directory / "cells.ome.zarr", field.image_shape
        )
        for shard in pyramid.list_shards(field.box):
            self._tasks.add(executor.submit(_write_cell_shard, second, pyramid, field.box, shard))
            self._tasks.wait(2 * executor.worker_count)
        complete_pyramid(pyramid, field, self._tasks, executor)


def _write_cell_shard(second: CompartmentPass, pyramid: LabelPyramid, box: Box, shard: Box) -> None:
    write_shard(pyramid, box, shard, second.grid, second.load_cell_strips(shard.relative_to(box)))
