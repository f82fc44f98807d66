"""Choose and start the workers of a batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from gpu_seg.backends import Backend, get_backend
from gpu_seg.core.errors import InputError
from gpu_seg.core.threads import MAX_THREADS, ThreadPool, get_cpu_count
from gpu_seg.io.field_reader import close_all
from gpu_seg.pipeline.executors import PipelineExecutor

if TYPE_CHECKING:
    from distributed import Client

type ExecutorFactory = Callable[[Sequence[int]], AbstractContextManager[PipelineExecutor]]
"""Takes the pixel count of each field that is to be computed."""

MAX_DEFAULT_CPU_THREADS = 8  # each holds a tile
THREADS_PER_GPU_PROCESS = 2
# One process holds the GIL for most of a small field's time. Starting more takes seconds.
MIN_FIELDS_FOR_PROCESSES = 300
MAX_DEFAULT_PROCESSES = 8
CORES_PER_PROCESS = 2


@dataclass(frozen=True)
class WorkerOptions:
    """The keywords `backend`, `workers`, `processes` and `scheduler` of `gpu_seg.run`."""

    backend: str | Backend = "auto"
    thread_count: int | None = None
    process_count: int | None = None
    scheduler: "str | Client | None" = None

    def __post_init__(self) -> None:
        for name, count in ("workers", self.thread_count), ("processes", self.process_count):
            if count is not None and count < 1:
                raise InputError(f"{name} must be at least 1, not {count}")

    @contextmanager
    def connect(self, on_message: Callable[[str], None]) -> Iterator[ExecutorFactory]:
        """Check the back end, here or on the given cluster, and yield what starts the executor."""
        try:
            if self.scheduler is None:
                yield partial(self._start_local, get_backend(self.backend), on_message)
                return
            from gpu_seg.pipeline.cluster import connect_to_cluster

            name = self.backend if isinstance(self.backend, str) else self.backend.name
            with connect_to_cluster(self.scheduler, name, on_message) as executor:
                yield lambda _: nullcontext(executor)
        finally:
            close_all()

    @contextmanager
    def _start_local(
        self, backend: Backend, on_message: Callable[[str], None], pixel_counts: Sequence[int]
    ) -> Iterator[PipelineExecutor]:
        """Threads in this process, or else Dask workers: one or more for each GPU."""
        gpu_count = backend.get_device_count()
        per_device = self.process_count or _choose_process_count(backend, pixel_counts)
        if max(gpu_count, 1) * per_device > 1 and pixel_counts:
            from gpu_seg.pipeline.cluster import connect_to_cluster
            from gpu_seg.pipeline.local_cluster import start_local_cluster

            thread_count = self.thread_count or (THREADS_PER_GPU_PROCESS if gpu_count else 1)
            with (
                start_local_cluster(gpu_count, per_device, thread_count) as client,
                connect_to_cluster(client, backend.name, on_message) as executor,
            ):
                yield executor
            return
        default = min(get_cpu_count(), MAX_THREADS if gpu_count else MAX_DEFAULT_CPU_THREADS)
        with ThreadPool(self.thread_count or default) as pool:
            on_message(describe_workers(backend.name, backend.describe(), pool.thread_count))
            yield PipelineExecutor.on_threads(pool, backend)


def describe_workers(backend_name: str, hardware: str, count: int) -> str:
    return f"Back end: {backend_name} ({hardware}), {count} worker{'s' * (count > 1)}."


def _choose_process_count(backend: Backend, pixel_counts: Sequence[int]) -> int:
    """Return the processes for each GPU."""
    gpu_count = backend.get_device_count()
    if not gpu_count or len(pixel_counts) < MIN_FIELDS_FOR_PROCESSES:
        return 1
    return max(min(get_cpu_count() // (CORES_PER_PROCESS * gpu_count), MAX_DEFAULT_PROCESSES), 1)
