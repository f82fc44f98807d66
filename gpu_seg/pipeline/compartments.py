"""The second pass over a field: cells around its final nuclei, and the channels within both.

A compartment is a nucleus or its cytoplasm. With the id n, they have the labels 2n - 1 and 2n.
The pass has a grid of its own, whose tiles start at multiples of their side as a file's chunks
do, so that no chunk is decoded twice.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_seg.backends import Backend
from gpu_seg.backends.base import BlockLimits
from gpu_seg.core import rle
from gpu_seg.core.columns import Columns
from gpu_seg.core.geometry import Box
from gpu_seg.core.sources import LABEL_CHANNEL
from gpu_seg.kernels.intrinsics import Array
from gpu_seg.measure import intensity
from gpu_seg.methods.protocols import Labels
from gpu_seg.pipeline.checkpoints import BlockStore
from gpu_seg.pipeline.detection import download_nested, extract_fragments
from gpu_seg.pipeline.job import Job, load_tiles
from gpu_seg.pipeline.layout import BlockLayout
from gpu_seg.pipeline.objects import Strip
from gpu_seg.pipeline.tile_results import FRAGMENTS, POINTS, TileResults
from gpu_seg.pipeline.workflows.base import Objects, SecondPass
from gpu_seg.tiling.grid import Grid, round_up
from gpu_seg.tiling.stitching import TileIds
from gpu_seg.tiling.tile_batch import Region, TileBatch

NUCLEUS, CYTOPLASM = range(2)


class Compartment(NamedTuple):
    """The nuclei or the cytoplasms of some objects."""

    area: NDArray[np.int64]
    intensities: dict[int, intensity.Intensities]
    """By channel."""


@dataclass(frozen=True)
class CompartmentPass:
    """The tasks of the second pass, and access to what they have stored. It pickles."""

    channels: tuple[int, ...]
    expansion: float | None
    """In pixels. Without it, there is no cytoplasm."""
    grid: Grid
    layout: BlockLayout
    store: BlockStore
    chunk_channel_count: int
    """How many channels one chunk of the file holds."""

    @classmethod
    def create(
        cls,
        job: Job,
        options: SecondPass,
        limits: BlockLimits,
        store: BlockStore,
        chunk_channel_count: int,
    ) -> "CompartmentPass":
        """Blocks are small enough for all channels of a chunk, and if possible for all others."""
        grid, is_striped = Grid.cover_aligned(job.source.shape), job.source.is_striped
        layout = BlockLayout.create(
            grid,
            limits if is_striped else limits._replace(max_pixels=limits.min_pixels),
            itemsize=job.source.itemsize,
            channel_count=chunk_channel_count if is_striped else len(options.channels),
            extra_channel_count=0,
            is_striped=is_striped,
        )
        return cls(*options, grid, layout, store, chunk_channel_count)

    @property
    def max_square(self) -> int:
        """The greatest integer whose square root is at most `expansion`, in floating point."""
        distance = self.expansion or 0
        square = round(distance**2)
        return square - (math.sqrt(square) > distance)

    @property
    def reach(self) -> int:
        return math.isqrt(self.max_square)

    def get_label_box(self, block: Box) -> Box:
        """Return the pixels whose nuclei `process_block` needs."""
        return self.grid.get_window_box(block, 0).expand(self.reach).intersect(self.grid.bounds)

    def process_block(self, job: Job, block: Box, tile_ids: TileIds) -> None:
        """Measure and store `block`. `tile_ids` are those of `job` within `get_label_box`."""
        if self.store.recover(block) is not None:
            return
        results = TileResults(np.zeros((block.area + 1, 3), np.int64))
        if tile_ids.ids.any():
            with job.handle.reserve():
                results = self._find_compartments(job, block, tile_ids)
        if results.fragment_count:
            results.fragments.update(self._measure_channels(job, block, results.runs))
        self.store.save(block, results)

    def _measure_channels(self, job: Job, block: Box, runs: rle.Runs) -> Columns:
        """Return the area and the intensities of each fragment, whose `runs` are on the host."""
        backend, box = job.handle.get(), self.grid.get_interior_box(block)
        regions: Iterator[Region] = (
            Region(box, job.source.read_channels(channels, box, backend.empty_host, 0))
            for channels in self._group_channels(backend, box)
        )
        # A GPU mostly takes one group, which is read before its stream is reserved.
        regions = chain([next(regions)], regions)
        with job.handle.reserve():
            indices, offsets = intensity.list_object_pixels(backend, runs, box)
            tables = [
                backend.download(
                    backend.measure_pixels(backend.upload(pixels), indices, backend.upload(offsets))
                )
                for region in regions
                for pixels in region.groups.values()
            ]
            del indices
        return intensity.split_intensities(tables) | {"area": np.diff(offsets)}

    def _group_channels(self, backend: Backend, box: Box) -> list[tuple[int, ...]]:
        """Return the channels that share a launch: on a CPU, few enough to stay in the cache."""
        size = min(backend.get_max_batch_pixels() // box.area, self.layout.max_channels)
        size = round_up(max(size, 1), self.chunk_channel_count)
        if size >= len(self.channels):
            return [self.channels]
        return [tuple(group) for _, group in groupby(self.channels, lambda index: index // size)]

    def _find_compartments(self, job: Job, block: Box, tile_ids: TileIds) -> TileResults:
        """Return the compartments' fragments, on the host, with their labels as `compartment`."""
        backend, box = job.handle.get(), self.get_label_box(block)
        nuclei = backend.zeros(box.shape, np.uint32)
        for _, results, ids in job.load_strips(tile_ids):
            if ids.any():
                runs, ids = map(backend.upload, (results.runs, ids))
                backend.rasterize_runs(runs, ids, results.first_label, *box[:2], 0, nuclei)
        labels = label_compartments(backend, nuclei[None], self.max_square)
        region = Region(box, {(LABEL_CHANNEL,): labels})
        interiors = self.grid.get_interiors(block)
        batch = TileBatch(backend, region, region, interiors, self.grid.get_windows(interiors, 0))
        fragments = extract_fragments(batch, Labels(batch.load(LABEL_CHANNEL), max_label=None))
        runs, _ = backend.group_runs(fragments.runs, fragments.size)
        runs, compartments = download_nested(backend, (runs, fragments.source_labels))
        offsets = np.zeros((block.area + 1, 3), np.int64)
        offsets[:, :POINTS] = fragments.offsets
        return TileResults(offsets, runs, fragments={"compartment": compartments})

    def load_cell_strips(self, box: Box) -> Iterator[Strip]:
        """Yield the stored tiles that intersect `box`, with the id of each fragment's cell."""
        tiles = self.grid.get_indices(self.grid.find_tiles(box))
        for strip, results in load_tiles(self.store, self.layout, tiles):
            if results.fragment_count:
                yield Strip(strip, results, (results.fragments["compartment"] + 1) // 2)

    def load_compartments(self, objects: Objects) -> tuple[Compartment, Compartment]:
        """Return the nuclei and the cytoplasms of `objects`.

        Fragments merge in the order of their tiles, so sums are the same for any blocks.
        """
        count, shape = 2 * len(objects.ids), (2 * len(objects.ids), len(self.channels))
        merges = intensity.ACCUMULATORS | {"area": np.add}
        merged: Columns = {name: np.zeros(shape) for name in intensity.ACCUMULATORS}
        merged["intensity_maxima"][:] = -np.inf
        merged["area"] = np.zeros(count, np.int64)
        for _, results in load_tiles(self.store, self.layout, self._find_tiles(objects)):
            for start, stop in pairwise(np.unique(results.offsets[:, FRAGMENTS]).tolist()):
                rows = results.fragments["compartment"][start:stop] - (2 * int(objects.ids[0]) - 1)
                selected = np.flatnonzero((rows >= 0) & (rows < count))
                rows = rows[selected]
                for name, merge in merges.items():
                    values = results.fragments[name][start + selected]
                    merged[name][rows] = merge(merged[name][rows], values)
        return self._select(merged, NUCLEUS), self._select(merged, CYTOPLASM)

    def _select(self, merged: Columns, compartment: int) -> Compartment:
        columns = {name: column[compartment::2] for name, column in merged.items()}
        by_channel = zip(self.channels, intensity.list_intensities(columns), strict=True)
        return Compartment(columns["area"].copy(), dict(by_channel))

    def _find_tiles(self, objects: Objects) -> NDArray[np.int64]:
        """Return the ascending indices of the tiles into which the cells of `objects` extend."""
        side = np.array([self.grid.tile_height, self.grid.tile_width])
        first = np.maximum(objects.columns["start"] - self.reach, 0) // side
        stop = np.minimum(-((-objects.columns["stop"] - self.reach) // side), self.grid.tiles.shape)
        boxes = set(map(Box._make, np.hstack([first, stop]).tolist()))
        return np.unique(
            np.concatenate([np.empty(0, np.int64), *map(self.grid.get_indices, boxes)])
        )


def label_compartments(backend: Backend, nuclei: Array, max_square: int) -> Array:
    """Return the int32 compartments for a uint32 batch of `nuclei`, expanded by `max_square`."""
    cells = (backend.expand_labels(nuclei, max_square) if max_square else nuclei).view(np.int32)
    labels = cells + cells
    labels -= nuclei > np.uint32(0)
    return labels
