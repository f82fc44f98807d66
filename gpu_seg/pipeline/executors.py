"""Where a pipeline's tasks run: on the calling thread, on a thread pool, or on Dask workers."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from contextlib import closing
from typing import Any, NamedTuple

from gpu_seg.backends import Backend, get_backend
from gpu_seg.backends.base import BlockLimits
from gpu_seg.core.threads import ThreadPool, cancel_and_wait, run_ahead
from gpu_seg.pipeline.job import BackendHandle


class InlineExecutor(Executor):
    """Runs each task at once, on the thread that submits it."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class BackendInfo(NamedTuple):
    """What a worker reports of its back end. The submitting process may have no GPU."""

    name: str
    block_limits: BlockLimits

    @classmethod
    def query(cls, backend: str | Backend) -> "BackendInfo":
        started = get_backend(backend)
        return cls(started.name, started.block_limits)


class PipelineExecutor(Executor):
    """An executor with its back end, and a bound on the blocks that all fields have under way."""

    def __init__(
        self,
        executor: Executor,
        handle: BackendHandle,
        backend_info: BackendInfo,
        worker_count: int,
        max_pending_blocks: int,
    ) -> None:
        self.handle, self.backend_info, self.worker_count = handle, backend_info, worker_count
        self.max_pending_blocks, self.is_stopped = max_pending_blocks, False
        self._executor = executor
        self._block_slots = threading.Semaphore(max_pending_blocks)
        self._field_lock = threading.Lock()

    @classmethod
    def inline(cls, handle: BackendHandle) -> "PipelineExecutor":
        return cls(InlineExecutor(), handle, BackendInfo.query(handle.backend), 1, 1)

    @classmethod
    def on_threads(cls, pool: ThreadPool, backend: Backend) -> "PipelineExecutor":
        """Threads without a block of their own help with the chunks and tiles of the others'."""
        handle, thread_count = BackendHandle(backend, is_shared=True), pool.thread_count
        max_pending_blocks = min(thread_count + 1, backend.block_limits.max_pending)
        return cls(pool, handle, BackendInfo.query(backend), thread_count, max_pending_blocks)

    def check_memory(self, get_min_bytes: Callable[[], int]) -> str | None:
        """Return why no worker can read an input that needs that many bytes, or None."""
        return None

    @property
    def is_inline(self) -> bool:
        return isinstance(self._executor, InlineExecutor)

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._executor.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.is_stopped = True
        self._executor.shutdown(wait, cancel_futures=cancel_futures)

    def map_blocks[A, B](self, function: Callable[[A], B], blocks: Iterable[A]) -> Generator[B]:
        """Yield `function` of each of one field's `blocks` in order.

        Fields take turns: the next one starts as soon as this one's last block is submitted.
        """

        def submit_all() -> Generator[Future[B]]:
            with self._field_lock:
                for block in blocks:
                    yield self._submit_block(function, block)

        with (
            closing(submit_all()) as futures,
            closing(run_ahead(futures, self.max_pending_blocks)) as done,
        ):
            yield from (future.result() for future in done)

    def _submit_block[A, B](self, function: Callable[[A], B], block: A) -> Future[B]:
        self._block_slots.acquire()
        try:
            future = self.submit(function, block)
        except BaseException:
            self._block_slots.release()
            raise
        future.add_done_callback(lambda _: self._block_slots.release())
        return future


class TaskGroup:
    """The futures of tasks that are run for their effects. The first error is raised early."""

    def __init__(self) -> None:
        self._futures: deque[Future[Any]] = deque()

    def add(self, future: Future[Any]) -> None:
        self._futures.append(future)

    def wait(self, max_pending: int = 0) -> None:
        """Wait until at most `max_pending` tasks are left. Raise the error of any that failed."""
        while self._futures and (len(self._futures) > max_pending or self._futures[0].done()):
            self._futures[0].result()
            self._futures.popleft()

    def cancel(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        cancel_and_wait(self._futures)
