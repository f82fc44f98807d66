"""Label pyramids, as OME-Zarr 0.5 with shards.

zarr and yaozarrs compose the metadata. Chunks are encoded and written here, because zarr passes
every write through one thread.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby, product
from operator import itemgetter
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from gpu_seg.core.geometry import Box
from gpu_seg.core.threads import parallel_map
from gpu_seg.io.atomic import open_atomic

type Rasterizer = Callable[[int, Sequence[Box]], Iterable[NDArray[np.uint32] | None]]
"""Takes a level, and a row of boxes at full resolution. Yields the labels of each at that level, or
None for 0. It may reuse one array for all."""

CHUNK_PX = 1024
SHARD_LEVELS = 4
SHARD_PX = CHUNK_PX << SHARD_LEVELS - 1
"""A square of this side has one file at each of the first `SHARD_LEVELS` levels, and one writer."""
ZSTD_LEVEL = 1
_ABSENT = 2**64 - 1  # a shard index's offset and size for a chunk that is not stored


@dataclass(frozen=True)
class LabelPyramid:
    """A uint32 image of `shape` at `path`. Each level keeps every second pixel of the last."""

    path: Path
    shape: tuple[int, int]

    def write_metadata(
        self, pixel_size: tuple[float, float] | None, origin: tuple[float, float]
    ) -> None:
        """`pixel_size` and `origin` are along y and x, in micrometres."""
        for key, text in _compose_metadata(self.path.name, self.shape, pixel_size, origin).items():
            self._write_file(key, [text])

    def list_shards(self, box: Box) -> list[Box]:
        """Return the squares of `SHARD_PX` that intersect `box`, in raster order."""
        return [
            Box(row, column, row + 1, column + 1).upsample(SHARD_PX)
            for row, column in _list_cells(box, SHARD_PX)
        ]

    def write_shard(self, shard: Box, rasterize: Rasterizer) -> None:
        """Write one of `list_shards` at the first `SHARD_LEVELS` levels."""
        shapes = _list_level_shapes(self.shape)[:SHARD_LEVELS]
        inside = shard.intersect(Box(0, 0, *self.shape))
        rows = [
            (level, list(cells))
            for level in range(len(shapes))
            for _, cells in groupby(_list_cells(inside, CHUNK_PX << level), itemgetter(0))
        ]

        def encode(row: tuple[int, list[tuple[int, int]]]) -> list[Any]:
            level, cells = row
            side = _get_chunk_side(shapes[level]) << level
            windows = [Box(y, x, y + 1, x + 1).upsample(side) for y, x in cells]
            return [
                ((level, *cell), _encode_chunk(labels))
                for cell, labels in zip(cells, rasterize(level, windows), strict=True)
                if labels is not None
            ]

        encoded = dict(chain.from_iterable(parallel_map(encode, rows)))
        for level, shape in enumerate(shapes):
            side = _get_chunks_per_shard(level, shape)
            stored = {(r % side, c % side): encoded[n, r, c] for n, r, c in encoded if n == level}
            if stored:
                key = f"{level}/c/{shard.top // SHARD_PX}/{shard.left // SHARD_PX}"
                self._write_file(key, _pack_shard(stored, side) if side > 1 else stored.values())

    def list_coarse_chunks(self, box: Box) -> Iterator[list[tuple[int, int, int]]]:
        """Yield the level, row and column of the chunks over `box`, for each further level."""
        for level in range(SHARD_LEVELS, len(_list_level_shapes(self.shape))):
            yield [(level, *cell) for cell in _list_cells(box, CHUNK_PX << level)]

    def write_coarse_chunk(self, level: int, row: int, column: int) -> None:
        """Write one of `list_coarse_chunks` from the four chunks that it covers one level down."""
        half, labels = CHUNK_PX // 2, None
        for y, x in product(range(2), repeat=2):
            path = self.path / f"{level - 1}/c/{2 * row + y}/{2 * column + x}"
            if path.exists():
                labels = np.zeros((CHUNK_PX, CHUNK_PX), np.uint32) if labels is None else labels
                finer = np.frombuffer(imagecodecs.zstd_decode(path.read_bytes()), "<u4")
                quadrant = Box(y, x, y + 1, x + 1).upsample(half)
                labels[quadrant.slices] = finer.reshape(CHUNK_PX, CHUNK_PX)[::2, ::2]
        if labels is not None:
            self._write_file(f"{level}/c/{row}/{column}", [_encode_chunk(labels)])

    def _write_file(self, key: str, parts: Iterable[Any]) -> None:
        path = self.path / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(b"".join(parts))


def _encode_chunk(labels: NDArray[np.uint32]) -> Any:
    return imagecodecs.zstd_encode(labels.astype("<u4", copy=False), ZSTD_LEVEL)


def _pack_shard(chunks: dict[tuple[int, int], bytes], side: int) -> list[bytes]:
    """Return the chunks of a shard of `side` x `side`, then its index and the index's checksum."""
    import google_crc32c

    index, offset = np.full((side, side, 2), _ABSENT, "<u8"), 0
    for position, data in chunks.items():
        index[position] = offset, len(data)
        offset += len(data)
    checksum = google_crc32c.value(index.tobytes())
    return [*chunks.values(), index.tobytes(), checksum.to_bytes(4, "little")]


