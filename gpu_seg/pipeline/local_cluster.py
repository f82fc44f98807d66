"""Dask worker processes on this machine, each with one GPU.

They run this module, since `multiprocessing` would import the user's script again in each.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, Scheduler, Security, SpecCluster, Worker

from gpu_seg.core.errors import BackendError

POLL_SECONDS = 0.05
_DASK_CONFIG = {
    "distributed.admin.tick.limit": "1h",  # kernels compile with the GIL held
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def start_local_cluster(gpu_count: int, per_device: int, thread_count: int) -> Iterator[Client]:
    """Yield a client with `per_device` workers for each GPU, or that many without a GPU.

    A scheduler runs any code that reaches it, so it takes only connections with a one-time key.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",")[:gpu_count] if visible else list(map(str, range(gpu_count)))
    security = Security.temporary()
    options = {"host": "127.0.0.1", "port": 0, "protocol": "tls", "security": security}
    options |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set(_DASK_CONFIG | {"distributed.scheduler.http.routes": []})
        )
        cluster = stack.enter_context(
            SpecCluster(
                scheduler={"cls": Scheduler, "options": options},
                security=security,
                silence_logs=logging.CRITICAL,
            )
        )
        settings = pickle.dumps((cluster.scheduler_address, security, thread_count))
        processes = [
            stack.enter_context(_start_worker(device, settings))
            for device in (devices or [""]) * per_device
        ]
        client = stack.enter_context(Client(cluster, set_as_default=False))
        while len(client.nthreads()) < len(processes):
            if statuses := [p.returncode for p in processes if p.poll() is not None]:
                raise BackendError(
                    f"a worker process ended with status {statuses[0]} as it started. "
                    "To work in one process, use --processes 1 (processes=1) and one GPU."
                )
            time.sleep(POLL_SECONDS)
        yield client


@contextmanager
def _start_worker(device: str, settings: bytes) -> Iterator[subprocess.Popen[bytes]]:
    environment = {"CUDA_VISIBLE_DEVICES": device, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        env=os.environ | environment,
        start_new_session=True,  # Ctrl-C goes to the parent alone
    ) as process:
        assert process.stdin is not None
        process.stdin.write(settings)
        process.stdin.flush()
        yield process


async def _serve() -> None:
    """Work until the parent closes standard input, which it also does by dying."""
    address, security, thread_count = pickle.load(sys.stdin.buffer)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set(_DASK_CONFIG | {"distributed.worker.http.routes": []})
    await Worker(
        address,
        security=security,
        nthreads=thread_count,
        memory_limit=0,
        host="127.0.0.1",
        protocol="tls",
        dashboard_address="127.0.0.1:0",
    )
    await asyncio.to_thread(sys.stdin.buffer.read)
    os._exit(0)  # every write is atomic, so no task need be waited for


if __name__ == "__main__":
    import gpu_seg.pipeline.batch  # noqa: F401  # while the other workers start too

    asyncio.run(_serve())
