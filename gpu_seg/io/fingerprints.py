"""Hashes that tell whether local inputs have changed, and whether two are the same data."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpu_seg.io.listing import is_zarr

SAMPLE_BYTES = 4096
SAMPLE_COUNT = 32


def compute_fingerprint(paths: Iterable[str]) -> str:
    """Hash the name, size and modification time of each file, and of each file of a zarr store."""
    digest = hashlib.sha256()
    for file in _list_files(paths):
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError:
            continue
        name = file.rpartition(os.sep)[2]
        digest.update(repr((name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def compute_content_digest(paths: Iterable[str]) -> str:
    """Hash sizes and evenly spaced samples of the contents, which a copy or a rename keeps.

    Return "" if there is nothing to read.
    """
    digest = hashlib.sha256()
    files = _select_evenly(list(_list_files(paths)), SAMPLE_COUNT)
    try:
        for file in files:
            with Path(file).open("rb", buffering=0) as stream:
                size = stream.seek(0, os.SEEK_END)
                digest.update(size.to_bytes(8))
                offsets = range(0, size, SAMPLE_BYTES)
                for offset in _select_evenly(offsets, max(SAMPLE_COUNT // len(files), 4)):
                    stream.seek(offset)
                    digest.update(stream.read(SAMPLE_BYTES))
    except OSError:
        return ""
    return digest.hexdigest()[:32] if files else ""


def _select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def _list_files(paths: Iterable[str]) -> Iterator[str]:
    """Strings take a fifth of the time of `Path` objects, for stores with many chunks."""
    for path in paths:
        if os.path.isdir(path) and is_zarr(Path(path)):  # noqa: PTH112
            files = (f"{root}{os.sep}{name}" for root, _, names in os.walk(path) for name in names)
            yield from sorted(files, key=lambda file: file.split(os.sep))  # noqa: PTH206
        else:
            yield path
