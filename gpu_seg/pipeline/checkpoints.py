"""Where finished blocks are kept until their objects have been written."""

import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.io.atomic import open_atomic
from gpu_seg.pipeline.tile_results import TileResults

_ARRAYS = ("offsets", "runs", "border_runs", "thumbnail")
_TABLES = ("fragments", "points", "tile_sums")


class BlockStore(Protocol):
    """The results of blocks, which are boxes of tiles."""

    def save(self, block: Box, results: TileResults) -> None: ...

    def load(self, block: Box) -> TileResults:
        """Return a block that has been saved. Its arrays must not be modified."""

    def recover(self, block: Box) -> TileResults | None:
        """Return a block that an earlier run has saved intact, or None."""


@dataclass(frozen=True)
class MemoryStore:
    """For a field that one process takes from start to end."""

    blocks: dict[Box, TileResults] = field(default_factory=dict)

    def save(self, block: Box, results: TileResults) -> None:
        self.blocks[block] = results

    def load(self, block: Box) -> TileResults:
        return self.blocks[block]

    def recover(self, block: Box) -> TileResults | None:
        return None


@dataclass(frozen=True)
class CheckpointStore:
    """An Arrow IPC file for each block, with one row, and one array's bytes in each column."""

    directory: Path

    def save(self, block: Box, results: TileResults) -> None:
        import pyarrow as pa

        arrays = {name: np.ascontiguousarray(array) for name, array in _flatten(results).items()}
        layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        columns = [
            pa.Array.from_buffers(
                pa.large_binary(),
                1,
                [None, pa.py_buffer(np.array([0, array.nbytes])), pa.py_buffer(array.ravel())],
            )
            for array in arrays.values()
        ]
        metadata = {"layout": json.dumps(layout), "crc32": str(_compute_checksum(arrays))}
        batch = pa.record_batch(columns, names=list(arrays), metadata=metadata)
        with open_atomic(self._get_path(block)) as file, pa.ipc.new_file(file, batch.schema) as out:
            out.write_batch(batch)

    def load(self, block: Box) -> TileResults:
        return _unflatten(self._read(block)[0])

    def recover(self, block: Box) -> TileResults | None:
        """Checkpoints are not synced, so after a power cut only the checksum can tell."""
        try:
            arrays, checksum = self._read(block)
            return _unflatten(arrays) if _compute_checksum(arrays) == checksum else None
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def _read(self, block: Box) -> tuple[dict[str, NDArray[Any]], int]:
        """The file is mapped, so a task reads only the rows that it uses."""
        import pyarrow as pa

        with pa.memory_map(os.fsencode(self._get_path(block))) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        metadata = batch.schema.metadata
        arrays = {
            name: np.ndarray(shape, dtype, column.buffers()[2])
            for (name, (dtype, shape)), column in zip(
                json.loads(metadata[b"layout"]).items(), batch.columns, strict=True
            )
        }
        return arrays, int(metadata[b"crc32"])

    def _get_path(self, block: Box) -> Path:
        return self.directory / f"block-{'-'.join(map(str, block))}.arrow"


def _flatten(results: TileResults) -> dict[str, NDArray[Any]]:
    return {name: getattr(results, name) for name in _ARRAYS} | {
        f"{table}/{name}": column
        for table in _TABLES
        for name, column in getattr(results, table).items()
    }


def _unflatten(arrays: dict[str, NDArray[Any]]) -> TileResults:
    values: dict[str, Any] = {table: {} for table in _TABLES}
    for key, array in arrays.items():
        table, _, name = key.rpartition("/")
        (values[table] if table else values)[name] = array
    return TileResults(**values)


def _compute_checksum(arrays: dict[str, NDArray[Any]]) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(array.ravel().view(np.uint8).data, checksum)
    return checksum
