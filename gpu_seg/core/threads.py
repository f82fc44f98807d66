"""Thread pools for work that releases the GIL, and maps that may be nested on them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice

MAX_THREADS = 16  # each may hold a tile
STREAM_BUFFER_SIZE = 4


class _ThreadState(threading.local):
    pool: "ThreadPool | None" = None
    is_serial = False


_state = _ThreadState()


def get_cpu_count() -> int:
    """Return the cores that this process may use, within its affinity and its cgroup quota."""
    import cv2

    return cv2.getNumberOfCPUs()


class ThreadPool(ThreadPoolExecutor):
    """A pool whose tasks share its threads, and no others, when they call `parallel_map`."""

    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count, "gpu-seg", initializer=self._bind_thread)
        self.thread_count = thread_count

    def _bind_thread(self) -> None:
        _state.pool = self


def get_shared_pool() -> ThreadPool:
    """Return this process's pool, which has a thread for each core."""
    return _create_pool(os.getpid())  # a forked child has none of its parent's threads


@cache
def _create_pool(process_id: int) -> ThreadPool:
    return ThreadPool(min(get_cpu_count(), MAX_THREADS))


@contextmanager
def disable_parallel_map() -> Iterator[None]:
    """Within this context, `parallel_map` runs on the calling thread alone."""
    previous, _state.is_serial = _state.is_serial, True
    try:
        yield
    finally:
        _state.is_serial = previous


def parallel_map[A, B](function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """Apply `function` to `items` on the calling thread's pool, or else on the shared pool.

    A pool's thread runs the items that no other has started, so calls can be nested without
    deadlock. No item is still running when this returns or raises.
    """
    items = list(items)
    if len(items) < 2 or _state.is_serial:
        return list(map(function, items))
    pool = _state.pool or get_shared_pool()
    futures = [pool.submit(function, item) for item in items]
    try:
        results = [
            function(item) if _state.pool and future.cancel() else None
            for item, future in zip(items, futures, strict=True)
        ]
        return [
            result if future.cancelled() else future.result()  # type: ignore[misc]
            for result, future in zip(results, futures, strict=True)
        ]
    finally:
        cancel_and_wait(futures)


def run_ahead[T](futures: Iterator[Future[T]], max_pending: int) -> Generator[Future[T]]:
    """Yield lazily submitted `futures` in order once they are done, with `max_pending` under way.

    Unlike `Executor.map`, this waits for the running tasks when it is closed.
    """
    pending: deque[Future[T]] = deque()
    try:
        pending.extend(islice(futures, max_pending))
        while pending:
            if pending[0].exception() is None:
                pending.extend(islice(futures, 1))
            yield pending.popleft()
            pending.extend(islice(futures, max_pending - len(pending)))
    finally:
        cancel_and_wait(pending)


def stream_map[A, B](function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, a few items ahead on threads of its own, for a consumer that writes a file."""
    with ThreadPoolExecutor(min(get_cpu_count(), STREAM_BUFFER_SIZE)) as pool:
        futures = (pool.submit(function, item) for item in items)
        with closing(run_ahead(futures, STREAM_BUFFER_SIZE)) as done:
            yield from (future.result() for future in done)


def cancel_and_wait[T](futures: Iterable[Future[T]]) -> None:
    """Cancel the `futures` that have not started, and wait for those that have."""
    if running := [future for future in futures if not (future.cancel() or future.done())]:
        wait(running)
