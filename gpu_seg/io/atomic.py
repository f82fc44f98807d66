"""Atomic file replacement, and flushing files to storage."""

import ctypes
import errno
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"  # zarr uses it too, for a file that is still being written


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the name `path` only once it is complete.

    It is not synced. This is for checkpoints, and for the files of a staging directory, which
    are synced together at publication.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_path(path: str | Path) -> None:
    """Flush a file's contents, or a directory's entries, to storage."""
    if sys.platform == "win32" and Path(path).is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot sync
            raise
    finally:
        os.close(descriptor)


def sync_file_system(path: Path) -> bool:
    """Flush the whole file system that holds `path`. Return False where that is not possible.

    For hundreds of small files this takes a fiftieth of the CPU time of `sync_path` on each.
    """
    if sys.platform != "linux":
        return False
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return bool(ctypes.CDLL(None).syncfs(descriptor) == 0)
    finally:
        os.close(descriptor)