def _list_cells(box: Box, side: int) -> Iterator[tuple[int, int]]:
    """Return the row and column of each square of `side` that intersects `box`."""
    _, _, bottom, right = box.downsample(side)
    return product(range(box.top // side, bottom), range(box.left // side, right))


def _list_level_shapes(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """Levels are halved until one chunk holds the last."""
    count = 1 + max(math.ceil(math.log2(max(shape) / CHUNK_PX)), 0)
    return [Box(0, 0, *shape).downsample(1 << level).shape for level in range(count)]


def _get_chunk_side(shape: tuple[int, int]) -> int:
    return min(CHUNK_PX, 1 << (max(shape) - 1).bit_length())


def _get_chunks_per_shard(level: int, shape: tuple[int, int]) -> int:
    """Return the count along one axis, for a `level` of `shape`. With 1, there are no shards."""
    return max(min((SHARD_PX >> level) // CHUNK_PX, math.ceil(max(shape) / CHUNK_PX)), 1)


@lru_cache(maxsize=8)
def _compose_metadata(
    name: str,
    shape: tuple[int, int],
    pixel_size: tuple[float, float] | None,
    origin: tuple[float, float],
) -> dict[str, bytes]:
    """A level keeps every second pixel from the first, so all levels share one origin."""
    import zarr
    from yaozarrs import v05
    from zarr.codecs import ZstdCodec

    shapes = _list_level_shapes(shape)
    datasets = [
        v05.Dataset(
            path=str(level),
            coordinateTransformations=[
                v05.ScaleTransformation(
                    scale=[size * 2**level for size in pixel_size or (1.0, 1.0)]
                ),
                v05.TranslationTransformation(translation=list(origin)),
            ],
        )
        for level in range(len(shapes))
    ]
    unit = "micrometer" if pixel_size else None
    axes: list[Any] = [v05.SpaceAxis(name=axis, unit=unit) for axis in "yx"]
    pyramid = v05.Multiscale(
        name=name.partition(".")[0], axes=axes, datasets=datasets, type="nearest"
    )
    image = v05.LabelImage.model_validate({"multiscales": [pyramid], "image-label": {}})
    files: dict[str, Any] = {}
    ome = image.model_dump(mode="json", by_alias=True, exclude_none=True)
    group = zarr.create_group(files, attributes={"ome": ome}, zarr_format=3)
    for level, level_shape in enumerate(shapes):
        chunk_side, per_shard = (
            _get_chunk_side(level_shape),
            _get_chunks_per_shard(level, level_shape),
        )
        group.create_array(
            str(level),
            shape=level_shape,
            dtype="<u4",
            chunks=(chunk_side,) * 2,
            shards=(chunk_side * per_shard,) * 2 if per_shard > 1 else None,
            compressors=ZstdCodec(level=ZSTD_LEVEL),
            chunk_key_encoding={"name": "default", "separator": "/"},
            dimension_names=("y", "x"),
        )
    return {key: buffer.to_bytes() for key, buffer in files.items()}
