"""The lock that keeps two runs out of one output directory."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from gpu_seg.core.errors import GpuSegError, InputError
from gpu_seg.io.store import STATE_DIRECTORY


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create and lock an output directory, or raise at once if another run holds it.

    The system releases the lock of a killed run, except on a file system without `flock`.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"the output {path} is a file, not a directory")
    (path / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    lock_path, holder_path = path / STATE_DIRECTORY / "lock", path / STATE_DIRECTORY / "lock_holder"
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        holder = ""
        with suppress(OSError):
            holder = f" ({holder_path.read_text(errors='replace')})"
        raise GpuSegError(
            f"another run is writing to {path}{holder}: wait for it, or choose another directory. "
            f"If that run was killed, its lock is stale: delete {lock_path}"
        ) from None
    with lock:
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        holder_path.write_text(f"process {os.getpid()} on {socket.gethostname()}, since {started}")
        yield
