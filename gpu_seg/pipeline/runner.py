"""The pipeline. Every array function and every field of a batch goes through `run_pipeline`."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.sources import ImageSource
from gpu_seg.pipeline.checkpoints import BlockStore
from gpu_seg.pipeline.executors import PipelineExecutor
from gpu_seg.pipeline.job import BackendHandle, BlockSummary, Job
from gpu_seg.pipeline.layout import BlockLayout
from gpu_seg.pipeline.workflows.base import Workflow
from gpu_seg.tiling.grid import Grid
from gpu_seg.tiling.stitching import Stitcher


@dataclass(frozen=True)
class BlockTotals:
    """What the runner has gathered from all blocks."""

    thumbnail: NDArray[Any]
    reused_tiles: int
    seconds: dict[str, float]
    """Of each phase so far."""


class Sink[T](Protocol):
    """Receives a field's objects as their ids become final, and turns them into a `T`."""

    def create_store(self, plan: Any) -> BlockStore:
        """Return where blocks are kept, without any that another `plan` has produced."""

    def write(self, job: Job, stitcher: Stitcher, executor: PipelineExecutor) -> None:
        """Start the output of the tiles that `stitcher` has resolved since the last call."""

    def finish(self, job: Job, totals: BlockTotals, executor: PipelineExecutor) -> T:
        """Wait for the output of all tiles, and complete it."""

    def close(self) -> None:
        """Stop whatever is still under way. This is called last, even after an error."""


def run_pipeline[T](
    source: ImageSource,
    workflow: Workflow[Any],
    sink: Sink[T],
    executor: PipelineExecutor,
    on_block: Callable[[int, int], None] = lambda index, count: None,
) -> T:
    """Estimate the parameters of `source`, process its blocks, and stream the objects to `sink`.

    Blocks run ahead on `executor` while this thread stitches each finished band of them, and the
    sink writes behind. `on_block` receives each finished block's index and the block count.
    """
    started = time.perf_counter()
    plan = executor.submit(_estimate, source, workflow, executor.handle).result()
    estimated = time.perf_counter()
    grid = Grid.cover(source.shape, workflow.get_tiling(plan))
    layout = BlockLayout.create(
        grid,
        executor.backend_info.block_limits,
        itemsize=source.itemsize,
        channel_count=len(workflow.channels),
        extra_channel_count=len(workflow.extra_channels),
        is_striped=source.is_striped,
    )
    selection, store = workflow.get_selection(plan), sink.create_store(plan)
    tile_mask = selection.get_tile_mask(grid) if selection else None
    job = Job(source, workflow, plan, grid, layout, store, executor.handle, tile_mask)
    blocks, stitcher = layout.list_blocks(), Stitcher(grid, selection.locate if selection else None)
    band: list[BlockSummary] = []
    thumbnails, reused_tiles = [], 0
    with closing(sink), closing(executor.map_blocks(job.process_block, blocks)) as summaries:
        for index, summary in enumerate(summaries):
            on_block(index, len(blocks))
            reused_tiles += summary.is_reused * len(summary.seams.tiles)
            band.append(summary)
            if len(band) == layout.blocks_per_band:
                stitcher.add_band([each.seams for each in band])
                sink.write(job, stitcher, executor)
                thumbnails.append(np.concatenate([each.thumbnail for each in band], axis=2))
                band.clear()
        seconds = {"survey": estimated - started, "tiles": time.perf_counter() - estimated}
        totals = BlockTotals(np.concatenate(thumbnails, axis=1), reused_tiles, seconds)
        return sink.finish(job, totals, executor)


def _estimate(source: ImageSource, workflow: Workflow[Any], handle: BackendHandle) -> Any:
    with handle.reserve():
        return workflow.estimate(handle.get(), source)
