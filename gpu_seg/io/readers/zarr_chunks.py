"""Chunks of local zarr arrays in the common codecs, decoded without zarr's event loop.

zarr holds the GIL for about 0.3 ms for each chunk, which would cap a process near 0.4 Gpx/s.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import zarr
from numpy.typing import NDArray

from gpu_seg.core.errors import InputError
from gpu_seg.io.series import Region

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    "zstd": imagecodecs.zstd_decode,
    "blosc": imagecodecs.blosc_decode,
}
_ABSENT = 2**64 - 1  # a shard index's offset for a chunk that is not stored
_CHECKSUM_BYTES = 4
MAX_CACHED_SHARD_INDICES = 64


def create_chunk_decoder(array: Any) -> Callable[[Region], NDArray[Any]] | None:
    """Return a function that decodes one chunk of `array`, or None if zarr has to.

    zarr still reads a chunk whose file is absent, so fill values have one definition.
    """
    layout = _get_layout(array.metadata.to_dict())
    if layout is None or not isinstance(array.store, zarr.storage.LocalStore):
        return None
    compressor, byte_order, is_sharded = layout
    directory = Path(array.store.root, array.path)
    chunks, shards, get_key = array.chunks, array.shards, array.metadata.encode_chunk_key
    dtype = array.dtype.newbyteorder(byte_order)
    chunk_bytes = math.prod(chunks) * dtype.itemsize

    @lru_cache(MAX_CACHED_SHARD_INDICES)
    def read_shard_index(key: str) -> NDArray[np.uint64]:
        import google_crc32c

        grid = [shard // chunk for shard, chunk in zip(shards, chunks, strict=True)]
        size = 16 * math.prod(grid)
        data = _read_file(directory, key, -size - _CHECKSUM_BYTES, size + _CHECKSUM_BYTES)
        if google_crc32c.value(data[:size]) != int.from_bytes(data[size:], "little"):
            raise ValueError(f"the index of shard {key} fails its checksum")
        return np.frombuffer(data[:size], "<u8").reshape(*grid, 2)

    def read_chunk(starts: list[int]) -> bytes:
        key = get_key(tuple(a // b for a, b in zip(starts, shards or chunks, strict=True)))
        if not is_sharded:
            return _read_file(directory, key, 0, -1)
        index = tuple(a % b // c for a, b, c in zip(starts, shards, chunks, strict=True))
        offset, size = read_shard_index(key)[index].tolist()
        if offset == _ABSENT:
            raise FileNotFoundError(key)
        return _read_file(directory, key, offset, size)

    def decode(region: Region) -> NDArray[Any]:
        try:
            data = read_chunk([part.start for part in region])
        except FileNotFoundError:
            check_array_exists(array)
            return np.asarray(array[region])
        if compressor:
            data = _DECOMPRESSORS[compressor](data, out=chunk_bytes)
        pixels = np.frombuffer(data, dtype).reshape(chunks)
        return pixels[tuple(slice(part.stop - part.start) for part in region)]

    return decode


def check_array_exists(array: Any) -> None:
    """Raise if a local array's directory is gone, where zarr would read every chunk as absent."""
    store = array.store
    if isinstance(store, zarr.storage.LocalStore) and not Path(store.root, array.path).is_dir():
        raise InputError("the zarr store is no longer there")


def _get_layout(metadata: dict[str, Any]) -> tuple[str | None, Any, bool] | None:
    """Return the compressor, the byte order and whether there are shards, or None for others."""
    if metadata["zarr_format"] == 2:
        compressor = metadata["compressor"] and metadata["compressor"]["id"]
        is_plain = metadata["order"] == "C" and not metadata["filters"]
        return (
            (compressor, "|", False) if is_plain and compressor in {None, *_DECOMPRESSORS} else None
        )
    if metadata["chunk_grid"]["name"] != "regular":
        return None
    codecs, is_sharded = metadata["codecs"], False
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        sharding = codecs[0]["configuration"]
        index_codecs = [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "crc32c"},
        ]
        if sharding["index_location"] != "end" or list(sharding["index_codecs"]) != index_codecs:
            return None
        codecs, is_sharded = sharding["codecs"], True
    serializer, *compressors = (codec["name"] for codec in codecs)
    if serializer != "bytes" or compressors not in ([], *([name] for name in _DECOMPRESSORS)):
        return None
    is_big_endian = codecs[0].get("configuration", {}).get("endian") == "big"
    return next(iter(compressors), None), ">" if is_big_endian else "<", is_sharded


def _read_file(directory: Path, key: str, offset: int, size: int) -> bytes:
    """Return `size` bytes, or all for -1, from `offset`, which counts from the end if negative."""
    with open(f"{directory}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
        if offset:
            file.seek(offset, 2 * (offset < 0))
        return file.read(size)
