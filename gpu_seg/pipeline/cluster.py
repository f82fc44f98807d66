"""A Dask cluster as the pipeline's executor."""

import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from distributed import Client, KilledWorker

from gpu_seg import __version__
from gpu_seg.backends import get_backend
from gpu_seg.core.errors import BackendError, GpuSegError
from gpu_seg.core.threads import disable_parallel_map
from gpu_seg.io.field_reader import close_all
from gpu_seg.pipeline.executors import BackendInfo, PipelineExecutor
from gpu_seg.pipeline.job import BackendHandle
from gpu_seg.pipeline.workers import describe_workers

CONNECT_TIMEOUT_SECONDS = 15
POLL_SECONDS = 2.0
BLOCKS_PER_THREAD = 2
MIN_PENDING_BLOCKS = 32  # workers may still join
USABLE_MEMORY_FRACTION = 0.7  # of its limit; a Dask worker pauses at 0.8


@contextmanager
def connect_to_cluster(
    scheduler: str | Client, backend_name: str, on_message: Callable[[str], None]
) -> Iterator[PipelineExecutor]:
    """Yield an executor on `scheduler`, once a worker there has started the back end."""
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            try:
                client = Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise GpuSegError(f"no Dask scheduler answers at {scheduler}: {error}") from None
            stack.enter_context(client)
        stack.enter_context(_watch_workers(client, on_message))
        tasks = _DaskExecutor(client)
        stack.callback(tasks.shutdown, cancel_futures=True)
        info, hardware = tasks.submit(_query_backend, backend_name).result()
        tasks.has_gpu = info.name == "cuda"
        executor = _ClusterExecutor(client, tasks, info)
        on_message(describe_workers(info.name, hardware, executor.worker_count))
        yield executor
        client.run(_create_entry_point(), pickle.dumps(close_all), on_error="ignore")


class _DaskExecutor(Executor):
    """Sends each task as bytes, so that a worker checks its release before it unpickles any."""

    def __init__(self, client: Client) -> None:
        self._executor = client.get_executor(pure=False)
        self._entry_point, self._is_shut_down = _create_entry_point(), False
        self._lock, self.has_gpu = threading.Lock(), False

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        payload = pickle.dumps(partial(_run_task, partial(fn, *args, **kwargs), self.has_gpu))
        with self._lock:
            if self._is_shut_down:
                raise CancelledError
            remote = self._executor.submit(self._entry_point, payload)
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # so that a failed field waits for its other tasks
        remote.add_done_callback(partial(_transfer_outcome, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
            self._executor.shutdown(wait=False)  # cancels what is left


class _ClusterExecutor(PipelineExecutor):
    def __init__(self, client: Client, tasks: Executor, info: BackendInfo) -> None:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        thread_count = max(sum(worker["nthreads"] for worker in workers), 1)
        max_pending = max(BLOCKS_PER_THREAD * thread_count, MIN_PENDING_BLOCKS)
        super().__init__(tasks, BackendHandle(info.name, True), info, thread_count, max_pending)
        limits = [worker["memory_limit"] for worker in workers]
        self._memory_limit = min(filter(None, limits), default=None)

    def check_memory(self, get_min_bytes: Callable[[], int]) -> str | None:
        """A worker that runs out of memory pauses or dies, which would stall the other fields."""
        if self._memory_limit is None:
            return None
        with suppress(GpuSegError):  # the task reports a file that cannot be opened
            if (needed := get_min_bytes()) > USABLE_MEMORY_FRACTION * self._memory_limit:
                return (
                    f"decoding one of its chunks takes {needed / 2**20:,.0f} MiB, and a worker's "
                    f"memory limit is {self._memory_limit / 2**20:,.0f} MiB: raise the limit, or "
                    "save the image in tiles"
                )
        return None


def _create_entry_point() -> Callable[[bytes], Any]:
    """Dask pickles a nested function by value, so it runs whatever the worker has installed."""
    release = __version__

    def gpu_seg(payload: bytes) -> Any:
        import pickle
        from importlib import import_module

        try:
            installed = import_module("gpu_seg").__version__
        except ModuleNotFoundError:
            installed = "none"
        if installed != release:
            raise ImportError(
                f"a Dask worker has gpu-seg release {installed}, and this process has {release}: "
                "install the same one on every worker, and restart them",
                name="gpu_seg",
            )
        return pickle.loads(payload)()

    return gpu_seg


def _run_task[T](task: Callable[[], T], has_gpu: bool) -> T:
    """A CPU worker's cores are its Dask threads. A GPU worker decodes on all of the machine's."""
    with nullcontext() if has_gpu else disable_parallel_map():
        return task()


def _query_backend(name: str) -> tuple[BackendInfo, str]:
    return BackendInfo.query(name), get_backend(name).describe()


def _transfer_outcome(future: Future[Any], remote: Future[Any]) -> None:
    try:
        future.set_result(remote.result())
    except KilledWorker:
        future.set_exception(
            GpuSegError("every Dask worker that took it has died: raise their memory limit")
        )
    except BaseException as error:
        is_release = isinstance(error, ImportError) and "gpu-seg release" in str(error)
        future.set_exception(BackendError(str(error)) if is_release else error)


@contextmanager
def _watch_workers(client: Client, on_message: Callable[[str], None]) -> Iterator[None]:
    """Say so whenever the cluster has no worker. A job queue may still start one."""
    stop = threading.Event()

    def poll() -> None:
        had_workers = True
        with suppress(OSError, CancelledError):  # the tasks report a lost scheduler
            while not stop.is_set():
                has_workers = bool(client.nthreads())
                if had_workers and not has_workers:
                    address = client.scheduler_info()["address"]
                    on_message(
                        f"The cluster has no worker: waiting for one. Start one with "
                        f"`dask worker {address}`, or stop and run again to resume."
                    )
                had_workers = has_workers
                stop.wait(POLL_SECONDS)

    thread = threading.Thread(target=poll, name="gpu-seg-cluster", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(POLL_SECONDS)
