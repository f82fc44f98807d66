"""Schedule the fields of a batch: each small one as a task, and each slide as many."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gpu_seg.core.errors import BackendError
from gpu_seg.core.sources import ImageSource
from gpu_seg.core.threads import run_ahead
from gpu_seg.io.field_reader import MIN_CACHE_BYTES, FieldReader
from gpu_seg.io.metadata import ResultStatistics
from gpu_seg.io.output_directory import OutputDirectory, PendingResult, format_error
from gpu_seg.pipeline.executors import InlineExecutor, PipelineExecutor
from gpu_seg.pipeline.file_sink import FileSink
from gpu_seg.pipeline.job import BackendHandle
from gpu_seg.pipeline.progress import Progress
from gpu_seg.pipeline.runner import Sink, run_pipeline
from gpu_seg.pipeline.second_pass_sink import SecondPassSink
from gpu_seg.pipeline.workflows.base import StoredWorkflow

# With enough fields for every worker, one task takes a field up to this size from start to end.
MAX_WHOLE_FIELD_PIXELS = 20_000_000
MIN_FIELD_COUNT = 8
CONCURRENT_SLIDES = 3  # one is written, one has its blocks processed, and one is estimated
TASKS_PER_WORKER = 4  # of small fields wait in the queue


@dataclass(frozen=True)
class FieldTask:
    """One field, from its file to its staging directory."""

    workflow: StoredWorkflow[Any]
    pending: PendingResult
    check_input: Callable[[ImageSource], list[str]] | None = None
    """Returns warnings about the field before it is processed, or raises `InputError`."""

    @property
    def pixel_count(self) -> int:
        return self.pending.field.box.area

    def create_source(self, executor: PipelineExecutor) -> FieldReader:
        backend = executor.backend_info
        cache_bytes = max(backend.block_limits.max_bytes, MIN_CACHE_BYTES)
        return FieldReader(self.pending.field, backend.name == "cuda", cache_bytes)

    def run(
        self,
        executor: PipelineExecutor,
        on_block: Callable[[str, int, int], None] = lambda *_: None,
    ) -> ResultStatistics | str:
        """Return the result's statistics, or the cause for which this field alone has failed.

        `on_block` receives the name of the pass, a block's index in it, and its block count.
        """
        source = self.create_source(executor)
        if problem := executor.check_memory(source.get_min_bytes):
            return problem
        workflow, is_resumable = self.workflow, not executor.is_inline
        files = FileSink(
            self.pending, workflow, executor.backend_info.name, is_resumable=is_resumable
        )
        sink: Sink[ResultStatistics] = files
        if options := workflow.second_pass:
            on_measured = partial(on_block, "measuring blocks")
            sink = SecondPassSink(
                files, self.pending, options, on_measured, is_resumable=is_resumable
            )

        def compute() -> ResultStatistics:
            extended, check = workflow.extend_source(source), self.check_input
            warnings = check(workflow.restrict_source(extended)) if check else []
            statistics = run_pipeline(
                extended, workflow, sink, executor, partial(on_block, "blocks")
            )
            return replace(statistics, warnings=[*warnings, *statistics.warnings])

        return _catch_failure(compute)

    def run_inline(self, handle: BackendHandle) -> ResultStatistics | str:
        return self.run(PipelineExecutor.inline(handle))


def _catch_failure(compute: Callable[[], ResultStatistics | str]) -> ResultStatistics | str:
    """Only an unusable back end stops the batch. Unlike some errors, text always pickles."""
    try:
        return compute()
    except BackendError:
        raise
    except Exception as error:
        return format_error(error)


def process_fields(
    tasks: Sequence[FieldTask],
    executor: PipelineExecutor,
    output: OutputDirectory,
    progress: Progress,
) -> None:
    """Compute `tasks`, and hand each result or failure to `output`."""

    def publish(task: FieldTask, result: ResultStatistics | str) -> None:
        if isinstance(result, str):
            output.record_failure(task.pending, result)
        else:
            output.publish(task.pending, result)

    def submit_small(task: FieldTask) -> Future[ResultStatistics | str]:
        if problem := executor.check_memory(task.create_source(executor).get_min_bytes):
            return InlineExecutor().submit(str, problem)
        return executor.submit(task.run_inline, executor.handle)

    def process_slide(task: FieldTask) -> None:
        pass_count = 2 if task.workflow.second_pass else 1

        def on_block(stage: str, index: int, count: int) -> None:
            if index == 0:
                progress.start_stage(task.pending.paths.result_directory.name, stage, count)
            progress.advance(1, task.pixel_count / (count * pass_count))

        result = task.run(executor, on_block)
        if not executor.is_stopped:
            publish(task, result)

    progress.start_batch(len(tasks), sum(task.pixel_count for task in tasks))
    limits = executor.backend_info.block_limits
    max_pixels = limits.min_pixels
    if len(tasks) >= max(2 * executor.worker_count, MIN_FIELD_COUNT):
        max_pixels = max(max_pixels, MAX_WHOLE_FIELD_PIXELS)
    small = [task for task in tasks if task.pixel_count <= max_pixels]
    slides = [task for task in tasks if task.pixel_count > max_pixels]

    largest = max((task.pixel_count for task in small), default=1)
    max_pending = min(
        TASKS_PER_WORKER * executor.worker_count,
        executor.max_pending_blocks * max(limits.max_pixels // largest, 1),
    )
    with ThreadPoolExecutor(CONCURRENT_SLIDES, "gpu-seg-slide") as drivers:
        try:
            futures = (submit_small(task) for task in small)
            for task, future in zip(small, run_ahead(futures, max_pending), strict=True):
                progress.advance(0, task.pixel_count)
                publish(task, _catch_failure(future.result))
            for driver in as_completed([drivers.submit(process_slide, task) for task in slides]):
                driver.result()
        except BaseException:
            drivers.shutdown(wait=False, cancel_futures=True)
            executor.shutdown(wait=False, cancel_futures=True)
            raise
